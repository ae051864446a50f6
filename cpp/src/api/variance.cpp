#include <cmath>
#include <stdexcept>

#include "base/team.hpp"
#include "data/row_reader.hpp"

namespace fairmargin {
namespace {

/// A weighted sample, summarised so that merging two loses no precision to a large mean.
struct Moments {
  double weight = 0.0;
  double mean = 0.0;
  double squares = 0.0;  ///< about the mean
  bool varies = false;

  void merge(const Moments& other) {
    if (other.weight == 0.0) return;
    const double offset = other.mean - mean;
    const double share = other.weight / (weight + other.weight);
    varies = varies || other.varies || (weight > 0.0 && offset != 0.0);
    squares += other.squares + offset * offset * weight * share;
    mean += offset * share;
    weight += other.weight;
  }
};

Moments moments_of(const Row<double>& row, Index columns, double weight) {
  const auto width = static_cast<double>(columns);
  const std::span values(row.values, row.size);
  // Summing differences from one entry makes the mean of a constant row exact.
  const double pivot = row.size == columns ? values.front() : 0.0;
  double total = 0.0;
  for (const double value : values) total += value - pivot;
  const double mean = pivot + total / width;
  double squares = static_cast<double>(columns - row.size) * mean * mean;
  bool varies = false;
  for (const double value : values) {
    squares += (value - mean) * (value - mean);
    varies |= value != mean;
  }
  return {.weight = weight, .mean = mean, .squares = weight * squares / width, .varies = varies};
}

}  // namespace

double entry_variance(const MatrixView& matrix, std::span<const double> weights,
                      const Execution& execution) {
  check_layout(matrix);
  const Index rows = row_count(matrix);
  if (std::ssize(weights) != rows) throw std::invalid_argument("Each row needs one weight.");
  Team team(execution);
  const Shift none;
  std::vector<RowReader> readers(team.size(), RowReader(matrix, none));
  constexpr Index kChunk = 2048;
  std::vector<Moments> parts(Team::chunk_count(rows, kChunk));
  team.for_chunks(rows, kChunk, [&](Index begin, Index end, int worker) {
    Moments part;
    for (Index row = begin; row < end; ++row) {
      part.merge(moments_of(readers[worker].read(row), column_count(matrix), weights[row]));
    }
    parts[begin / kChunk] = part;
  });
  Moments all;
  for (const Moments& part : parts) all.merge(part);
  if (!all.varies) return 0.0;
  const double variance = all.squares / all.weight;
  if (!std::isnormal(variance) || variance < 1e-280) {
    throw std::invalid_argument(
        "The variance of X is outside the range of float64. It needs scaling: scale the features, "
        "for example with StandardScaler.");
  }
  return variance;
}

}  // namespace fairmargin
