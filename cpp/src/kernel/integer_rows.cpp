#include "kernel/integer_rows.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/algebra.hpp"
#include "kernel/tile_kernels.hpp"

namespace fairmargin {
namespace {

constexpr double kLargestInteger = 32767.0;
/// Of the entries of one sum. Its square is below 2³¹, with room for rounding.
constexpr double kLargestNorm = 46300.0;
constexpr Index kUnitSampleRows = 64;

/// The finest with which no entry overflows, and no sum of products with any other row.
float unit_of(const Row<double>& row) {
  const Eigen::Map<const Vector> values(row.values, row.size);
  double unit = std::max(1e-30, values.cwiseAbs().maxCoeff() / kLargestInteger);
  for (Index first = 0; first < row.size; first += 2 * kWordsInSum) {
    const Index length = std::min(2 * kWordsInSum, row.size - first);
    unit = std::max(unit, values.segment(first, length).norm() / kLargestNorm);
  }
  return static_cast<float>(unit);
}

}  // namespace

IntegerRows::IntegerRows(const Rows<double>& rows, Team& team)
    : words_((rows.columns() + 1) / 2 + 1), squared_norms_(rows.size()) {
  values_.reserve(rows.size() * words_);
  team.for_chunks(rows.size(), 256, [&](Index begin, Index end, int /*worker*/) {
    std::vector<std::int16_t> entries(2 * (words_ - 1));
    for (Index i = begin; i < end; ++i) {
      const float unit = unit_of(rows[i]);
      const double per_unit = 1.0 / unit;
      std::int64_t squares = 0;
      for (Index k = 0; k < rows.columns(); ++k) {
        const double value = rows[i].values[k] * per_unit;
        entries[k] = static_cast<std::int16_t>(value + std::copysign(0.5, value));
        squares += std::int64_t{entries[k]} * entries[k];
      }
      float* words = values_.data() + i * words_;
      std::memcpy(words, entries.data(), entries.size() * sizeof(std::int16_t));
      words[words_ - 1] = unit;
      squared_norms_[i] = static_cast<double>(squares) * unit * unit;
    }
  });
}

double IntegerRows::typical_unit(const Rows<double>& rows) {
  const std::vector<Index> sample = evenly_spaced(kUnitSampleRows, rows.size());
  double squares = 0.0;
  for (const Index row : sample) squares += std::pow(unit_of(rows[row]), 2);
  return std::sqrt(squares / static_cast<double>(sample.size()));
}

}  // namespace fairmargin
