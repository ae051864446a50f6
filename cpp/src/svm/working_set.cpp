#include "svm/working_set.hpp"

#include <algorithm>

#include "data/rows.hpp"
#include "svm/position_set.hpp"

namespace fairmargin {

std::vector<Index> WorkingSet::select(RowBackend& backend, ActiveSet& active,
                                      const Violation& violation, Index size) {
  const std::vector<Index>& rows = active.rows();
  if (active.size() <= size) {
    backend.hand_back(active);
    return index_range(active.size());
  }

  PositionSet taken(active.size());
  std::vector<Index> kept;
  for (auto [row, position] : previous_) {
    if (std::ssize(kept) >= size / 2) break;
    if (!state_->is_free(row)) continue;
    // A free variable is never set aside, so it is there to be found.
    if (position >= active.size() || rows[position] != row) {
      position = std::ranges::lower_bound(rows, row) - rows.begin();
    }
    taken.add(position);
    kept.push_back(position);
  }
  const Violators violators =
      backend.worst_violators(active, violation, kept, size - std::ssize(kept));
  previous_.clear();
  for (Index k = 0; k < size; ++k) {
    for (const std::vector<Index>& side : violators) {
      if (k >= std::ssize(side) || taken.has(side[k])) continue;
      taken.add(side[k]);
      previous_.push_back({.row = rows[side[k]], .position = side[k]});
    }
  }
  for (const Index position : kept)
    previous_.push_back({.row = rows[position], .position = position});
  return taken.in_order();
}

}  // namespace fairmargin
