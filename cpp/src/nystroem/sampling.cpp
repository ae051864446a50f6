#include "nystroem/sampling.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace fairmargin {

// From the caller's own entries, since the training set's shift depends on the order of the rows.
std::vector<double> uniform_draws(const Problem& problem, const TrainingSet& data, Team& team) {
  const Shift none;
  std::vector<RowReader> readers(team.size(), RowReader(problem.features, none));
  std::vector<double> draws(data.size());
  team.for_chunks(data.size(), 1024, [&](Index begin, Index end, int worker) {
    for (Index i = begin; i < end; ++i) {
      const std::uint64_t hash = hash_of(readers[worker].read(data.original_row[i]), 1.0);
      draws[i] = 0x1p-53 * static_cast<double>(hash >> 11U);
    }
  });
  return draws;
}

SparseVector thinned(const SparseVector& rows, Index enough, const TrainingSet& data,
                     const std::vector<double>& draws) {
  const auto side_of = [&](std::size_t k) { return data.signs[rows.rows[k]] > 0 ? 1 : 0; };
  std::array<Index, 2> counts{};
  std::array<double, 2> totals{};
  for (std::size_t k = 0; k < rows.rows.size(); ++k) {
    ++counts[side_of(k)];
    totals[side_of(k)] += rows.values[k];
  }
  std::array<double, 2> thresholds{};
  for (int side = 0; side < 2; ++side) {
    if (counts[side] <= enough) continue;
    thresholds[side] = std::exp2(std::round(std::log2(totals[side] / static_cast<double>(enough))));
  }
  SparseVector sample;
  for (std::size_t k = 0; k < rows.rows.size(); ++k) {
    const double threshold = thresholds[side_of(k)];
    if (rows.values[k] > threshold * draws[rows.rows[k]]) {
      sample.add(rows.rows[k], std::max(rows.values[k], threshold));
    }
  }
  return sample;
}

}  // namespace fairmargin
