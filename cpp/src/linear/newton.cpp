#include <algorithm>
#include <cmath>

#include "linear/linear_fit.hpp"

namespace fairmargin {
namespace {

constexpr Index kMostSteps = 1000;

/// A step along `direction` at which the objective is lower and its slope has nearly vanished, or
/// `longest` if it is still falling there. Zero if none is found.
double line_search(RowSums& rows, MarginLoss loss, const Vector& model, const Vector& direction,
                   double start_value, double start_slope, double longest) {
  rows.aim(direction);
  const Index weights = model.size() - 1;
  const double squared_norm = model.head(weights).squaredNorm();
  const double cross = model.head(weights).dot(direction.head(weights));
  const double squared_step = direction.head(weights).squaredNorm();

  double low = 0.0;
  double low_slope = start_slope;
  double high = std::numeric_limits<double>::infinity();
  double high_slope = 0.0;
  double length = 1.0;
  for (int trial = 0; trial < 60; ++trial) {
    const Sums sums = rows.along(loss, length);
    const double value = 0.5 * squared_norm + length * (cross + 0.5 * length * squared_step) +
                         sums.scalars[Sums::kLoss];
    const double slope = cross + length * squared_step + sums.scalars[Sums::kSlope];
    const bool lower = value < start_value;
    if (lower && (std::abs(slope) <= -0.1 * start_slope || (slope < 0.0 && length >= longest))) {
      return length;
    }
    (lower && slope < 0.0 ? low : high) = length;
    (lower && slope < 0.0 ? low_slope : high_slope) = slope;
    if (std::isinf(high)) {
      length = std::min(longest, 2.0 * length);
    } else {
      // The secant's root, kept clear of the ends so that the bracket always narrows.
      const double share = high_slope > 0.0 ? low_slope / (low_slope - high_slope) : 0.5;
      length = low + (high - low) * std::clamp(share, 0.15, 0.85);
    }
  }
  return low;
}

}  // namespace

void run_newton(LinearFit& fit, MarginLoss loss, Curvature curvature) {
  const bool convex = loss != MarginLoss::kFbi;
  // Beyond a whole step, a model could leave a band that has any width.
  const double longest = fit.bands.means() > 0 && fit.bands.epsilon > 0.0 ? 1.0 : 4.0;
  NewtonSystem system(*fit.rows, fit.bands, curvature, *fit.team);
  Vector model = fit.model;
  Index steps = 0;
  double gain = 1.0;  // that the last step promised, relative to the objective
  for (int blind_steps = 0; blind_steps < 4;) {
    const MarginLoss variant = !convex && gain < 1e-3 ? MarginLoss::kFbiExactHessian : loss;
    Sums sums = fit.rows->derivatives(variant, model, curvature);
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
    fit.gave_up = system.products() > fit.max_products || ++steps == kMostSteps;

    // The objective cannot show a gain this small, but the gradient still shrinks.
    double length = 1.0;
    if (gain < 1e-13) {
      ++blind_steps;
    } else {
      length = slope < 0.0
                   ? line_search(*fit.rows, loss, model, direction, objective, slope, longest)
                   : 0.0;
      if (length == 0.0) return;
    }
    model += length * direction;
  }
}

}  // namespace fairmargin
