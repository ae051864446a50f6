#pragma once

#include <vector>

#include "fairmargin/linear.hpp"
#include "linear/linear_fit.hpp"
#include "linear/rows/local_rows.hpp"

namespace fairmargin {

/// The longest model whose Hessian is ever formed.
constexpr Index kWidestFactored = 3000;

/// Checks the settings of a problem with this many costs.
MarginLoss margin_loss_of(const LinearSettings& settings, std::size_t costs);

/// Only an intercept can make up for a shift of the rows.
inline Preparation linear_preparation(const LinearSettings& settings) {
  return settings.has_intercept ? Preparation::kCentred : Preparation::kUnshifted;
}

/// A fit that is ready to be solved. Under bounds on rates it is unconstrained.
LinearFit begin_fit(LossPasses& rows, const Bands& bands, const LinearSettings& settings,
                    Team& team);

inline bool is_sparse(const LinearSettings& settings) {
  return (settings.is_penalised && settings.l1_ratio > 0.0) || !settings.signs.empty();
}

/// Throws unless what the settings say of the columns suits the problem.
void check_columns(const Problem& problem, const LinearSettings& settings);

/// Moves a fit to the settings' warm start, made feasible. Returns whether it is to be solved.
bool start_warm(LinearFit& fit, LossPasses& rows, const Shift& shift,
                const LinearSettings& settings, MarginLoss loss);

/// Brings a solved fit within its bounds on rates, if it has any, and returns all but the scores.
LinearResult end_fit(LinearFit& fit, const RowPasses& passes, const Problem& problem,
                     const Shift& shift, const LinearSettings& settings, MarginLoss loss);

/// Whether the model's Hessian is small enough to be formed and factored at each iteration.
/// Conjugate gradients would have to make `further_solves` beside the step's own.
Curvature curvature_for(const RowSweep& rows, Index outputs = 1, Index further_solves = 0);

/// Picks the method by the loss and the data's shape, and runs it. For the hinge loss it returns
/// the dual variables.
std::vector<double> solve_linear(LinearFit& fit, LocalRows& rows, MarginLoss loss);

/// The weights and the intercept, on the caller's own features.
LinearResult unshifted_model(const Vector& model, const Shift& shift);

/// The fit's model on the caller's own features and rows.
LinearResult result_of(const LinearFit& fit, RowSweep& rows);

}  // namespace fairmargin
