#pragma once

#include "fairmargin/linear.hpp"
#include "svm/kernel_svm_solver.hpp"

namespace fairmargin {

/// A linear kernel has low rank, which slows pair steps most. The linear solver does not mind, and
/// its dual variables leave the decomposition little more to do than check them.
KernelSvmResult solve_linear_kernel(KernelSvmSolver& solver, double tolerance, Team& team);

/// Under bounds on rates, the model is the linear solver's, with these settings.
LinearSettings primal_settings(const KernelSvmSettings& settings);

/// Finds coefficients for the weights. Any row may have one.
KernelSvmResult as_kernel_model(LinearResult primal, const Problem& problem,
                                const Execution& execution);

}  // namespace fairmargin
