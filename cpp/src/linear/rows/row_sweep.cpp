#include "linear/rows/row_sweep.hpp"

#include <bit>
#include <stdexcept>

#include "base/simd/dispatch.hpp"

namespace fairmargin {
namespace {

constexpr Index kMostMeanEntries = 200'000'000;

// Work counts a sparse multiply-add as one. Only half of a row's pairs of entries are multiplied,
// and dense ones by whole vectors.
constexpr double kWorkPerRow = 10.0;
constexpr double kSparsePairsPerUnit = 2.0;
constexpr double kDensePairsPerUnit = 8.0;

/// Whether NarrowRowKernels are the faster, though they multiply the zeros too.
bool is_narrow(Index width, double mean_entries) {
  constexpr double kAlwaysNarrow = 12.0;
  constexpr double kColumnsPerEntry = 2.0;
  constexpr double kWidestNarrow = 32.0;
  return static_cast<double>(width) <=
         std::min(kWidestNarrow, kAlwaysNarrow + kColumnsPerEntry * mean_entries);
}

Vector padded(const std::vector<double>& values) {
  Vector copy = Vector::Zero(Team::chunk_count(std::ssize(values), kRowPadding) * kRowPadding);
  copy.head(std::ssize(values)) = as_vector(values);
  return copy;
}

}  // namespace

RowSweep::RowSweep(const TrainingSet& data, Team& team)
    : data_(&data),
      team_(&team),
      kernels_(simd::select<RowKernels>(team.instruction_set())),
      losses_(simd::select<MarginLossKernels>(team.instruction_set())),
      costs_(padded(data.costs)),
      strengths_(padded(data.strengths)),
      scratch_(team.size()) {
  if (width() * data.bands.means() > kMostMeanEntries) {
    throw std::invalid_argument(
        "There are too many groups for this many columns: a linear model stores each group's mean "
        "row, and their entries may number 200 million. Merge groups, or drop columns.");
  }
  for (Index i = 0; i < data.size(); ++i) {
    const auto size = static_cast<double>((*data.rows)[i].size + 1);
    entries_ += size;
    entry_pairs_ += size * size / (data.rows->dense() ? kDensePairsPerUnit : kSparsePairsPerUnit);
  }
  const double mean_entries = entries_ / static_cast<double>(std::max<Index>(1, data.size()));
  if (is_narrow(width(), mean_entries)) transpose_rows();
}

void RowSweep::transpose_rows() {
  const auto narrow = simd::select<NarrowRowKernels>(team_->instruction_set());
  kernels_.margins = narrow.margins;
  kernels_.add_rows = narrow.add_rows;
  kernels_.add_outer_products = narrow.add_outer_products;
  const auto padded_rows = [](Index rows) {
    return Team::chunk_count(rows, kRowsInBlock) * kRowsInBlock;
  };
  double* values = transposed_.reserve(padded_rows(data_->size()) * width());
  team_->for_chunks(data_->size(), 16 * kRowsInBlock, [&](Index begin, Index end, int /*worker*/) {
    std::fill(values + begin * width(), values + padded_rows(end) * width(), 0.0);
    for (Index i = begin; i < end; ++i) {
      double* out = values + (i - i % kRowsInBlock) * width() + i % kRowsInBlock;
      const Row<double>& row = (*data_->rows)[i];
      for (Index k = 0; k < row.size; ++k)
        out[row.columns[k] * kRowsInBlock] = data_->signs[i] * row.values[k];
      out[(width() - 1) * kRowsInBlock] = data_->signs[i];
    }
  });
}

double RowSweep::work(Curvature curvature) const {
  const double row_overhead = kWorkPerRow * static_cast<double>(data_->size());
  return row_overhead + entries_ + (curvature == Curvature::kFull ? entry_pairs_ : 0.0);
}

void RowSweep::add_curvature(const RowBlock& block, const double* weights, Curvature curvature,
                             Sums& sums) {
  if (curvature == Curvature::kFull)
    kernels_.add_outer_products(block, weights, sums.curvature.data());
  if (curvature != Curvature::kDiagonal) return;
  kernels_.add_squares(block, weights, sums.curvature.data());
  curvatures_.segment(block.first, block.count) = head(weights, block);
}

void RowSweep::loss_terms(MarginLoss loss, const RowBlock& block, const double* margins,
                          const LossTerms& out) const {
  const double* strengths = strengths_.size() > 0 ? &strengths_[block.first] : nullptr;
  losses_.evaluate(loss, margins, &costs_[block.first], strengths, block.count, out);
}

std::vector<double> RowSweep::scores(const Vector& model) {
  std::vector<double> values(data_->size());
  run(0, Curvature::kNone, [&](const RowBlock& block, Sums& /*sums*/) {
    BlockValues margins;
    kernels_.margins(block, model.data(), margins.data());
    for (Index i = 0; i < block.count; ++i) values[block.first + i] = block.signs[i] * margins[i];
  });
  return values;
}

/// How many partial sums of `size` values to make. It depends on the problem alone, so the result
/// does not depend on the threads. More parts feed more threads, but each must be added up.
Index RowSweep::part_count(double work, Index size) {
  constexpr double kMostParts = 64.0;
  constexpr double kLeastWorkPerPart = 3e4;
  constexpr double kMostValuesHeld = 1.6e7;
  // A part should do this much work for each value that it leaves to add up. The first few parts
  // may do less.
  constexpr double kWorkPerValue = 32.0;
  constexpr double kFewParts = 4.0;
  constexpr double kWorkPerValueIfFew = 2.0;
  const auto values = static_cast<double>(size + 1);
  const double affordable = work / values;
  const double parts = std::min(
      {std::max(affordable / kWorkPerValue, std::min(kFewParts, affordable / kWorkPerValueIfFew)),
       work / kLeastWorkPerPart, std::max(2.0, kMostValuesHeld / values), kMostParts});
  return static_cast<Index>(std::bit_floor(static_cast<unsigned>(std::max(1.0, parts))));
}

}  // namespace fairmargin
