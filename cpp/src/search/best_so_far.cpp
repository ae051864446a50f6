#include "search/best_so_far.hpp"

#include <algorithm>

namespace fairmargin {
namespace {

/// A bound cannot help a model, so to beat the unconstrained one by more than this is to fit noise.
/// Such models tie, and the first, which is the nearest to the unconstrained one, stays.
constexpr double kCredibleGain = 0.003;
/// Differences that are only rounding must not decide, or the order of the rows would.
constexpr double kTie = 1e-11;
/// Where a constant would meet the bounds, a miss must keep this much of the unconstrained lift.
constexpr double kUsefulShareOfLift = 0.5;
constexpr double kNearConstantLift = 0.1;

}  // namespace

BestSoFar::BestSoFar(double unconstrained_errors)
    : fewest_credible_errors_(unconstrained_errors - kCredibleGain) {}

double BestSoFar::offer(const Vector& model, Quality quality, double threshold) {
  quality.errors = std::max(quality.errors, fewest_credible_errors_);
  const auto [is_within, errors, distance, lift] = quality;
  const auto keep = [&](Candidate& best) {
    best = {quality, model};
    best.model[model.size() - 1] -= threshold;
  };
  if (is_within) {
    if (errors < within_.errors - kTie) keep(within_);
    return errors;
  }
  const bool is_nearer = distance < nearest_.distance - kTie ||
                         (distance < nearest_.distance + kTie && errors < nearest_.errors - kTie);
  if (is_nearer && lift > least_useful_lift_ + kTie) keep(nearest_);
  return std::numeric_limits<double>::infinity();
}

void BestSoFar::mark_constants(double unconstrained_lift) {
  is_constant_within_ = within_.exists();
  if (is_constant_within_)
    least_useful_lift_ = std::max(0.0, kUsefulShareOfLift * unconstrained_lift);
}

bool BestSoFar::is_near_constant() const {
  return is_constant_within_ && within_.lift < kNearConstantLift;
}

}  // namespace fairmargin
