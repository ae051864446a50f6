#pragma once

#include <array>
#include <functional>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "base/simd/aligned.hpp"
#include "base/team.hpp"
#include "data/row_reader.hpp"

namespace fairmargin {

/// The core's own copy or view of a matrix: dense or sparse by its content, whatever layout it came
/// in.
template <class Real>
class Rows {
 public:
  Rows() = default;

  /// Reads the listed rows of `matrix`, less `shift`. `as_dense` overrides the choice of storage.
  static Rows read(const MatrixView& matrix, std::span<const Index> which, const Shift& shift,
                   Team& team, std::optional<bool> as_dense = {});

  /// The listed rows, dense and unshifted. They are copied only if the matrix does not store them
  /// so, and otherwise it must outlive them.
  static Rows in_place(const MatrixView& matrix, std::span<const Index> which, Team& team);

  /// Copies the listed rows of `source`, so that they follow each other in memory.
  static Rows gather(const Rows<double>& source, std::span<const Index> which, Team& team);

  /// Copies the listed columns of `source`, which rise.
  static Rows narrowed(const Rows<double>& source, std::span<const Index> columns, Team& team);

  /// Dense rows, whose entries fill(position, worker, out) writes.
  static Rows filled(Index count, Index columns, Team& team,
                     const std::function<void(Index, int, Real*)>& fill);

  /// Keeps only the listed rows, in that order, without moving their entries.
  void keep(std::span<const Index> which);

  [[nodiscard]] Index size() const { return std::ssize(rows_); }
  [[nodiscard]] Index columns() const { return columns_; }
  [[nodiscard]] bool dense() const { return !all_columns_.empty(); }
  /// Of stored entries, rounded up, and at least 1.
  [[nodiscard]] Index mean_size() const;
  [[nodiscard]] const Row<Real>* data() const { return rows_.data(); }
  const Row<Real>& operator[](Index row) const { return rows_[row]; }

  int integer_bits = 0;  ///< unless zero, the entries are the words of kernel/integer_rows.hpp

 private:
  struct Block {
    std::vector<Column> columns;
    std::vector<Real> values;
  };

  /// Sparse rows: row_at(position, worker) for each position, in blocks that threads fill
  /// separately.
  template <class RowAt>
  Rows(Index count, Index columns, Index typical_size, const RowAt& row_at, Team& team);

  Index columns_ = 0;
  std::vector<Column> all_columns_;  ///< what the rows of dense storage share
  simd::AlignedBuffer<Real> dense_values_;
  std::vector<std::unique_ptr<Block>> blocks_;
  std::vector<Row<Real>> rows_;
};

/// Each column's median over a sample of the listed rows.
///
/// Subtracting it changes neither distances nor, given a free intercept, linear models. It removes
/// offsets that would cancel in products, and it turns a column's majority value into zero, so
/// one-hot and standardised sparse columns end up with as few non-zeros as they can have.
Shift median_shift(const MatrixView& matrix, std::span<const Index> which);

/// Whether the listed rows are so large that a copy would count, and a shift would gain nothing:
/// their values vary freely around zero, as those of standardised measurements do.
bool are_centred(const MatrixView& matrix, std::span<const Index> which);

/// first, first + 1, ..., first + count - 1.
std::vector<Index> index_range(Index count, Index first = 0);

/// Up to `wanted` positions below `size`, evenly spaced.
std::vector<Index> evenly_spaced(Index wanted, Index size);

/// Adds the row a x + b z to `rows`, whose first start must be there.
void append_combination(OwnedRows& rows, double a, const Row<double>& x, double b,
                        const Row<double>& z);

/// Equal for rows with the same entries and tag.
std::uint64_t hash_of(const Row<double>& row, double tag);

template <class Real>
double squared_norm(const Row<Real>& row) {
  // In several parts, so that a long row's additions need not wait for each other.
  constexpr Index kParts = 8;
  std::array<double, kParts> parts{};
  const auto square = [&](Index k) { return static_cast<double>(row.values[k]) * row.values[k]; };
  Index k = 0;
  for (; k + kParts <= row.size; k += kParts) {
    for (Index part = 0; part < kParts; ++part) parts[part] += square(k + part);
  }
  for (; k < row.size; ++k) parts[0] += square(k);
  return std::accumulate(parts.begin(), parts.end(), 0.0);
}

inline double dot(const Row<double>& row, const double* dense) {
  double total = 0.0;
  for (Index k = 0; k < row.size; ++k) total += row.values[k] * dense[row.columns[k]];
  return total;
}

inline void add_scaled(const Row<double>& row, double factor, double* dense) {
  for (Index k = 0; k < row.size; ++k) dense[row.columns[k]] += factor * row.values[k];
}

}  // namespace fairmargin
