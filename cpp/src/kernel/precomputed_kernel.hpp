#pragma once

#include <memory>

#include "base/team.hpp"
#include "fairmargin/matrix.hpp"
#include "kernel/kernel_matrix.hpp"

namespace fairmargin {

/// Reads the listed rows and columns of the caller's matrix in place. Throws unless it is dense,
/// square, finite and symmetric.
std::unique_ptr<KernelMatrix<double>> precomputed_kernel(const MatrixView& matrix, Indices rows,
                                                         Team& team);

}  // namespace fairmargin
