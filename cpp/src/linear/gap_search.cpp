// Rates are step functions of the model, so the problem is neither smooth nor convex. It is solved
// by sequential quadratic programming: each iteration is one Newton step on the loss, constrained
// by the true rates plus the gradients of smoothed ones. Iterates dither around the bound as single
// rows cross the boundary, and the one within it that errs least is kept.
#include "linear/gap_search.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "rates/incumbent.hpp"
#include "rates/thresholds.hpp"

namespace fairmargin {
namespace {

constexpr int kMostSteps = 60;
/// The search ends once so many candidates have been within the bounds.
constexpr int kEnoughWithin = 3;
/// Of the scores' spread, which a small C makes small, or of the margin of 1 if that is less.
constexpr double kBandwidthShare = 0.35;
// The longer the iterates stay outside, the further inside the steps lead, and the shorter they
// are.
constexpr double kFirstTargetShare = 0.9;  ///< of max_gap
constexpr double kTargetDecay = 0.9;
constexpr int kMissesBeforeNarrowing = 3;
constexpr double kStepDamping = 0.15;
/// By then the steps are likely to be moving the same rows to and fro.
constexpr int kMissesBeforeThresholds = 7;
/// Of conjugate gradients.
constexpr double kStepAccuracy = 0.03;
/// A constant model's rates differ by rounding, and it must be within even a max_gap of zero.
constexpr CloseCalls kCloseCalls{.negligible_gap = 1e-13, .later_wins_ties = true};

/// The root mean square of the change of the scores along `direction`, weighted by the rows'
/// curvature, which is largest near the boundary.
double typical_change(const Vector& direction, double energy, double total_curvature) {
  return std::sqrt(std::max(0.0, energy - weights_of(direction).squaredNorm()) / total_curvature);
}

/// Offers the model with each offset added to its intercept. Returns how many are within bounds.
int try_offsets(const Vector& model, std::span<const double> offsets, RatePasses& rates,
                Incumbent<Vector>& best) {
  std::vector<Vector> models(offsets.size(), model);
  for (std::size_t k = 0; k < offsets.size(); ++k) models[k][model.size() - 1] += offsets[k];
  const std::vector<Rates> measured = rates.rates_of_each(models);
  int within = 0;
  for (std::size_t k = 0; k < models.size(); ++k) {
    within += static_cast<int>(best.offer(models[k], measured[k]));
  }
  return within;
}

void follow_linearised_rates(LinearFit& fit, LossPasses& rows, RatePasses& rates,
                             const RateBounds& bounds, MarginLoss loss, Curvature curvature,
                             Incumbent<Vector>& best) {
  Vector model = fit.model;
  const double spread = rates.score_spread(model);
  const double bandwidth = kBandwidthShare * std::min(1.0, spread > 0 ? spread : 1.0);
  int within = 0;
  int misses = 0;
  Index products = 0;
  for (int step = 0; step < kMostSteps; ++step) {
    const LinearisedRates here = rates.linearised_rates(model, bandwidth);
    if (fit.progress) fit.progress(fit.iterations, bounds.gap(here.rates));
    ++(best.offer(model, here.rates) ? within : misses);
    if (misses >= kMissesBeforeThresholds) {
      within += try_offsets(model, nearby_offsets(bandwidth, misses - kMissesBeforeThresholds),
                            rates, best);
    }
    if (within >= kEnoughWithin || fit.out_of_budget() || products > fit.max_products) return;
    ++fit.iterations;

    const double target = bounds.max_gap() * kFirstTargetShare *
                          std::pow(kTargetDecay, std::max(0, misses - kMissesBeforeNarrowing));
    NewtonSystem system(rows, bounds.bands_of_width(target), curvature, *fit.team);
    Sums sums = rows.derivatives(loss, model, curvature);
    const Vector descent = sums.vectors.rowwise().sum() - weights_of(model);
    const double total_curvature = sums.curvature(rows.width() - 1, sums.curvature.cols() - 1);
    system.set(std::move(sums.curvature), here.gradients, kStepAccuracy);
    const Vector direction = system.solve(descent, here.rates.values);
    products += system.products();
    if (!direction.allFinite()) return;
    const double energy = direction.dot(descent - product(here.gradients, system.multipliers()));
    const double trusted = bandwidth / typical_change(direction, energy, total_curvature);
    model += std::min(trusted, 1.0 / (1.0 + kStepDamping * step)) * direction;
  }
}

}  // namespace

Status bound_rates(LinearFit& fit, LossPasses& rows, RatePasses& rates, const RateBounds& bounds,
                   MarginLoss loss, Curvature curvature) {
  Incumbent<Vector> best(bounds, kCloseCalls);
  const Status unconstrained = fit.certificate().status;
  if (best.offer(fit.model, rates.rates_of_each({fit.model}).front())) return unconstrained;

  // The hinge piles scores up at ±1, where no small step changes a rate.
  const MarginLoss smooth = loss == MarginLoss::kHinge ? MarginLoss::kSoftHinge : loss;
  follow_linearised_rates(fit, rows, rates, bounds, smooth, curvature, best);
  try_offsets(Vector::Zero(rows.width()), kConstantScores, rates, best);
  if (!best.is_within() || weights_of(best.candidate()).isZero(0.0)) {
    // Far enough either way, every model predicts one class, so some threshold is within bounds.
    try_offsets(fit.model, widening_offsets(rates.score_spread(fit.model)), rates, best);
  }

  fit.objective = std::numeric_limits<double>::infinity();
  if (best.is_within()) fit.model = best.candidate();
  fit.offer_model(Vector(fit.model), rows.derivatives(loss, fit.model, Curvature::kNone));
  if (unconstrained != Status::kOptimal) return unconstrained;
  return fit.iterations == fit.max_iterations ? Status::kIterationLimit : Status::kSearched;
}

}  // namespace fairmargin
