#pragma once

#include <vector>

#include "data/rows.hpp"
#include "runtime.cuh"

namespace fairmargin::cuda {

/// A copy of Rows on the device, in the same form: dense rows share one list of all columns.
template <class Real>
class DeviceRows {
 public:
  DeviceRows(const Rows<Real>& rows, const Stream& stream) { assign(rows, stream); }

  void assign(const Rows<Real>& rows, const Stream& stream) {
    columns_ = rows.columns();
    dense_ = rows.dense();
    host_rows_.resize(rows.size());
    Index entries = 0;
    for (Index i = 0; i < rows.size(); ++i) entries += rows[i].size;
    values_.reserve(entries);
    entry_columns_.reserve(dense_ ? columns_ : entries);
    if (dense_ && rows.size() > 0) stream.upload(rows[0].columns, columns_, entry_columns_.data());

    // The host's rows are scattered over blocks. They go through a buffer of a few megabytes.
    constexpr Index kStagedEntries = Index{1} << 19;
    std::vector<Real> values;
    std::vector<Column> columns;
    Index sent = 0;
    for (Index i = 0; i < rows.size(); ++i) {
      const Row<Real>& row = rows[i];
      const Index start = sent + std::ssize(values);
      host_rows_[i] = {.columns = entry_columns_.data() + (dense_ ? 0 : start),
                       .values = values_.data() + start,
                       .size = row.size};
      values.insert(values.end(), row.values, row.values + row.size);
      if (!dense_) columns.insert(columns.end(), row.columns, row.columns + row.size);
      if (std::ssize(values) < kStagedEntries && i + 1 < rows.size()) continue;
      stream.upload(values.data(), std::ssize(values), values_.data() + sent);
      if (!dense_) stream.upload(columns.data(), std::ssize(columns), entry_columns_.data() + sent);
      sent += std::ssize(values);
      values.clear();
      columns.clear();
    }
    rows_.assign(host_rows_, stream);
  }

  [[nodiscard]] const Row<Real>* data() const { return rows_.data(); }
  [[nodiscard]] Index columns() const { return columns_; }
  [[nodiscard]] bool dense() const { return dense_; }
  [[nodiscard]] Index entries_in(Index row) const { return host_rows_[row].size; }

 private:
  Index columns_ = 0;
  bool dense_ = false;
  std::vector<Row<Real>> host_rows_;  ///< pointing into the device
  Buffer<Real> values_;
  Buffer<Column> entry_columns_;
  Buffer<Row<Real>> rows_;
};

}  // namespace fairmargin::cuda
