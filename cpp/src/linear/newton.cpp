#include <algorithm>
#include <cmath>

#include "linear/line_search.hpp"
#include "linear/linear_fit.hpp"

namespace fairmargin {
namespace {

constexpr Index kMostNewtonSteps = 1000;
/// Of exact steps. If these have not ended a fit, rounding is spoiling them.
constexpr Index kTrustedSteps = 2;

}  // namespace

void run_newton(LinearFit& fit, NewtonPasses& rows, MarginLoss loss, Curvature curvature) {
  const bool has_dual = loss != MarginLoss::kFbi && fit.form.ridge > 0.0;
  // Then the Hessian never changes, and a whole step is the best.
  const bool is_exact = loss == MarginLoss::kSquared && curvature == Curvature::kFull;
  NewtonSystem system(rows, fit.bands, fit.form, curvature, *fit.team);
  Vector model = fit.model;
  Index steps = 0;
  double first_objective = 0.0;
  double gain = 1.0;  // that the last step promised, relative to the objective
  for (int unmeasurable_steps = 0; unmeasurable_steps < 4;) {
    const MarginLoss variant =
        loss == MarginLoss::kFbi && gain < 1e-3 ? MarginLoss::kFbiExactHessian : loss;
    const bool is_factored = is_exact && steps > 0;
    Sums sums = rows.derivatives(variant, model, is_factored ? Curvature::kNone : curvature);
    const double objective = fit.offer_model(model, sums);
    if (!std::isfinite(objective)) return;
    if (steps == 0) first_objective = objective;
    // The last multipliers may already prove the model optimal, and save a solve.
    if (has_dual) fit.offer_dual(sums, system.multipliers());
    // A long step may gain more than was promised, which disproves what stood in for a bound.
    if (!has_dual && objective < (1.0 - fit.tolerance) * fit.lower_bound) fit.lower_bound = 0.0;
    // Without a regulariser, the rows may be fitted ever better, with no optimum.
    if (fit.form.ridge == 0.0 && objective <= fit.tolerance * first_objective)
      fit.lower_bound = objective;
    if (!fit.goes_on()) return;

    const Vector descent = sums.vectors.rowwise().sum() - fit.form.penalty_slope(model);
    if (!is_factored)
      system.set(std::move(sums.curvature), fit.normals, std::clamp(std::sqrt(gain), 0.01, 0.1));
    const Vector direction = system.solve(descent, fit.means_at(model));
    const double slope = -descent.dot(direction);
    gain = std::abs(slope) / objective;
    if (has_dual) fit.offer_dual(sums, system.multipliers());
    // A bound where the step is exact. Elsewhere it only stands in for one.
    if (!has_dual) fit.lower_bound = objective * (1.0 - gain);
    if (is_exact && system.is_well_conditioned())
      fit.lower_bound = std::max(fit.lower_bound, objective * (1.0 - gain));
    fit.gave_up = system.products() > fit.max_products || ++steps == kMostNewtonSteps;

    // The objective cannot show a gain this small, but the gradient still shrinks.
    double length = 1.0;
    if (gain < 1e-13) {
      ++unmeasurable_steps;
    } else if (!is_exact || steps > kTrustedSteps) {
      if (!(slope < 0.0)) return;
      rows.set_line(direction);
      length = line_search([&](double step) { return rows.along(loss, step); }, fit.form, model,
                           direction, sums.scalars[Sums::kLoss], slope, fit.longest_step());
      if (length == 0.0) return;
    }
    model += length * direction;
  }
}

}  // namespace fairmargin
