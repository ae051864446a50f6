#include "data/row_reader.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <stdexcept>

namespace fairmargin {
namespace {

using Entries = std::vector<std::pair<Column, double>>;

Entries read(const MatrixView& matrix, Index row, const Shift& shift = {}) {
  check_layout(matrix);
  RowReader reader(matrix, shift);
  const Row<double> stored = reader.read(row);
  Entries entries(stored.size);
  for (Index k = 0; k < stored.size; ++k) entries[k] = {stored.columns[k], stored.values[k]};
  return entries;
}

/// Two rows of four columns. The first is unsorted, repeats a column and stores a zero.
struct Csr {
  std::vector<double> values{5, 1, 2, 0, 7};
  std::vector<std::int32_t> indices{3, 0, 3, 1, 2};
  std::vector<std::int32_t> starts{0, 4, 5};

  [[nodiscard]] MatrixView view() const {
    return CsrView<double, std::int32_t>{
        .values = values, .indices = indices, .starts = starts, .rows = 2, .columns = 4};
  }
};

TEST(RowReader, FollowsNegativeStridesAndDropsZeros) {
  const std::vector<float> values{1, 2, -0.0F, 4, 5, 6};
  const DenseView<float> view{
      .values = &values.back(), .rows = 2, .columns = 3, .row_stride = -1, .column_stride = -2};
  EXPECT_EQ(read(view, 0), (Entries{{0, 6}, {1, 4}, {2, 2}}));
  EXPECT_EQ(read(view, 1), (Entries{{0, 5}, {2, 1}}));
}

TEST(RowReader, SortsAndSumsSparseEntries) {
  EXPECT_EQ(read(Csr().view(), 0), (Entries{{0, 1}, {3, 7}}));
}

TEST(RowReader, ShiftsEntriesThatAreNotStored) {
  const Shift shift{.columns = {0, 2}, .values = {1, 3}};
  EXPECT_EQ(read(Csr().view(), 0, shift), (Entries{{2, -3}, {3, 7}}));
}

TEST(RowReader, RefusesMalformedOffsets) {
  const std::vector<std::vector<std::int32_t>> malformed{
      {}, {0, 4}, {0, 4, 6}, {0, 5, 4}, {-1, 4, 5}};
  for (const auto& starts : malformed) {
    EXPECT_THROW(read(Csr{.starts = starts}.view(), 0), std::invalid_argument);
  }
}

TEST(RowReader, RefusesIndicesOutOfRange) {
  for (const std::int32_t index : {-1, 4}) {
    EXPECT_THROW(read(Csr{.indices = {3, 0, 3, 1, index}}.view(), 1), std::invalid_argument);
  }
}

TEST(RowReader, RefusesValuesThatAreNotFiniteOrWouldOverflow) {
  for (const double value : {std::nan(""), -HUGE_VAL, 1e160}) {
    EXPECT_THROW(read(Csr{.values = {5, 1, 2, 0, value}}.view(), 1), std::invalid_argument);
  }
}

}  // namespace
}  // namespace fairmargin
