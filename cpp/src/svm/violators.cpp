#include "svm/violators.hpp"

#include <algorithm>
#include <array>

#include "svm/position_set.hpp"

namespace fairmargin {
namespace {

struct Violator {
  double violation;
  Index position;
};
using Candidates = std::vector<Violator>;
using BothSides = std::array<Candidates, 2>;  ///< those that would rise, and fall

void keep_most_violating(Candidates& candidates, Index count) {
  if (std::ssize(candidates) <= count) return;
  std::ranges::nth_element(candidates, candidates.begin() + count, std::ranges::greater{},
                           &Violator::violation);
  candidates.resize(count);
}

}  // namespace

Violators find_violators(const DualState& state, const ActiveSet& active,
                         const Violation& violation, Indices kept, Index count, Team& team) {
  const Index size = active.size();
  PositionSet taken(size);
  for (const Index position : kept) taken.add(position);
  const auto collect = [&](Index begin, Index end, Index stride, std::array<double, 2> least) {
    const double width = violation.width();
    BothSides found;
    for (Candidates& side : found) side.reserve(128);
    for (Index k = begin; k < end; k += stride) {
      const Index row = active.rows()[k];
      const double noise = tie_breaker(row, width);
      const double rise = noise + active.residuals()[k] - infinity_unless(state.can_rise(row));
      const double fall = noise - active.residuals()[k] - infinity_unless(state.can_fall(row));
      if (rise >= least[0] && !taken.has(k)) found[0].push_back({.violation = rise, .position = k});
      if (fall >= least[1] && !taken.has(k)) found[1].push_back({.violation = fall, .position = k});
    }
    return found;
  };

  // A sample sets a threshold that few pass, so the full scan has next to nothing to rank.
  std::array<double, 2> least{violation.lowest_falling, -violation.highest_rising};
  constexpr Index kSampleStride = 23;
  const Index rank = 3 * count / (4 * kSampleStride) + 3;
  BothSides best = collect(0, size, kSampleStride, least);
  for (int side = 0; side < 2; ++side) {
    if (std::ssize(best[side]) <= rank) continue;
    keep_most_violating(best[side], rank);
    least[side] = std::ranges::min(best[side], {}, &Violator::violation).violation;
  }

  constexpr Index kChunk = 1024;
  std::vector<BothSides> parts(Team::chunk_count(size, kChunk));
  team.for_chunks(size, kChunk, [&](Index begin, Index end, int /*worker*/) {
    parts[begin / kChunk] = collect(begin, end, 1, least);
  });
  Violators violators;
  team.for_each(2, [&](Index side, int /*worker*/) {
    Candidates merged;
    Index opposite = 0;
    for (const BothSides& part : parts) {
      merged.insert(merged.end(), part[side].begin(), part[side].end());
      opposite += std::ssize(part[1 - side]);
    }
    keep_most_violating(merged, share_of_side(count, opposite));
    violators[side].resize(merged.size());
    std::ranges::transform(merged, violators[side].begin(), &Violator::position);
  });
  return violators;
}

}  // namespace fairmargin
