#pragma once

#include "fairmargin/execution.hpp"
#include "linear/passes/margin_loss.hpp"

namespace fairmargin {

/// Arrays of per-row values are padded to a multiple of this, the widest vector's length.
constexpr Index kRowPadding = 8;

/// One array each, times the rows' costs.
struct LossTerms {
  double* values;
  double* duals;  ///< minus the slope, which is the row's dual variable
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
