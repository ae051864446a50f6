#include "data/row_reader.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "base/algebra.hpp"

namespace fairmargin {
namespace {

constexpr double kLargestEntry = 1e140;

template <class Value>
void check_offsets(const DenseView<Value>& /*view*/) {}

template <class Value, class Position>
void check_offsets(const CsrView<Value, Position>& view) {
  const bool consistent =
      std::ssize(view.starts) == view.rows + 1 && view.starts.front() >= 0 &&
      std::ranges::is_sorted(view.starts) &&
      view.starts.back() <= std::min(std::ssize(view.values), std::ssize(view.indices));
  if (!consistent) {
    throw std::invalid_argument(
        "The sparse matrix is malformed: its indptr does not fit its data.");
  }
}

template <class Value>
Index stored_entries(const DenseView<Value>& view) {
  return view.rows * view.columns;
}

template <class Value, class Position>
Index stored_entries(const CsrView<Value, Position>& view) {
  return view.starts.back() - view.starts.front();
}

}  // namespace

void check_layout(const MatrixView& matrix) {
  if (row_count(matrix) < 0 || column_count(matrix) < 1 ||
      column_count(matrix) > std::numeric_limits<Column>::max()) {
    throw std::invalid_argument("X must have between 1 and 2^31 - 1 columns.");
  }
  std::visit([](const auto& view) { check_offsets(view); }, matrix);
}

Index stored_per_row(const MatrixView& matrix) {
  const Index stored = std::visit([](const auto& view) { return stored_entries(view); }, matrix);
  return std::max<Index>(1, stored / std::max<Index>(1, row_count(matrix)));
}

void check_entry(double value) {
  if (std::abs(value) <= kLargestEntry) return;
  if (std::isnan(value)) throw std::invalid_argument("Input X contains NaN.");
  if (std::isinf(value)) throw std::invalid_argument("Input X contains infinity.");
  throw std::invalid_argument(
      "Input X has values beyond 1e140, whose products overflow. It needs scaling: scale the "
      "features, for example with StandardScaler.");
}

template <class Value>
void check_entries(const Value* values, Index count) {
  // A sum can be vectorised, and NaN survives it.
  const double total = Eigen::Map<const Eigen::VectorX<Value>>(values, count).cwiseAbs().sum();
  if (!(total <= kLargestEntry)) std::for_each_n(values, count, check_entry);
}

template void check_entries(const float*, Index);
template void check_entries(const double*, Index);

Row<double> RowReader::read(Index row) {
  const Index size = std::visit([&](const auto& view) { return read_from(view, row); }, matrix_);
  std::for_each_n(values_.begin(), size, check_entry);
  return {.columns = columns_.data(), .values = values_.data(), .size = size};
}

const double* RowReader::read_dense(Index row) {
  return std::visit([&](const auto& view) { return dense_from(view, row); }, matrix_);
}

template <class Value>
const double* RowReader::dense_from(const DenseView<Value>& view, Index row) {
  const double* shift = dense_shift(view.columns);
  const Value* entry = view.values + row * view.row_stride;
  double* values = values_.data();
  // Adding zero makes -0 into 0, so that equal rows have equal bits.
  for (Index column = 0; column < view.columns; ++column) {
    values[column] = entry[column * view.column_stride] - shift[column] + 0.0;
  }
  check_entries(values, view.columns);
  return values;
}

template <class Value, class Position>
const double* RowReader::dense_from(const CsrView<Value, Position>& view, Index row) {
  dense_values_.assign(view.columns, 0.0);
  const Row<double> entries = read(row);
  for (Index k = 0; k < entries.size; ++k) dense_values_[entries.columns[k]] = entries.values[k];
  return dense_values_.data();
}

const double* RowReader::dense_shift(Index columns) {
  if (dense_shift_.empty()) {
    reserve(columns);
    dense_shift_.assign(columns, 0.0);
    for (std::size_t k = 0; k < shift_->columns.size(); ++k) {
      dense_shift_[shift_->columns[k]] = shift_->values[k];
    }
  }
  return dense_shift_.data();
}

void RowReader::reserve(Index entries) {
  if (std::ssize(values_) >= entries) return;
  columns_.resize(entries);
  values_.resize(entries);
}

template <class Value>
Index RowReader::read_from(const DenseView<Value>& view, Index row) {
  const Value* entry = view.values + row * view.row_stride;
  const Index stride = view.column_stride;
  const auto width = static_cast<Column>(view.columns);
  const double* shift = dense_shift(view.columns);
  Column* columns = columns_.data();
  double* values = values_.data();
  // Every entry is written and the cursor moves past those that count: a branch on zero would
  // be mispredicted all through one-hot data.
  Index size = 0;
  for (Column column = 0; column < width; ++column) {
    const double value = entry[column * stride] - shift[column];
    columns[size] = column;
    values[size] = value;
    size += static_cast<Index>((std::bit_cast<std::uint64_t>(value) << 1U) != 0);
  }
  return size;
}

template <class Value, class Position>
Index RowReader::read_from(const CsrView<Value, Position>& view, Index row) {
  entries_.clear();
  for (Index k = view.starts[row]; k < view.starts[row + 1]; ++k) {
    if (view.indices[k] < 0 || view.indices[k] >= view.columns) {
      throw std::invalid_argument("The sparse matrix is malformed: an index is out of range.");
    }
    entries_.emplace_back(static_cast<Column>(view.indices[k]), view.values[k]);
  }
  const auto by_column = &std::pair<Column, double>::first;
  if (!std::ranges::is_sorted(entries_, {}, by_column)) std::ranges::sort(entries_, {}, by_column);

  const Row<double> shift = shift_->as_row();
  reserve(std::ssize(entries_) + shift.size);
  constexpr Column kEnd = std::numeric_limits<Column>::max();
  Index size = 0;
  Index shifted = 0;
  for (auto entry = entries_.begin(); entry != entries_.end() || shifted < shift.size;) {
    const Column next_shifted = shifted < shift.size ? shift.columns[shifted] : kEnd;
    const Column column = std::min(entry != entries_.end() ? entry->first : kEnd, next_shifted);
    double value = 0.0;
    for (; entry != entries_.end() && entry->first == column; ++entry) value += entry->second;
    if (column == next_shifted) value -= shift.values[shifted++];
    columns_[size] = column;
    values_[size] = value;
    size += static_cast<Index>(value != 0.0);
  }
  return size;
}

}  // namespace fairmargin
