#include "rates/incumbent.hpp"

#include <algorithm>
#include <cmath>

namespace fairmargin {
namespace {

/// A bound cannot help a model, so to beat the free one by more than this is to fit noise. Such
/// models tie, and the first, which is the nearest to the free one, stays.
constexpr double kCredibleGain = 0.003;
/// Differences that are only rounding must not decide, or the order of the rows would.
constexpr double kTie = 1e-11;
/// Where a constant would meet the bounds, a miss must keep this much of the free model's lift.
constexpr double kUsefulShareOfLift = 0.5;
constexpr double kHollowLift = 0.1;

}  // namespace

Incumbent::Incumbent(const RateBounds& bounds, const Rates& free, Index width)
    : bounds_(&bounds), fewest_credible_errors_(free.errors() - kCredibleGain) {
  for (const double prediction : {0.0, 1.0}) {
    const Rates constant{.values = Vector::Constant(free.values.size(), prediction),
                         .selected_costs = prediction * free.costs,
                         .costs = free.costs};
    const double errors = offer(Vector::Zero(width), 1.0 - 2.0 * prediction, constant);
    constants_errors_ = std::min(constants_errors_, errors);
  }
  if (within_.exists()) least_useful_lift_ = std::max(0.0, kUsefulShareOfLift * free.lift());
}

double Incumbent::offer(const Vector& model, const ScoreHistogram& histogram) {
  double fewest = std::numeric_limits<double>::infinity();
  // From zero outwards, so that a tie goes to the least change.
  for (Index turn = 1; turn < ScoreHistogram::kBins; ++turn) {
    const Index edge = ScoreHistogram::kZeroEdge + (turn % 2 == 0 ? turn / 2 : -(turn / 2));
    histogram.read(edge, scratch_);
    if (scratch_.errors() >= fewest && within_.exists() && !is_hollow()) continue;
    const double threshold = histogram.threshold(static_cast<double>(edge));
    fewest = std::min(fewest, offer(model, threshold, scratch_));
  }
  return fewest;
}

double Incumbent::offer(const Vector& model, double threshold, const Rates& rates) {
  const bool is_within = bounds_->excess(rates.values) <= 0.0;
  const double distance = is_within ? 0.0 : bounds_->distance(rates.values);
  const double errors = std::max(rates.errors(), fewest_credible_errors_);
  const auto keep = [&](Candidate& best) {
    best = {.model = model, .errors = errors, .distance = distance, .lift = rates.lift()};
    best.model[model.size() - 1] -= threshold;
  };
  if (is_within) {
    if (errors < within_.errors - kTie) keep(within_);
    return errors;
  }
  const bool is_nearer = distance < nearest_.distance - kTie ||
                         (distance < nearest_.distance + kTie && errors < nearest_.errors - kTie);
  if (is_nearer && rates.lift() > least_useful_lift_ + kTie) keep(nearest_);
  return std::numeric_limits<double>::infinity();
}

bool Incumbent::is_hollow() const {
  return std::isfinite(constants_errors_) && within_.lift < kHollowLift;
}

}  // namespace fairmargin
