#include "fairmargin/linear.hpp"

#include "convert.hpp"
#include "module.hpp"

namespace fairmargin::bindings {

void bind_linear(py::module_& module) {
  module.def("linear_scores", [](py::handle features, py::handle weights, double intercept,
                                 py::handle execution) {
    return to_array(without_gil(linear_scores, as_matrix(features), as_span<double>(weights),
                                intercept, as_execution(execution)));
  });
}

}  // namespace fairmargin::bindings
