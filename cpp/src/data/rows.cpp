#include "data/rows.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/algebra.hpp"

namespace fairmargin {
namespace {

constexpr Index kSampleRows = 63;
constexpr Index kBlockEntries = 1 << 15;
// Dense products reuse registers, which makes an entry about twice as cheap as a sparse one.
constexpr double kDenseShare = 0.5;

// Of centred rows: their entries; the share of a column's mean square that its mean makes, at most
// and on average; and the share of entries that equal the last sampled row's.
constexpr Index kFewestCentredEntries = Index{1} << 18U;
constexpr double kLargestOffset = 1.0 / 3.0;
constexpr double kLargestMeanOffset = 0.05;
constexpr double kMostTies = 0.25;

std::vector<Index> sample_of(std::span<const Index> which) {
  const Index count = std::min<Index>(std::ssize(which), kSampleRows);
  std::vector<Index> sample(count);
  for (Index k = 0; k < count; ++k) sample[k] = which[k * std::ssize(which) / count];
  return sample;
}

Index rows_per_block(Index typical_size) {
  return std::clamp<Index>(kBlockEntries / (typical_size + 1), 1, 2048);
}

}  // namespace

std::vector<Index> index_range(Index count, Index first) {
  std::vector<Index> indices(count);
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

std::vector<Index> evenly_spaced(Index wanted, Index size) {
  const Index count = std::min(wanted, size);
  std::vector<Index> sample(count);
  for (Index k = 0; k < count; ++k) sample[k] = (2 * k + 1) * size / (2 * count);
  return sample;
}

void append_combination(OwnedRows& rows, double a, const Row<double>& x, double b,
                        const Row<double>& z) {
  for (Index i = 0, j = 0; i < x.size || j < z.size;) {
    const bool in_x = i < x.size && (j == z.size || x.columns[i] <= z.columns[j]);
    const bool in_z = j < z.size && (i == x.size || z.columns[j] <= x.columns[i]);
    rows.indices.push_back(in_x ? x.columns[i] : z.columns[j]);
    rows.values.push_back((in_x ? a * x.values[i++] : 0.0) + (in_z ? b * z.values[j++] : 0.0));
  }
  rows.starts.push_back(std::ssize(rows.values));
}

std::uint64_t hash_of(const Row<double>& row, double tag) {
  constexpr std::uint64_t kOdd = 0x9E3779B97F4A7C15;
  std::uint64_t hash = std::rotl(std::bit_cast<std::uint64_t>(tag), 13) * kOdd;
  for (Index k = 0; k < row.size; ++k) {
    // Adding zero makes -0 into 0.
    auto word = std::bit_cast<std::uint64_t>(row.values[k] + 0.0) + kOdd * (row.columns[k] + 1U);
    word = (word ^ (word >> 32U)) * kOdd;
    hash += word ^ (word >> 29U);
  }
  return hash * kOdd;
}

Shift median_shift(const MatrixView& matrix, std::span<const Index> which) {
  const std::vector<Index> sample = sample_of(which);
  const Shift none;
  RowReader reader(matrix, none);
  std::vector<std::uint8_t> non_zeros(column_count(matrix));
  for (const Index row : sample) {
    const Row<double> entries = reader.read(row);
    for (Index k = 0; k < entries.size; ++k) ++non_zeros[entries.columns[k]];
  }
  // A column that is mostly zeros has median zero, so only the others are collected.
  const Index count = std::ssize(sample);
  Shift shift;
  for (Column column = 0; column < std::ssize(non_zeros); ++column) {
    if (Index{2} * non_zeros[column] > count) shift.columns.push_back(column);
  }
  std::vector<double> table(shift.columns.size() * count);  // candidates x sample
  for (Index position = 0; position < count; ++position) {
    const Row<double> entries = reader.read(sample[position]);
    Index candidate = 0;
    for (Index k = 0; k < entries.size; ++k) {
      if (Index{2} * non_zeros[entries.columns[k]] <= count) continue;
      while (shift.columns[candidate] != entries.columns[k]) ++candidate;
      table[candidate * count + position] = entries.values[k];
    }
  }
  for (auto values = table.begin(); values != table.end(); values += count) {
    std::nth_element(values, values + count / 2, values + count);
    shift.values.push_back(values[count / 2]);
  }
  return shift;
}

bool are_centred(const MatrixView& matrix, std::span<const Index> which) {
  const Index columns = column_count(matrix);
  const Shift none;
  RowReader reader(matrix, none);
  if (std::ssize(which) * columns < kFewestCentredEntries ||
      2 * reader.read(which.front()).size < columns) {
    return false;
  }
  const std::vector<Index> sample = sample_of(which);
  Vector sums = Vector::Zero(columns);
  Vector squares = sums;
  Vector last = sums;
  Index ties = 0;
  for (const Index row : sample) {
    const Eigen::Map<const Vector> values(reader.read_dense(row), columns);
    ties += (values.array() == last.array()).count();
    sums += values;
    squares += values.cwiseAbs2();
    last = values;
  }
  const auto count = static_cast<double>(sample.size());
  const Vector offsets = sums.array().square() / (count * squares.array()).max(1e-300);
  return offsets.maxCoeff() <= kLargestOffset && offsets.mean() <= kLargestMeanOffset &&
         static_cast<double>(ties) <= kMostTies * count * static_cast<double>(columns);
}

template <class Real>
template <class RowAt>
Rows<Real>::Rows(Index count, Index columns, Index typical_size, const RowAt& row_at, Team& team)
    : columns_(columns), rows_(count) {
  const Index chunk = rows_per_block(typical_size);
  blocks_.resize(Team::chunk_count(count, chunk));
  team.for_chunks(count, chunk, [&](Index begin, Index end, int worker) {
    auto block = std::make_unique<Block>();
    auto& [block_columns, values] = *block;
    values.reserve((end - begin) * (typical_size + 1));
    block_columns.reserve(values.capacity());
    for (Index position = begin; position < end; ++position) {
      const Row<double> row = row_at(position, worker);
      rows_[position].size = row.size;
      block_columns.insert(block_columns.end(), row.columns, row.columns + row.size);
      values.insert(values.end(), row.values, row.values + row.size);
    }
    for (Index position = begin, offset = 0; position < end; offset += rows_[position++].size) {
      rows_[position].columns = block_columns.data() + offset;
      rows_[position].values = values.data() + offset;
    }
    blocks_[begin / chunk] = std::move(block);
  });
}

template <class Real>
Rows<Real> Rows<Real>::filled(Index count, Index columns, Team& team,
                              const std::function<void(Index, int, Real*)>& fill) {
  Rows made;
  made.columns_ = columns;
  made.all_columns_.resize(columns);
  std::iota(made.all_columns_.begin(), made.all_columns_.end(), 0);
  made.rows_.resize(count);
  Real* values = made.dense_values_.reserve(count * columns);
  // Long runs keep two threads from faulting in the same huge page.
  const Index chunk = std::max(rows_per_block(columns), count / (Index{4} * team.size()) + 1);
  team.for_chunks(count, chunk, [&](Index begin, Index end, int worker) {
    for (Index position = begin; position < end; ++position) {
      if (position % 1024 == 0) team.poll(worker);
      fill(position, worker, values + position * columns);
      made.rows_[position] = {.columns = made.all_columns_.data(),
                              .values = values + position * columns,
                              .size = columns};
    }
  });
  return made;
}

template <class Real>
Rows<Real> Rows<Real>::narrowed(const Rows<double>& source, std::span<const Index> columns,
                                Team& team) {
  const Index width = std::ssize(columns);
  if (source.dense() && width > 0) {
    return filled(source.size(), width, team, [&](Index row, int /*worker*/, Real* out) {
      for (Index k = 0; k < width; ++k) out[k] = static_cast<Real>(source[row].values[columns[k]]);
    });
  }
  std::vector<Column> places(source.columns(), -1);
  for (Index k = 0; k < width; ++k) places[columns[k]] = static_cast<Column>(k);
  std::vector<std::vector<Column>> kept(team.size(), std::vector<Column>(width + 1));
  std::vector<std::vector<double>> values(team.size(), std::vector<double>(width + 1));
  const auto row_at = [&](Index position, int worker) {
    const Row<double>& row = source[position];
    Column* own_columns = kept[worker].data();
    double* own_values = values[worker].data();
    Index size = 0;
    for (Index k = 0; k < row.size; ++k) {
      own_values[size] = row.values[k];
      own_columns[size] = places[row.columns[k]];
      size += own_columns[size] >= 0 ? 1 : 0;
    }
    return Row<double>{.columns = own_columns, .values = own_values, .size = size};
  };
  return {source.size(), width, std::min(width, source.mean_size()), row_at, team};
}

template <class Real>
Rows<Real> Rows<Real>::read(const MatrixView& matrix, std::span<const Index> which,
                            const Shift& shift, Team& team, std::optional<bool> as_dense) {
  std::vector<RowReader> readers(team.size(), RowReader(matrix, shift));
  const std::vector<Index> sample = sample_of(which);
  Index sampled = 0;
  for (const Index row : sample) sampled += readers.front().read(row).size;
  const Index columns = column_count(matrix);
  const bool dense =
      as_dense.value_or(static_cast<double>(sampled) >
                        kDenseShare * static_cast<double>(columns * std::ssize(sample)));
  if (dense) {
    return filled(std::ssize(which), columns, team, [&](Index position, int worker, Real* out) {
      std::copy_n(readers[worker].read_dense(which[position]), columns, out);
    });
  }
  const auto row_at = [&](Index position, int worker) {
    return readers[worker].read(which[position]);
  };
  return {std::ssize(which), columns, sampled / std::max<Index>(1, std::ssize(sample)), row_at,
          team};
}

template <class Real>
Rows<Real> Rows<Real>::in_place(const MatrixView& matrix, std::span<const Index> which,
                                Team& team) {
  const auto* view = std::get_if<DenseView<Real>>(&matrix);
  if (!view || view->column_stride != 1) return read(matrix, which, {}, team, true);
  Rows made = filled(0, view->columns, team, {});
  made.rows_.resize(which.size());
  const auto check_and_point = [&](Index begin, Index end, int /*worker*/) {
    for (Index position = begin; position < end; ++position) {
      const Real* values = view->values + which[position] * view->row_stride;
      check_entries(values, view->columns);
      made.rows_[position] = {
          .columns = made.all_columns_.data(), .values = values, .size = view->columns};
    }
  };
  team.for_chunks(std::ssize(which), rows_per_block(view->columns), check_and_point);
  return made;
}

template <class Real>
Rows<Real> Rows<Real>::gather(const Rows<double>& source, std::span<const Index> which,
                              Team& team) {
  if (source.dense()) {
    return filled(std::ssize(which), source.columns(), team,
                  [&](Index position, int /*worker*/, Real* out) {
                    std::copy_n(source[which[position]].values, source.columns(), out);
                  });
  }
  const auto row_at = [&](Index position, int /*worker*/) { return source[which[position]]; };
  return {std::ssize(which), source.columns(), source.mean_size(), row_at, team};
}

template <class Real>
void Rows<Real>::keep(std::span<const Index> which) {
  std::vector<Row<Real>> kept;
  kept.reserve(which.size());
  for (const Index row : which) kept.push_back(rows_[row]);
  rows_ = std::move(kept);
}

template <class Real>
Index Rows<Real>::mean_size() const {
  Index total = 0;
  for (const Row<Real>& row : rows_) total += row.size;
  return total / std::max<Index>(1, size()) + 1;
}

template class Rows<float>;
template class Rows<double>;

}  // namespace fairmargin
