#include "fairmargin/loss.hpp"

#include <cstdint>
#include <utility>

#include "convert.hpp"
#include "dlpack.hpp"
#include "module.hpp"

namespace fairmargin::bindings {
namespace {

NumberType number_type(py::handle array) {
  if (holds<float>(array)) return NumberType::kFloat32;
  if (holds<double>(array)) return NumberType::kFloat64;
  if (holds<std::int64_t>(array)) return NumberType::kInt64;
  if (holds<bool>(array) || holds<std::uint8_t>(array)) return NumberType::kUint8;
  if (holds<std::int8_t>(array)) return NumberType::kInt8;
  if (holds<std::int32_t>(array)) return NumberType::kInt32;
  throw py::value_error("Expected an array of a type that the loss kernels read.");
}

NumberColumn as_column(py::handle object, Index size, const Execution& execution) {
  if (object.is_none()) return {};
  if (execution.accelerator) return as_device_column(object, size);
  const NumberType type = number_type(object);
  const auto array = py::reinterpret_borrow<py::array>(object);
  if (array.ndim() != 1 || array.size() != size || !is_aligned(array)) {
    throw py::value_error("Expected a flat, aligned array as long as the logits.");
  }
  return {.values = array.data(), .type = type, .stride = array.strides(0) / array.itemsize()};
}

template <class Real>
Real* as_output(py::handle object, Index size, const Execution& execution) {
  if (object.is_none()) return nullptr;
  constexpr auto kType = sizeof(Real) == 4 ? NumberType::kFloat32 : NumberType::kFloat64;
  const NumberColumn column = as_column(object, size, execution);
  if (column.type != kType || (column.stride != 1 && size > 1)) {
    throw py::value_error("Expected a contiguous output of the logits' type.");
  }
  if (execution.accelerator) return static_cast<Real*>(const_cast<void*>(column.values));
  return static_cast<Real*>(py::reinterpret_borrow<py::array>(object).mutable_data());
}

LossOptions as_options(py::handle object, double derivative_scale) {
  const auto [negative, positive] =
      attribute(object, "class_ratios").cast<std::pair<double, double>>();
  return {.kind = static_cast<LossKind>(attribute(object, "kind").cast<int>()),
          .exponent = attribute(object, "exponent").cast<double>(),
          .class_ratios = {negative, positive},
          .hessian = py::str("safe").equal(attribute(object, "hessian")) ? HessianKind::kSafe
                                                                         : HessianKind::kExact,
          .derivative_scale = derivative_scale};
}

template <class Real>
double evaluate(const LossInputs& inputs, const LossOptions& options, const py::tuple& arrays,
                const Execution& execution) {
  const LossOutputs<Real> outputs{.losses = as_output<Real>(arrays[0], inputs.size, execution),
                                  .gradient = as_output<Real>(arrays[1], inputs.size, execution),
                                  .hessian = as_output<Real>(arrays[2], inputs.size, execution)};
  return without_gil([&] { return evaluate_loss(inputs, options, outputs, execution); });
}

}  // namespace

void bind_loss(py::module_& module) {
  py::register_exception<LabelError>(module, "LabelError", PyExc_ValueError);
  module.def("evaluate_loss", [](const py::tuple& columns, py::handle options, double scale,
                                 const py::tuple& outputs, py::handle where) {
    const Execution execution = as_execution(where);
    const Index size = execution.accelerator ? as_flat_tensor(columns[0]).shape[0]
                                             : static_cast<Index>(py::len(columns[0]));
    const LossInputs inputs{.size = size,
                            .logits = as_column(columns[0], size, execution),
                            .labels = as_column(columns[1], size, execution),
                            .ratios = as_column(columns[2], size, execution),
                            .weights = as_column(columns[3], size, execution)};
    const auto call =
        inputs.logits.type == NumberType::kFloat32 ? evaluate<float> : evaluate<double>;
    return call(inputs, as_options(options, scale), outputs, execution);
  });
}

}  // namespace fairmargin::bindings
