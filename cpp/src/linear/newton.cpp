#include <algorithm>
#include <cmath>

#include "linear/line_search.hpp"
#include "linear/linear_fit.hpp"

namespace fairmargin {
namespace {

constexpr Index kMostNewtonSteps = 1000;

}  // namespace

void run_newton(LinearFit& fit, NewtonPasses& rows, MarginLoss loss, Curvature curvature) {
  const bool convex = loss != MarginLoss::kFbi;
  NewtonSystem system(rows, fit.bands, curvature, *fit.team);
  Vector model = fit.model;
  Index steps = 0;
  double gain = 1.0;  // that the last step promised, relative to the objective
  for (int blind_steps = 0; blind_steps < 4;) {
    const MarginLoss variant = !convex && gain < 1e-3 ? MarginLoss::kFbiExactHessian : loss;
    Sums sums = rows.derivatives(variant, model, curvature);
    const double objective = fit.offer_model(model, sums);
    if (!std::isfinite(objective)) return;
    // The last multipliers may already prove the model optimal, and save a solve.
    if (convex) fit.offer_dual(sums, system.multipliers());
    if (!fit.goes_on()) return;

    const Vector descent = sums.vectors.rowwise().sum() - weights_of(model);
    system.set(std::move(sums.curvature), fit.normals, std::clamp(std::sqrt(gain), 0.01, 0.1));
    const Vector direction = system.solve(descent, fit.means_at(model));
    const double slope = -descent.dot(direction);
    gain = std::abs(slope) / objective;
    if (convex) {
      fit.offer_dual(sums, system.multipliers());
    } else {
      fit.lower_bound = objective * (1.0 - gain);  // no bound, but what stands in for one
    }
    fit.gave_up = system.products() > fit.max_products || ++steps == kMostNewtonSteps;

    // The objective cannot show a gain this small, but the gradient still shrinks.
    double length = 1.0;
    if (gain < 1e-13) {
      ++blind_steps;
    } else {
      if (!(slope < 0.0)) return;
      rows.set_line(direction);
      length = line_search([&](double step) { return rows.along(loss, step); }, model, direction,
                           sums.scalars[Sums::kLoss], slope, fit.longest_step());
      if (length == 0.0) return;
    }
    model += length * direction;
  }
}

}  // namespace fairmargin
