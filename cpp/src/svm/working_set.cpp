#include "svm/working_set.hpp"

#include <algorithm>
#include <array>

namespace fairmargin {
namespace {

struct Candidate {
  double urgency;
  Index position;
};
using Candidates = std::vector<Candidate>;
using BothSides = std::array<Candidates, 2>;  ///< those that would rise, and fall

void keep_most_urgent(Candidates& candidates, Index count) {
  if (std::ssize(candidates) <= count) return;
  std::ranges::nth_element(candidates, candidates.begin() + count, std::ranges::greater{},
                           &Candidate::urgency);
  candidates.resize(count);
}

/// About `count` of the worst violators on each side, worst first.
BothSides worst_violators(const DualState& state, const ActiveSet& active,
                          const Violation& violation, Index count, Team& team) {
  const Index size = std::ssize(active.rows());
  // Residuals start out tied. Breaking ties by a hash spreads a set over the data, which is often
  // sorted.
  const double jitter = 0x1p-32 * 1e-3 * violation.width();
  const auto collect = [&](Index begin, Index end, Index stride, std::array<double, 2> least) {
    BothSides found;
    for (Index k = begin; k < end; k += stride) {
      const Index row = active.rows()[k];
      const double noise = jitter * (static_cast<std::uint32_t>(row) * 0x9E3779B1U);
      const double rise = noise + active.residuals()[k] - bar_unless(state.can_rise(row));
      const double fall = noise - active.residuals()[k] - bar_unless(state.can_fall(row));
      if (rise >= least[0]) found[0].push_back({.urgency = rise, .position = k});
      if (fall >= least[1]) found[1].push_back({.urgency = fall, .position = k});
    }
    return found;
  };

  // A sample sets a threshold that few pass, so the full scan has next to nothing to sort.
  std::array<double, 2> least{violation.lowest_falling, -violation.highest_rising};
  constexpr Index kSampleStride = 11;
  const Index rank = 3 * count / (2 * kSampleStride) + 1;
  BothSides best = collect(0, size, kSampleStride, least);
  for (int side = 0; side < 2; ++side) {
    if (std::ssize(best[side]) <= rank) continue;
    keep_most_urgent(best[side], rank);
    least[side] = std::ranges::min(best[side], {}, &Candidate::urgency).urgency;
  }

  constexpr Index kChunk = 2048;
  std::vector<BothSides> parts(Team::chunk_count(size, kChunk));
  team.for_chunks(size, kChunk, [&](Index begin, Index end, int /*worker*/) {
    parts[begin / kChunk] = collect(begin, end, 1, least);
  });
  team.for_each(2, [&](Index side, int /*worker*/) {
    Candidates merged;
    for (const BothSides& part : parts)
      merged.insert(merged.end(), part[side].begin(), part[side].end());
    keep_most_urgent(merged, count);
    std::ranges::sort(merged, std::ranges::greater{}, &Candidate::urgency);
    best[side] = std::move(merged);
  });
  return best;
}

}  // namespace

WorkingSet::WorkingSet(const DualState& state, Team& team)
    : state_(&state), team_(&team), taken_(state.size()) {}

std::vector<Index> WorkingSet::select(const ActiveSet& active, const Violation& violation,
                                      Index size) {
  const std::vector<Index>& rows = active.rows();
  if (std::ssize(rows) <= size) return index_range(std::ssize(rows));

  std::vector<Index> positions;
  const auto take = [&](Index position) {
    if (taken_[position]) return;
    taken_[position] = true;
    positions.push_back(position);
  };
  for (const Index row : previous_) {
    if (std::ssize(positions) >= size / 2) break;
    // A free variable is never shrunk, so it is there to be found.
    if (state_->is_free(row)) take(std::ranges::lower_bound(rows, row) - rows.begin());
  }
  const Index kept = std::ssize(positions);
  const BothSides violators = worst_violators(*state_, active, violation, size / 2, *team_);
  for (Index rank = 0; rank < size / 2; ++rank) {
    for (const Candidates& side : violators) {
      if (rank < std::ssize(side) && std::ssize(positions) < size) take(side[rank].position);
    }
  }
  std::ranges::rotate(positions, positions.begin() + kept);
  previous_.clear();
  for (const Index position : positions) {
    previous_.push_back(rows[position]);
    taken_[position] = false;
  }
  std::ranges::sort(positions);
  return positions;
}

}  // namespace fairmargin
