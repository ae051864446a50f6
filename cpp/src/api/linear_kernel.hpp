#pragma once

#include "svm/kernel_svm_solver.hpp"

namespace fairmargin {

/// A linear kernel has low rank, which slows pair steps most. The linear solver does not mind, and
/// its dual variables leave the decomposition little more to do than check them.
KernelSvmResult solve_linear_kernel(KernelSvmSolver& solver, double tolerance, Team& team);

/// Under bounds on rates, the model is fit_linear's. Any row may have a coefficient.
KernelSvmResult fit_linear_kernel_with_bounded_rates(const Problem& problem,
                                                     const KernelSvmSettings& settings,
                                                     const Execution& execution);

}  // namespace fairmargin
