#pragma once

#include "svm/kernel_svm_solver.hpp"

namespace fairmargin {

/// A linear kernel has low rank, which slows pair steps most. The linear solver does not mind, and
/// its dual variables leave the decomposition little more to do than check them.
KernelSvmResult solve_linear_kernel(KernelSvmSolver& solver, double tolerance, Team& team);

}  // namespace fairmargin
