#include "svm/active_set.hpp"

#include <algorithm>
#include <utility>

#include "data/rows.hpp"

namespace fairmargin {

ActiveSet::ActiveSet(DualState& state) : state_(&state) {
  reset();
}

void ActiveSet::reset() {
  set_aside_.clear();
  rows_ = index_range(state_->size());
  residuals_.resize(rows_.size());
}

inline bool ActiveSet::stays(Index position, const Violation& violation, double margin) const {
  // LIBSVM's rule is a reach of 0.5. Less makes rows return, and more keeps them too long.
  const double reach = 0.6 * violation.width() + margin;
  const double residual = residuals_[position];
  const Index row = rows_[position];
  const bool may_rise =
      residual - infinity_unless(state_->can_rise(row)) >= violation.middle() - reach;
  const bool may_fall =
      residual + infinity_unless(state_->can_fall(row)) <= violation.middle() + reach;
  // Not ||, whose branch would be mispredicted.
  return (static_cast<int>(may_rise) | static_cast<int>(may_fall)) != 0;
}

bool ActiveSet::is_worth_shrinking(const Violation& violation) const {
  Index leaving = 0;
  for (Index k = 0; k < size(); k += kSampleStride) {
    leaving += stays(k, violation) ? 0 : kSampleStride;
  }
  return leaving >= size() / 7;
}

std::vector<Index> ActiveSet::near_margin(const Violation& violation, double reach) const {
  std::vector<Index> near;
  for (Index k = 0; k < size(); ++k) {
    if (stays(k, violation, reach)) near.push_back(rows_[k]);
  }
  return near;
}

template <class Stays>
void ActiveSet::keep_if(const Stays& stays_at) {
  Batch batch{.rows = {}, .beta = SparseVector::of(state_->beta)};
  Index kept = 0;
  for (Index k = 0; k < size(); ++k) {
    if (stays_at(k)) {
      rows_[kept] = rows_[k];
      residuals_[kept++] = residuals_[k];
    } else {
      batch.rows.push_back(rows_[k]);
    }
  }
  rows_.resize(kept);
  residuals_.resize(kept);
  set_aside_.push_back(std::move(batch));
}

void ActiveSet::shrink(const Violation& violation) {
  keep_if([&](Index position) { return stays(position, violation); });
}

void ActiveSet::keep_only_free() {
  keep_if([&](Index position) { return state_->is_free(rows_[position]); });
}

void ActiveSet::deal(Index batches) {
  set_aside_.assign(batches, {.rows = {}, .beta = SparseVector::of(state_->beta)});
  // A hash, since rows may well alternate between the classes.
  for (const Index row : rows_) {
    set_aside_[Index{row_hash(row)} * batches >> 32U].rows.push_back(row);
  }
  rows_.clear();
  residuals_.clear();
}

void ActiveSet::merge_oldest() {
  const Index before = size();
  rows_.insert(rows_.end(), set_aside_.front().rows.begin(), set_aside_.front().rows.end());
  std::ranges::inplace_merge(rows_, rows_.begin() + before);
  residuals_.resize(rows_.size());
  set_aside_.erase(set_aside_.begin());
}

SparseVector ActiveSet::changes_since(const SparseVector& beta) const {
  std::vector<double> changes = state_->beta;
  for (std::size_t k = 0; k < beta.rows.size(); ++k) changes[beta.rows[k]] -= beta.values[k];
  return SparseVector::of(changes);
}

}  // namespace fairmargin
