// Python objects as the core's borrowed views, and the core's results as arrays.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <span>
#include <tuple>
#include <vector>

#include "fairmargin/problem.hpp"
#include "gil.hpp"

namespace fairmargin::bindings {

// These four stand in for pybind11's own, which may run Python code unguarded: see gil.hpp.

inline py::object attribute(py::handle object, const char* name) {
  return from_python(PyObject_GetAttrString, object.ptr(), name);
}

inline py::dict new_dict() {
  return from_python(PyDict_New);
}

template <class... Objects>
py::tuple tuple_of(const Objects&... objects) {
  return from_python(PyTuple_Pack, static_cast<py::ssize_t>(sizeof...(objects)), objects.ptr()...);
}

template <class... Objects>
py::object call_python(py::handle callable, const Objects&... arguments) {
  return from_python(PyObject_CallObject, callable.ptr(), tuple_of(arguments...).ptr());
}

/// pybind11 loads NumPy's interface on first use, and releases the GIL to do so.
inline void load_numpy() {
  py::dtype::of<double>();
}

inline bool is_aligned(const py::array& array) {
  constexpr unsigned kAligned = py::detail::npy_api::NPY_ARRAY_ALIGNED_;
  return (static_cast<unsigned>(array.flags()) & kAligned) != 0;
}

/// Whether this is an array of exactly this type.
template <class Value>
bool holds(py::handle object) {
  return py::isinstance<py::array_t<Value>>(object);
}

/// Borrows a flat contiguous array of exactly this type. Nothing is converted, so the view is
/// valid for as long as the caller keeps the array.
template <class T>
std::span<const T> as_span(py::handle object) {
  if (!py::isinstance<py::array_t<T, py::array::c_style>>(object)) {
    throw py::value_error(
        "Expected a contiguous array of " +
        from_python(PyObject_Str, py::dtype::of<T>().ptr()).template cast<std::string>() + ".");
  }
  const auto array = py::reinterpret_borrow<py::array>(object);
  if (array.ndim() != 1) throw py::value_error("Expected an array with one dimension.");
  return {static_cast<const T*>(array.data()), static_cast<std::size_t>(array.size())};
}

/// Empty for None.
template <class T>
std::span<const T> as_optional_span(py::handle object) {
  return object.is_none() ? std::span<const T>{} : as_span<T>(object);
}

template <class T>
py::array_t<T> to_array(const std::vector<T>& values) {
  py::array_t<T> array(std::ssize(values));
  std::ranges::copy(values, array.mutable_data());  // NumPy's own copy would release the GIL
  return array;
}

template <class Result, class Object = py::dict>
py::list to_list(const std::vector<Result>& results, Object (*convert)(const Result&)) {
  py::list converted = from_python(PyList_New, 0);
  for (const Result& result : results) converted.append(convert(result));
  return converted;
}

/// Throws unless this is a capsule of that name.
const void* capsule_contents(py::handle capsule, const char* name);

/// Borrows a float32 or float64 array, or a SciPy CSR matrix.
MatrixView as_matrix(py::handle object);

/// Borrows from a `fairmargin._backend.records.Problem`.
Problem as_problem(py::handle object);

/// Copies six numbers a band, or None.
std::vector<RateLimits> as_rate_limits(py::handle numbers);

/// Reads a `fairmargin._backend.execution.Execution`, and makes the call answer Ctrl-C.
Execution as_execution(py::handle object);

/// Wraps a Python callable, or None, for calls made without the GIL. The caller keeps it alive.
template <class... Arguments>
std::function<void(Arguments...)> as_callback(py::handle callable) {
  if (callable.is_none()) return {};
  return with_gil(
      [callable](Arguments... arguments) { call_python(callable, py::cast(arguments)...); });
}

py::dict to_dict(const Certificate& certificate);

/// The capsule owns the object. `name` must last for ever.
template <class T>
py::object to_capsule(std::unique_ptr<T> object, const char* name) {
  const PyCapsule_Destructor drop = [](PyObject* capsule) {
    delete static_cast<T*>(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
  };
  py::object capsule = from_python(PyCapsule_New, static_cast<void*>(object.get()), name, drop);
  std::ignore = object.release();
  return capsule;
}

}  // namespace fairmargin::bindings
