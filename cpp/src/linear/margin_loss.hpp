#pragma once

#include <cstdint>

#include "fairmargin/execution.hpp"

namespace fairmargin {

/// The solvers' view of LinearLoss.
enum class MarginLoss : std::uint8_t {
  kHinge,      ///< for its value only
  kSoftHinge,  ///< softplus(2 (1 - m)) / 2: the hinge with its corner rounded
  kSquaredHinge,
  kLogistic,
  kFbi,              ///< with a curvature that is never negative
  kFbiExactHessian,  ///< for the last steps, near a minimum
};

/// Arrays of per-row values are padded to a multiple of this, the widest vector's length.
constexpr Index kRowPadding = 8;

/// One array each, times the rows' costs.
struct LossTerms {
  double* values;
  double* pulls;  ///< minus the slope, which is the row's dual variable
  double* curvatures;
};

struct MarginLossKernels {
  /// `strengths` is read for the FBI-loss only.
  void (*evaluate)(MarginLoss loss, const double* margins, const double* costs,
                   const double* strengths, Index count, const LossTerms& out);

  template <InstructionSet>
  static MarginLossKernels compiled_for();
};

}  // namespace fairmargin
