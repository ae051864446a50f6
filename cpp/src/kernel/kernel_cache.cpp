#include "kernel/kernel_cache.hpp"

#include <algorithm>
#include <cstring>

#include "base/simd/dispatch.hpp"

namespace fairmargin {
namespace {

/// Whole columns pay if there is room for one in so many.
constexpr Index kMostRowsPerWholeColumn = 10;
constexpr Index kColumnsTouchedTogether = 64;

/// sums += Σ weights[c] columns[c], for columns of this length.
template <class Real>
void add_columns(const std::vector<const Real*>& columns, const std::vector<double>& weights,
                 Index length, const TileKernels<Real>& loops, Team& team, double* sums) {
  if (columns.empty()) return;
  team.for_chunks(length, 1024, [&](Index begin, Index end, int /*worker*/) {
    loops.add_columns(columns.data(), weights.data(), std::ssize(columns), begin, end - begin,
                      sums);
  });
}

}  // namespace

template <class Real>
KernelCache<Real>::KernelCache(KernelMatrix<Real>& kernel, Index rows, double megabytes, Team& team)
    : kernel_(&kernel),
      team_(&team),
      loops_(simd::select<TileKernels<Real>>(team.instruction_set())),
      position_of_(rows, kAbsent),
      slot_of_(rows, kAbsent),
      dropped_at_(rows) {
  set_active(index_range(rows));
  if (kernel.worth_caching() == WorthCaching::kNone) return;
  const double whole = static_cast<double>(rows) * static_cast<double>(rows);
  capacity_ = static_cast<Index>(std::min(whole, megabytes * (1 << 20) / sizeof(Real)));
  // A budget beyond what the system will promise is clamped: the cache is only an aid.
  for (; capacity_ > 0; capacity_ /= 2) {
    try {
      pool_.reserve(capacity_);
      break;
    } catch (const std::bad_alloc&) {
      continue;
    }
  }
}

template <class Real>
Index KernelCache<Real>::whole_columns() const {
  const Index rows = std::ssize(slot_of_);
  const Index count = capacity_ / rows;
  const bool pays =
      kernel_->worth_caching() == WorthCaching::kAll && kMostRowsPerWholeColumn * count >= rows;
  return pays && std::ssize(active_) == rows ? count : 0;
}

template <class Real>
void KernelCache<Real>::set_active(Indices active) {
  if (std::ranges::equal(active, active_)) return;
  std::vector<Index> old_positions;
  for (const Index row : active) old_positions.push_back(position_of_[row]);
  const bool subset = std::ranges::count(old_positions, kAbsent) == 0;
  for (const Index row : active_) position_of_[row] = kAbsent;
  const Index length = std::ssize(active);
  for (Index position = 0; position < length; ++position) position_of_[active[position]] = position;

  std::vector<Index> survivors;
  for (const Index row : owners_) {
    if (row == kAbsent) continue;
    if (subset && position_of_[row] != kAbsent) {
      survivors.push_back(row);
    } else {
      slot_of_[row] = kAbsent;
    }
  }
  // Threads shorten the columns where they lie; closing the gaps has to go in order.
  team_->for_chunks(std::ssize(survivors), 16, [&](Index begin, Index end, int /*worker*/) {
    for (Index k = begin; k < end; ++k) {
      Real* values = column(slot_of_[survivors[k]]);
      for (Index position = 0; position < length; ++position) {
        values[position] = values[old_positions[position]];
      }
    }
  });
  for (Index slot = 0; slot < std::ssize(survivors); ++slot) {
    team_->poll();
    Index& old_slot = slot_of_[survivors[slot]];
    std::memmove(pool_.data() + slot * length, column(old_slot), length * sizeof(Real));
    old_slot = slot;
  }
  owners_ = std::move(survivors);
  free_slots_.clear();
  active_.assign(active.begin(), active.end());
}

template <class Real>
Index KernelCache<Real>::claim_slot(Index row) {
  if (free_slots_.empty()) {
    if ((std::ssize(owners_) + 1) * std::ssize(active_) > capacity_) return kAbsent;
    free_slots_.push_back(std::ssize(owners_));
    owners_.push_back(kAbsent);
  }
  slot_of_[row] = free_slots_.back();
  free_slots_.pop_back();
  owners_[slot_of_[row]] = row;
  return slot_of_[row];
}

template <class Real>
void KernelCache<Real>::release(Index row) {
  if (slot_of_[row] == kAbsent) return;
  owners_[slot_of_[row]] = kAbsent;
  free_slots_.push_back(slot_of_[row]);
  slot_of_[row] = kAbsent;
}

template <class Real>
void KernelCache<Real>::make_room_for(Indices sources) {
  Index lacking = -spare_columns();
  for (const Index row : sources) {
    dropped_at_[row] = 0;
    lacking += Index{!holds(row)};
  }
  if (lacking <= 0) return;
  std::vector<Index> dropped = owners_;
  std::erase_if(dropped, [&](Index row) { return row == kAbsent || dropped_at_[row] == 0; });
  std::ranges::stable_sort(dropped, {}, [&](Index row) { return dropped_at_[row]; });
  for (Index k = 0; k < std::min(lacking, std::ssize(dropped)); ++k) release(dropped[k]);
}

template <class Real>
void KernelCache<Real>::multiply(Indices sources, std::span<const double> weights,
                                 const std::vector<bool>& reused, double* sums) {
  std::vector<const Real*> stored_columns;
  std::vector<double> stored_weights;
  std::vector<Index> missing;
  std::vector<double> missing_weights;
  std::vector<Real*> new_columns;
  const bool is_whole = whole_columns() > 0;
  if (is_whole) make_room_for(sources);
  // Sources that will be reused come first, which is where the kernel can keep their columns.
  for (const bool wanted : {true, false}) {
    for (std::size_t s = 0; s < sources.size(); ++s) {
      if (reused[s] != wanted) continue;
      const Index row = sources[s];
      if (slot_of_[row] != kAbsent) {
        stored_columns.push_back(column(slot_of_[row]));
        stored_weights.push_back(weights[s]);
        continue;
      }
      missing.push_back(row);
      missing_weights.push_back(weights[s]);
      if ((wanted || is_whole) && claim_slot(row) != kAbsent)
        new_columns.push_back(column(slot_of_[row]));
    }
  }
  // Threads share each column, so they would all fault in, and clear, the same huge pages.
  team_->for_chunks(is_whole ? std::ssize(new_columns) : 0, kColumnsTouchedTogether,
                    [&](Index begin, Index end, int /*worker*/) {
                      for (Index k = begin; k < end; ++k) *new_columns[k] = 0;
                    });
  kernel_->multiply(active_, missing, missing_weights, sums, new_columns);
  add_columns(stored_columns, stored_weights, std::ssize(active_), loops_, *team_, sums);
  ++calls_;
  for (std::size_t s = 0; s < sources.size(); ++s) {
    if (reused[s]) continue;
    dropped_at_[sources[s]] = calls_;
    if (!is_whole) release(sources[s]);
  }
}

template <class Real>
void KernelCache<Real>::complete_products(const ScoreMean& mean, double* products) const {
  std::vector<const Real*> columns;
  std::vector<double> weights;
  for (std::size_t k = 0; k < mean.rows.size(); ++k) {
    if (!holds(mean.rows[k])) continue;
    columns.push_back(column(slot_of_[mean.rows[k]]));
    weights.push_back(mean.coefficients[k]);
  }
  add_columns(columns, weights, std::ssize(active_), loops_, *team_, products);
  // The matrix is symmetric, so a row that it holds has all its values in its own column.
  team_->for_chunks(std::ssize(owners_), 16, [&](Index begin, Index end, int /*worker*/) {
    for (Index slot = begin; slot < end; ++slot) {
      if (owners_[slot] == kAbsent) continue;
      const Real* values = column(slot);
      double total = 0.0;
      for (std::size_t k = 0; k < mean.rows.size(); ++k)
        total += mean.coefficients[k] * values[mean.rows[k]];
      products[owners_[slot]] = total;
    }
  });
}

template <class Real>
void KernelCache<Real>::fill_tile(Indices rows, Real* tile, Index stride) {
  std::vector<Index> missing;
  std::vector<Real*> missing_out;
  std::vector<Index> stored;
  std::vector<Index> positions;
  // A whole tile is symmetric, and so costs no more than half of its rows do.
  const bool is_worth_reading =
      2 * std::ranges::count_if(rows, [&](Index row) { return holds(row); }) > std::ssize(rows);
  for (Index i = 0; i < std::ssize(rows); ++i) {
    positions.push_back(position_of_[rows[i]]);
    if (!is_worth_reading || !holds(rows[i])) {
      missing.push_back(rows[i]);
      missing_out.push_back(tile + i * stride);
    } else {
      stored.push_back(i);
    }
  }
  kernel_->fill(missing, rows, missing_out.data());
  team_->for_chunks(std::ssize(stored), 16, [&](Index begin, Index end, int /*worker*/) {
    for (Index k = begin; k < end; ++k) {
      const Real* values = column(slot_of_[rows[stored[k]]]);
      Real* out = tile + stored[k] * stride;
      for (const Index position : positions) *out++ = values[position];
    }
  });
}

template class KernelCache<float>;
template class KernelCache<double>;

}  // namespace fairmargin
