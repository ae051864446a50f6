#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "base/simd/aligned.hpp"
#include "data/rows.hpp"

namespace fairmargin {

/// Two entries that often come together. Either may be of an earlier pair's column.
template <class Real>
struct EntryPair {
  std::array<Column, 2> columns;
  std::array<Real, 2> values;
};

/// Sparse rows in which each common pair of entries is a single 1 in a further column, as in
/// byte-pair coding. A partner holds the pair's part of the product there, so one-hot rows need
/// about half the multiply-adds. A row's columns are in no order.
template <class Real>
class CodedRows {
 public:
  /// Nothing, where coding would not pay.
  static std::optional<CodedRows> of(const Rows<Real>& rows, Team& team);

  /// Their columns follow the rows' own.
  [[nodiscard]] std::span<const EntryPair<Real>> pairs() const { return pairs_; }
  const Row<Real>& operator[](Index row) const { return rows_[row]; }

 private:
  std::vector<EntryPair<Real>> pairs_;
  simd::AlignedBuffer<Column> columns_;
  simd::AlignedBuffer<Real> values_;
  std::vector<Row<Real>> rows_;
};

}  // namespace fairmargin
