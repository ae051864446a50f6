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

Momentum::Mark Momentum::mark(const ActiveSet& active, Indices free) const {
  const std::vector<Index>& rows = active.rows();
  Mark now{.rows = rows,
           .beta = std::vector<double>(rows.size()),
           .scores = std::vector<double>(rows.size()),
           .residuals = active.residuals()};
  double mean = 0.0;
  for (const Index k : free) mean += now.residuals[k] / static_cast<double>(free.size());
  for (Index k = 0; k < active.size(); ++k) {
    now.beta[k] = state_->beta[rows[k]];
    now.scores[k] = state_->scores[rows[k]];
    now.residuals[k] -= mean;
  }
  return now;
}

SparseVector Momentum::narrow(Mark& old, Indices active_rows) const {
  SparseVector moves;
  if (old.rows.size() == active_rows.size()) return moves;
  for (std::size_t was = 0, k = 0; was < old.rows.size(); ++was) {
    const Index row = old.rows[was];
    if (k == active_rows.size() || row != active_rows[k]) {
      moves.add(row, state_->beta[row] - old.beta[was]);
      continue;
    }
    old.beta[k] = old.beta[was];
    old.scores[k] = old.scores[was];
    old.residuals[k++] = old.residuals[was];
  }
  return moves;
}

std::optional<Momentum::Leap> Momentum::plan(const ActiveSet& active) {
  const DualState& state = *state_;
  const std::vector<Index>& rows = active.rows();
  std::vector<Index> free = index_range(active.size());
  std::erase_if(free, [&](Index k) { return !state.is_free(rows[k]); });
  moves_ = 0;
  marks_.push_back(mark(active, free));
  if (std::ssize(marks_) <= kMarksPerSweep) return {};
  Mark old = std::move(marks_.front());
  marks_.pop_front();
  const Mark& now = marks_.back();
  const SparseVector set_aside = narrow(old, rows);

  double slope = 0.0;
  double curvature = 0.0;
  for (const Index k : free) {
    slope += (now.beta[k] - old.beta[k]) * now.residuals[k];
    curvature += (now.beta[k] - old.beta[k]) * (old.residuals[k] - now.residuals[k]);
  }
  const double length = slope / std::max(curvature, slope / kLongestLeap);
  if (!(slope > 0.0) || !(length > kShortestLeap)) return {};

  const Vector straight = as_vector(now.beta) +
                          length * (as_vector(now.beta) - as_vector(old.beta).head(active.size()));
  Leap leap{.beta = now.beta, .corrections = {}, .score_changes = Vector(active.size())};
  for (const Index k : free)
    leap.beta[k] = std::clamp(straight[k], state.lower[rows[k]], state.upper[rows[k]]);
  if (!keep_sum(leap, free)) return {};
  for (Index k = 0; k < active.size(); ++k) {
    leap.corrections.add(rows[k], leap.beta[k] - straight[k]);
    leap.score_changes[k] = length * (now.scores[k] - old.scores[k]);
  }
  for (std::size_t k = 0; k < set_aside.rows.size(); ++k)
    leap.corrections.add(set_aside.rows[k], -length * set_aside.values[k]);
  const auto stopped = static_cast<double>(std::ssize(leap.corrections.rows) - kBalancingVariables);
  if (stopped > kMostStoppedShare * static_cast<double>(free.size()) && length < 1.0) return {};
  return leap;
}

bool Momentum::keep_sum(Leap& leap, Indices free) const {
  if (std::ssize(free) < kBalancingVariables) return false;
  const Mark& now = marks_.back();
  const double surplus = (as_vector(leap.beta) - as_vector(now.beta)).sum();
  std::vector<std::pair<double, Index>> rooms;
  for (const Index k : free) {
    const Index i = now.rows[k];
    rooms.emplace_back(
        surplus > 0.0 ? leap.beta[k] - state_->lower[i] : state_->upper[i] - leap.beta[k], k);
  }
  std::ranges::partial_sort(rooms, rooms.begin() + kBalancingVariables, std::greater{});
  rooms.resize(kBalancingVariables);
  const double share = surplus / kBalancingVariables;
  if (!(rooms.back().first > std::abs(share))) return false;
  for (const auto& [room, k] : rooms) leap.beta[k] -= share;
  return true;
}

bool Momentum::take(const Leap& leap, const ActiveSet& active, ConstraintTerm& constraints) {
  DualState& state = *state_;
  const std::vector<Index>& rows = active.rows();
  Vector change(active.size());
  double slope = 0.0;
  for (Index k = 0; k < active.size(); ++k) {
    change[k] = leap.beta[k] - state.beta[rows[k]];
    slope += change[k] * marks_.back().residuals[k];
  }
  if (!(slope > 0.0)) return false;
  const double curvature =
      std::max(0.0, change.dot(leap.score_changes) - constraints.curvature_taken(rows, change));
  double fraction = std::min(1.0, kOverRelaxation * slope / curvature);
  fraction *= constraints.follow(rows, fraction * change, fraction * slope,
                                 fraction * fraction * curvature);
  for (Index k = 0; k < active.size(); ++k) {
    const Index i = rows[k];
    state.beta[i] = fraction == 1.0 ? leap.beta[k] : state.beta[i] + fraction * change[k];
    state.scores[i] += fraction * leap.score_changes[k];
  }
  return true;
}

}  // namespace fairmargin
