// Linear models with an L1 penalty, or with prescribed signs.
#pragma once

#include "linear/linear_fit.hpp"
#include "linear/rows/local_rows.hpp"

namespace fairmargin {

/// What one run of the proximal Newton method hands to the next, which may have other columns.
struct ProximalState {
  Vector model;
  Vector multipliers;
  HingeRounding rounding{};  ///< for the hinge loss
  double damping = 0.0;      ///< in `column_scales`
  /// A run may end, with its last model unmeasured, once a step gains this share of the first.
  double enough_gain = 0.0;
  double last_epochs = 0.0;  ///< of coordinate descent, in a step
};

/// From the state's model, which must be feasible. The fit must have its prices and scales.
void run_proximal_newton(LinearFit& fit, RowSweep& rows, MarginLoss loss, ProximalState& state);

/// Solves a fit that has prices, from fit.model, on a growing *working set* of the columns.
void solve_sparse(LinearFit& fit, RowSweep& rows, MarginLoss loss);

}  // namespace fairmargin
