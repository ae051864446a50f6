#pragma once

#include <utility>
#include <vector>

#include "data/row.hpp"
#include "fairmargin/matrix.hpp"

namespace fairmargin {

/// A point that is subtracted from every row. Empty means the origin.
struct Shift {
  std::vector<Column> columns;
  std::vector<double> values;

  [[nodiscard]] Row<double> as_row() const {
    return {.columns = columns.data(), .values = values.data(), .size = std::ssize(values)};
  }
};

/// Throws unless the view's sizes and offsets are consistent. Do this before reading it.
void check_layout(const MatrixView& matrix);

/// The mean number of entries that the view stores for a row, at least 1.
Index stored_per_row(const MatrixView& matrix);

/// Throws if `value` is NaN, infinite, or so large that its square could overflow.
void check_entry(double value);

template <class Value>
void check_entries(const Value* values, Index count);

/// Reads rows of any layout as their non-zeros after a shift, and checks indices and values.
/// All user data enters the core through this class or check_entries(). Each thread needs its own,
/// and the alignment keeps neighbours in an array off each other's cache lines.
class alignas(64) RowReader {
 public:
  RowReader(const MatrixView& matrix, const Shift& shift) : matrix_(matrix), shift_(&shift) {}

  /// The result is valid until the next call.
  Row<double> read(Index row);

  /// The same, with a value for every column.
  const double* read_dense(Index row);

 private:
  template <class Value>
  Index read_from(const DenseView<Value>& view, Index row);
  template <class Value, class Position>
  Index read_from(const CsrView<Value, Position>& view, Index row);
  template <class Value>
  const double* dense_from(const DenseView<Value>& view, Index row);
  template <class Value, class Position>
  const double* dense_from(const CsrView<Value, Position>& view, Index row);
  const double* dense_shift(Index columns);
  void reserve(Index entries);

  MatrixView matrix_;
  const Shift* shift_;
  std::vector<double> dense_shift_;
  std::vector<double> dense_values_;
  std::vector<std::pair<Column, double>> entries_;
  std::vector<Column> columns_;
  std::vector<double> values_;
};

}  // namespace fairmargin
