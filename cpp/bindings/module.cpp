#include "module.hpp"

#include "fairmargin/execution.hpp"

PYBIND11_MODULE(_core, module) {
  module.doc() = "The compiled core. Private: _core.pyi describes it.";
  module.attr("__version__") = FAIRMARGIN_VERSION;
  module.def("best_instruction_set",
             [] { return static_cast<int>(fairmargin::supported_instruction_sets().back()); });
  fairmargin::bindings::bind_kernel_svm(module);
  fairmargin::bindings::bind_linear(module);
  fairmargin::bindings::bind_loss(module);
}
