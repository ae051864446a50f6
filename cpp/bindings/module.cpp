#include "module.hpp"

#include "fairmargin/execution.hpp"

/// threadpoolctl recognises this library by the symbol.
extern "C" PYBIND11_EXPORT const char* fairmargin_version() {
  return FAIRMARGIN_VERSION;
}

PYBIND11_MODULE(_core, module) {
  module.doc() = "The compiled core. Private: _core.pyi describes it.";
  module.attr("__version__") = fairmargin_version();
  module.def("best_instruction_set",
             [] { return static_cast<int>(fairmargin::supported_instruction_sets().back()); });
  fairmargin::bindings::bind_kernel_svm(module);
  fairmargin::bindings::bind_linear(module);
  fairmargin::bindings::bind_loss(module);
}
