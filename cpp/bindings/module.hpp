#pragma once

#include <pybind11/pybind11.h>

namespace fairmargin::bindings {

void bind_kernel_svm(pybind11::module_& module);
void bind_linear(pybind11::module_& module);
void bind_loss(pybind11::module_& module);

}  // namespace fairmargin::bindings
