#include "svm/active_set.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

namespace fairmargin {
namespace {

constexpr Index kChunk = 2048;

}  // namespace

ActiveSet::ActiveSet(DualState& state, const ConstraintTerm& constraints, Team& team)
    : state_(&state), constraints_(&constraints), team_(&team) {
  reset();
}

void ActiveSet::reset() {
  set_aside_.clear();
  rows_ = index_range(state_->size());
  residuals_.resize(rows_.size());
  score_changes_.resize(rows_.size());
}

Violation ActiveSet::measure() {
  struct Part {
    Violation violation;
    Index free = 0;
    double total = 0.0;
  };
  std::vector<Part> parts(Team::chunk_count(std::ssize(rows_), kChunk));
  DualState& state = *state_;
  team_->for_chunks(std::ssize(rows_), kChunk, [&](Index begin, Index end, int /*worker*/) {
    for (Index k = begin; k < end; ++k) {
      const Index i = rows_[k];
      state.scores[i] += std::exchange(score_changes_[k], 0.0);
      residuals_[k] = state.signs[i] - state.scores[i];
    }
    constraints_->add_to_residuals(Indices(rows_).subspan(begin, end - begin), &residuals_[begin]);
    Part part;
    auto& [highest, lowest] = part.violation;
    for (Index k = begin; k < end; ++k) {
      const bool rises = state.can_rise(rows_[k]);
      const bool falls = state.can_fall(rows_[k]);
      highest = std::max(highest, residuals_[k] - bar_unless(rises));
      lowest = std::min(lowest, residuals_[k] + bar_unless(falls));
      part.free += static_cast<Index>(rises) & static_cast<Index>(falls);
      part.total += residuals_[k];
    }
    parts[begin / kChunk] = part;
  });

  Violation violation;
  free_count_ = 0;
  for (const Part& part : parts) {
    if (!std::isfinite(part.total)) {
      throw std::invalid_argument(
          "The scores overflow. X needs scaling: scale the features, or lower C, gamma or degree.");
    }
    violation.highest_rising = std::max(violation.highest_rising, part.violation.highest_rising);
    violation.lowest_falling = std::min(violation.lowest_falling, part.violation.lowest_falling);
    free_count_ += part.free;
  }
  return violation;
}

bool ActiveSet::shrink(const Violation& violation) {
  // LIBSVM's rule is a reach of 0.5. Less makes rows return, and more keeps them too long.
  const double reach = 0.6 * violation.width();
  const double low = violation.middle() - reach;
  const double high = violation.middle() + reach;
  const auto stays = [&](Index k) {
    return (residuals_[k] - bar_unless(state_->can_rise(rows_[k])) >= low) |
           (residuals_[k] + bar_unless(state_->can_fall(rows_[k])) <= high);
  };
  // Each batch costs a snapshot, so it has to be large. A sample tells.
  constexpr Index kSampleStride = 17;
  const Index size = std::ssize(rows_);
  Index leaving = 0;
  for (Index k = 0; k < size; k += kSampleStride) leaving += stays(k) ? 0 : kSampleStride;
  if (leaving < size / 7) return false;

  Batch batch{.rows = {}, .beta = state_->beta};
  Index kept = 0;
  for (Index k = 0; k < size; ++k) {
    if (stays(k)) {
      rows_[kept] = rows_[k];
      residuals_[kept++] = residuals_[k];
    } else {
      batch.rows.push_back(rows_[k]);
    }
  }
  rows_.resize(kept);
  residuals_.resize(kept);
  set_aside_.push_back(std::move(batch));
  return true;
}

SparseVector ActiveSet::changes_since(const std::vector<double>& beta) const {
  SparseVector changes;
  for (Index i = 0; i < state_->size(); ++i) changes.add(i, state_->beta[i] - beta[i]);
  return changes;
}

}  // namespace fairmargin
