#include <algorithm>
#include <cmath>

#include "linear/linear_fit.hpp"

namespace fairmargin {

// barrier_kernels.hpp has the derivation. The constraints need no barrier of their own: every
// direction ends at a feasible model, so every step along it is feasible too.
void run_interior_point(LinearFit& fit, LossPasses& rows, BarrierPasses& barrier,
                        Curvature curvature) {
  NewtonSystem system(rows, fit.bands, fit.form, curvature, *fit.team);
  Vector model = Vector::Zero(rows.width());
  Vector multipliers = Vector::Zero(fit.bands.means());
  // At the zero model, the intercept's gradient weighs the classes. Start with them in balance.
  const Eigen::Array2d class_costs =
      rows.derivatives(MarginLoss::kSquaredHinge, model, Curvature::kNone)
          .vectors.bottomRows<1>()
          .transpose()
          .cwiseAbs();
  barrier.start((0.5 * class_costs.minCoeff() / class_costs).max(1e-4));
  double length = 0.0;
  bool near_the_end = false;
  double best_gap = 1.0;
  constexpr Index kMostSteps = 300;
  Index steps = 0;
  for (int idle = 0; idle < 8;) {
    const bool with_dual = near_the_end || fit.progress || fit.out_of_budget();
    Sums sums = barrier.advance(length, curvature, with_dual);
    const double objective = fit.offer_model(model, sums);
    if (with_dual) fit.offer_dual(sums, multipliers);
    if (!std::isfinite(objective) || !fit.goes_on()) break;

    // Once the barrier is no longer what holds the gap open, only rounding is.
    const double complementarity = sums.scalars[Sums::kComplementarity];
    const bool spent = complementarity < 1e-3 * fit.relative_gap() * objective;
    idle = with_dual && spent && fit.relative_gap() > 0.5 * best_gap ? idle + 1 : 0;
    best_gap = std::min(best_gap, fit.relative_gap());

    system.set(std::move(sums.curvature), fit.normals, 1e-6);
    const Vector means = fit.means_at(model);
    const Vector right = sums.vectors.col(2) - fit.form.penalty_slope(model);
    const Sums predicted = barrier.predict(system.solve(right, means));
    const double reach = 1.0 / std::max(1.0, predicted.inverse_step);
    const double left =
        1.0 - reach + reach * reach * predicted.scalars[Sums::kComplementarity] / complementarity;
    // A tenth of Mehrotra's target. Among many rows a few always cut the predictor short, which
    // makes his rule too cautious: it took up to twice the iterations.
    const double mu = 0.1 * std::pow(std::clamp(left, 1e-3, 1.0), 3) * complementarity /
                      (2.0 * sums.scalars[Sums::kCost]);

    const Vector direction =
        system.solve(right + mu * predicted.vectors.col(0) + predicted.vectors.col(1), means);
    if (!direction.allFinite()) break;
    length = std::min(1.0, 0.999 / barrier.correct(direction, mu).inverse_step);
    model += length * direction;
    multipliers += length * (system.multipliers() - multipliers);
    near_the_end =
        near_the_end || complementarity < 1e3 * std::max(fit.tolerance, 1e-6) * objective;
    fit.gave_up = system.products() > fit.max_products || ++steps == kMostSteps;
  }
  // The method updates margins step by step; the objective that is reported is computed afresh.
  fit.objective = std::numeric_limits<double>::infinity();
  fit.offer_model(Vector(fit.model),
                  rows.derivatives(MarginLoss::kHinge, fit.model, Curvature::kNone));
}

}  // namespace fairmargin
