#pragma once

#include <limits>
#include <utility>
#include <vector>

#include "fairmargin/problem.hpp"
#include "linear/newton_system.hpp"
#include "linear/prices.hpp"

namespace fairmargin {

/// What the linear solvers share: the problem, the budget, and the best bounds on the optimum.
struct LinearFit {
  /// Starts from the zero model, which is feasible.
  LinearFit(LossPasses& rows, const Bands& mean_bands, Team& threads);

  /// The same for a method that makes its own sums. `mean_rows` is as from LossPasses.
  LinearFit(const Matrix& mean_rows, Bands mean_bands, Team& threads);

  /// The same fit of a sparse model, with only these places of it.
  [[nodiscard]] LinearFit narrowed(const std::vector<Index>& places) const;

  /// Takes note of a feasible model and of its kLoss. Returns its objective.
  double offer_model(const Vector& candidate, const Sums& sums);

  /// Raises the lower bound, if the dual variables behind `sums` and these multipliers do. Returns
  /// what they add up to, Σ αᵢ zᵢ - Nρ, which is the descent of each weight.
  Vector offer_dual(const Sums& sums, const Vector& multipliers);

  /// Counts an iteration unless the fit is optimal or out of budget, and says whether it did.
  bool goes_on();

  [[nodiscard]] double relative_gap() const;
  [[nodiscard]] bool out_of_budget() const { return gave_up || iterations == max_iterations; }
  /// Of a Newton step. Beyond a whole one, a model could leave a band that has any width.
  [[nodiscard]] double longest_step() const {
    return bands.means() > 0 && bands.epsilon > 0.0 ? 1.0 : 4.0;
  }
  [[nodiscard]] Vector means_at(const Vector& candidate) const;
  [[nodiscard]] Certificate certificate() const;

  Team* team;
  ModelForm form;
  Bands bands;
  Matrix normals;  ///< each mean's row less the first of its band; the intercept's entry is zero
  std::vector<std::pair<Index, Vector>>
      zeroed_normals;  ///< normals taken for zero, but still reported

  // For a sparse model, and otherwise empty:
  Prices prices;
  Vector column_scales;   ///< about each weight's largest curvature, and positive
  Vector slope_rounding;  ///< about the error of its slope

  double tolerance = 0.0;
  Index max_iterations = -1;    ///< negative: only the methods' own limits
  Index max_products = 20'000;  ///< passes over the rows by conjugate gradients
  ProgressCallback progress;

  Vector model;  ///< the best so far
  double objective = std::numeric_limits<double>::infinity();
  double lower_bound = 0.0;
  Index iterations = 0;
  bool gave_up = false;  ///< whether the last method reached a limit of its own
};

/// Newton's method with a line search, from fit.model, for a loss with a continuous slope.
void run_newton(LinearFit& fit, NewtonPasses& rows, MarginLoss loss, Curvature curvature);

/// Mehrotra's predictor-corrector method for the hinge loss, from the zero model. Its count of
/// iterations hardly depends on C or on the columns' scales.
void run_interior_point(LinearFit& fit, LossPasses& rows, BarrierPasses& barrier,
                        Curvature curvature);

}  // namespace fairmargin
