// Gives up the GIL and takes it back, in a way that survives Python's exit.
//
// Before 3.14, Python calls pthread_exit in any thread that wants the GIL once the interpreter is
// finalising. Unwinding our frames would abort the process at the first noexcept or catch (...),
// and would free Python objects without the GIL. So such a thread sleeps until the process ends,
// as it does from 3.14 on. Checking for finalisation beforehand would leave a race.
//
// Whatever may take the GIL goes through `call_or_park`. That includes all that may run Python
// code, which passes the GIL between threads: calls, properties and the garbage collector.
#pragma once

#include <pybind11/pybind11.h>

#include <chrono>
#include <exception>
#include <thread>

#ifndef _WIN32
#include <pthread.h>
#endif

namespace fairmargin::bindings {

namespace py = pybind11;

inline void park(void* /*unused*/) {
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

/// `call` may only call Python's C API: it neither throws nor owns anything. Inlined into a
/// noexcept function, this could lose its handler.
template <class Call>
[[gnu::noinline]] void call_or_park(const Call& call) {
#ifdef _WIN32
  call();  // Windows ends a thread without unwinding it.
#else
  pthread_cleanup_push(park, nullptr);
  call();
  pthread_cleanup_pop(0);
#endif
}

/// Calls a function of the C API that returns a new reference, or null with an error.
template <class Function, class... Arguments>
py::object from_python(Function function, Arguments... arguments) {
  PyObject* result = nullptr;
  call_or_park([&] { result = function(arguments...); });
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

/// Carries a callback's failure through the core. The exception itself stays in the thread's
/// state, since whatever held it would need the GIL to be destroyed.
class PendingPythonError : public std::exception {};

inline void take_gil(PyThreadState* thread) {
  call_or_park([thread] { PyEval_RestoreThread(thread); });
}

/// The arguments are converted before the GIL is released, and destroyed after it is back.
template <class Call, class... Arguments>
auto without_gil(const Call& call, const Arguments&... arguments) {
  struct Released {
    PyThreadState* thread = PyEval_SaveThread();
    ~Released() { take_gil(thread); }
  };
  try {
    const Released released;
    return call(arguments...);
  } catch (const PendingPythonError&) {
    throw py::error_already_set();
  }
}

/// Wraps `call` for the core to use within `without_gil`, on this thread only.
template <class Call>
auto with_gil(Call call) {
  // PyGILState_Ensure would look the state up in tables that Python frees as it exits.
  return [call, thread = PyThreadState_Get()](const auto&... arguments) {
    struct Held {
      ~Held() { PyEval_SaveThread(); }
    };
    take_gil(thread);
    const Held held;
    try {
      return call(arguments...);
    } catch (py::error_already_set& error) {
      error.restore();
      throw PendingPythonError();
    }
  };
}

}  // namespace fairmargin::bindings
