#include "svm/momentum.hpp"

#include <algorithm>

namespace fairmargin {
namespace {

/// In lengths of the way come. A leap multiplies the scores' rounding errors by its length.
constexpr double kShortestLeap = 0.05;
constexpr double kLongestLeap = 1000.0;
/// The direction is flat because its parts cancel, which is lost if more than this share stops.
/// A long leap may pay even so.
constexpr double kMostStoppedShare = 0.1;
/// So many variables make up for what the stopped ones leave over of Σβ.
constexpr Index kBalancingVariables = 32;
/// Of the best step. The next rounds mend what stopping has spoilt, and anything under 2 gains.
constexpr double kOverRelaxation = 1.9;

}  // namespace

Momentum::Mark Momentum::mark(const ActiveSet& active) const {
  Mark now{.beta = state_->beta, .scores = state_->scores, .residuals = {}};
  now.residuals.resize(state_->size());
  double total = 0.0;
  double count = 0.0;
  for (Index k = 0; k < active.size(); ++k) {
    if (!state_->is_free(active.rows()[k])) continue;
    total += active.residuals()[k];
    count += 1.0;
  }
  for (Index k = 0; k < active.size(); ++k) {
    now.residuals[active.rows()[k]] = active.residuals()[k] - total / count;
  }
  return now;
}

std::optional<Momentum::Leap> Momentum::plan(const ActiveSet& active) {
  const DualState& state = *state_;
  moves_ = 0;
  marks_.push_back(mark(active));
  if (std::ssize(marks_) <= kMarksPerSweep) return {};
  const Mark old = std::move(marks_.front());
  marks_.pop_front();
  const Mark& now = marks_.back();

  double slope = 0.0;
  double curvature = 0.0;
  double free_count = 0.0;
  for (const Index i : active.rows()) {
    if (!state.is_free(i)) continue;
    slope += (now.beta[i] - old.beta[i]) * now.residuals[i];
    curvature += (now.beta[i] - old.beta[i]) * (old.residuals[i] - now.residuals[i]);
    free_count += 1.0;
  }
  const double length = slope / std::max(curvature, slope / kLongestLeap);
  if (!(slope > 0.0) || !(length > kShortestLeap)) return {};

  Leap leap{.beta = now.beta, .corrections = {}, .score_changes = Vector(active.size())};
  std::vector<double> corrections(state.size());
  for (Index i = 0; i < state.size(); ++i) {
    const double straight = now.beta[i] + length * (now.beta[i] - old.beta[i]);
    if (state.is_free(i)) leap.beta[i] = std::clamp(straight, state.lower[i], state.upper[i]);
    corrections[i] = leap.beta[i] - straight;
  }
  if (!keep_sum(leap, corrections)) return {};
  leap.corrections = SparseVector::of(corrections);
  const auto stopped = static_cast<double>(std::ssize(leap.corrections.rows) - kBalancingVariables);
  if (stopped > kMostStoppedShare * free_count && length < 1.0) return {};
  for (Index k = 0; k < active.size(); ++k) {
    const Index i = active.rows()[k];
    leap.score_changes[k] = length * (now.scores[i] - old.scores[i]);
  }
  return leap;
}

bool Momentum::keep_sum(Leap& leap, std::vector<double>& corrections) const {
  const DualState& state = *state_;
  const double surplus = (as_vector(leap.beta) - as_vector(state.beta)).sum();
  const auto room = [&](Index i) {
    return surplus > 0.0 ? leap.beta[i] - state.lower[i] : state.upper[i] - leap.beta[i];
  };
  std::vector<Index> free = index_range(state.size());
  std::erase_if(free, [&](Index i) { return !state.is_free(i); });
  if (std::ssize(free) < kBalancingVariables) return false;
  std::ranges::partial_sort(free, free.begin() + kBalancingVariables, std::greater{}, room);
  free.resize(kBalancingVariables);
  const double share = surplus / kBalancingVariables;
  if (!(room(free.back()) > std::abs(share))) return false;
  for (const Index i : free) {
    leap.beta[i] -= share;
    corrections[i] -= share;
  }
  return true;
}

bool Momentum::take(const Leap& leap, const ActiveSet& active, ConstraintTerm& constraints) {
  DualState& state = *state_;
  const std::vector<Index>& rows = active.rows();
  Vector change(active.size());
  double slope = 0.0;
  for (Index k = 0; k < active.size(); ++k) {
    change[k] = leap.beta[rows[k]] - state.beta[rows[k]];
    slope += change[k] * marks_.back().residuals[rows[k]];
  }
  if (!(slope > 0.0)) return false;
  const double curvature =
      std::max(0.0, change.dot(leap.score_changes) - constraints.curvature_taken(rows, change));
  double fraction = std::min(1.0, kOverRelaxation * slope / curvature);
  fraction *= constraints.follow(rows, fraction * change, fraction * slope,
                                 fraction * fraction * curvature);
  for (Index k = 0; k < active.size(); ++k) {
    const Index i = rows[k];
    state.beta[i] = fraction == 1.0 ? leap.beta[i] : state.beta[i] + fraction * change[k];
    state.scores[i] += fraction * leap.score_changes[k];
  }
  return true;
}

}  // namespace fairmargin
