#include "linear/rows/row_kernels.hpp"

#include "base/simd/vector.hpp"
#include "linear/rows/margin_loss_kernels.hpp"

namespace fairmargin {
namespace {

using simd::load;
using V = simd::Vector<double>;
constexpr Index kLanes = simd::kLanes<double>;

/// Dense rows go so many at a time. They share the loads and stores of what they are multiplied by
/// or added to, and memory serves several streams faster than one.
constexpr Index kRowsAtOnce = 4;
/// Dense rows are read only at a model's weights, if fewer than one in so many is not zero.
constexpr Index kColumnsPerGatheredWeight = 24;
constexpr Index kMostGatheredWeights = 4096;

/// Rows and their weights. Those that are missing repeat the first, with a weight of zero.
struct RowGroup {
  const double* values[kRowsAtOnce];
  double weights[kRowsAtOnce];
};

/// Calls use(group) on the block's dense rows whose weight_of(i) is not zero.
template <class WeightOf, class Use>
FAIRMARGIN_INLINE void for_each_group(const RowBlock& block, const WeightOf& weight_of,
                                      const Use& use) {
  for (Index i = 0; i < block.count;) {
    RowGroup group;
    Index size = 0;
    for (; i < block.count && size < kRowsAtOnce; ++i) {
      group.values[size] = block.rows[i].values;
      group.weights[size] = weight_of(i);
      size += group.weights[size] != 0.0 ? 1 : 0;
    }
    if (size == 0) return;
    for (; size < kRowsAtOnce; ++size) {
      group.values[size] = group.values[0];
      group.weights[size] = 0.0;
    }
    use(group);
  }
}

/// out[k] += Σ weight · term(entry k), and out[columns] += Σ weight.
template <class Term>
FAIRMARGIN_INLINE void add_group(const RowGroup& group, Index columns, const Term& term,
                                 double* __restrict out) {
  Index k = 0;
  for (; k + kLanes <= columns; k += kLanes) {
    V sum = load(out + k);
    for (Index r = 0; r < kRowsAtOnce; ++r)
      sum += term(group.weights[r], load(group.values[r] + k));
    simd::store(out + k, sum);
  }
  for (Index r = 0; r < kRowsAtOnce; ++r) {
    for (Index j = k; j < columns; ++j) out[j] += term(group.weights[r], group.values[r][j]);
    out[columns] += group.weights[r];
  }
}

void dense_dots(const RowBlock& block, const double* model, double* __restrict out) {
  const Index columns = block.width - 1;
  for (Index i = 0; i < block.count; i += kRowsAtOnce) {
    const double* values[kRowsAtOnce];
    for (Index r = 0; r < kRowsAtOnce; ++r)
      values[r] = block.rows[simd::min(i + r, block.count - 1)].values;
    V sums[kRowsAtOnce] = {};
    Index k = 0;
    for (; k + kLanes <= columns; k += kLanes) {
      for (Index r = 0; r < kRowsAtOnce; ++r) sums[r] += load(values[r] + k) * load(model + k);
    }
#pragma GCC unroll 4
    for (Index r = 0; r < kRowsAtOnce; ++r) {
      double total = simd::sum_lanes(sums[r]);
      for (Index j = k; j < columns; ++j) total += values[r][j] * model[j];
      out[i + r] = total;
    }
  }
}

/// Returns whether the model has so few weights.
bool gathered_dots(const RowBlock& block, const double* model, double* __restrict out) {
  const Index most = simd::min(kMostGatheredWeights, block.width / kColumnsPerGatheredWeight);
  Column columns[kMostGatheredWeights + 1];
  Index size = 0;
  for (Column k = 0; k + 1 < block.width; ++k) {
    columns[size] = k;
    size += model[k] != 0.0 ? 1 : 0;
    if (size > most) return false;
  }
  for (Index i = 0; i < block.count; ++i) {
    double total = 0.0;
    for (Index k = 0; k < size; ++k) total += block.rows[i].values[columns[k]] * model[columns[k]];
    out[i] = total;
  }
  return true;
}

FAIRMARGIN_INLINE double sparse_dot(const Row<double>& row, const double* model) {
  double even = 0.0;
  double odd = 0.0;
  Index k = 0;
  for (; k + 2 <= row.size; k += 2) {
    even += row.values[k] * model[row.columns[k]];
    odd += row.values[k + 1] * model[row.columns[k + 1]];
  }
  if (k < row.size) even += row.values[k] * model[row.columns[k]];
  return even + odd;
}

void margins(const RowBlock& block, const double* model, double* __restrict out) {
  if (!block.dense) {
    for (Index i = 0; i < block.count; ++i) out[i] = sparse_dot(block.rows[i], model);
  } else if (!gathered_dots(block, model, out)) {
    dense_dots(block, model, out);
  }
  for (Index i = 0; i < block.count; ++i)
    out[i] = block.signs[i] * (model[block.width - 1] + out[i]);
  for (Index i = block.count; i % kRowPadding != 0; ++i) out[i] = 0.0;
}

void add_dense_rows(const RowBlock& block, const double* weights, double* sums,
                    Index class_offset) {
  for (Index side = 0; side < (class_offset == 0 ? 1 : 2); ++side) {
    const auto weight_of = [&](Index i) {
      const bool is_on_side = class_offset == 0 || (block.signs[i] > 0) == (side == 1);
      return block.signs[i] * weights[i] * static_cast<double>(is_on_side);
    };
    for_each_group(block, weight_of, [&](const RowGroup& group) {
      add_group(
          group, block.width - 1, [](double weight, auto entry) { return weight * entry; },
          sums + side * class_offset);
    });
  }
}

void add_rows(const RowBlock& block, const double* weights, double* sums, Index class_offset) {
  if (block.dense) return add_dense_rows(block, weights, sums, class_offset);
  for (Index i = 0; i < block.count; ++i) {
    if (weights[i] == 0.0) continue;
    const Row<double> row = block.rows[i];
    const double weight = block.signs[i] * weights[i];
    double* __restrict out = sums + class_offset * static_cast<Index>(block.signs[i] > 0);
    for (Index k = 0; k < row.size; ++k) out[row.columns[k]] += weight * row.values[k];
    out[block.width - 1] += weight;
  }
}

void add_sparse_outer_products(const RowBlock& block, const double* weights,
                               double* __restrict matrix) {
  const Index width = block.width;
  for (Index i = 0; i < block.count; ++i) {
    const double weight = weights[i];
    if (weight == 0.0) continue;
    const auto [columns, values, size] = block.rows[i];
    // Two columns at a time, which halves the loads of the row.
    Index a = 0;
    for (; a + 2 <= size; a += 2) {
      double* first = matrix + columns[a] * width;
      double* second = matrix + columns[a + 1] * width;
      const double first_weight = weight * values[a];
      const double second_weight = weight * values[a + 1];
      first[columns[a]] += first_weight * values[a];
      for (Index b = a + 1; b < size; ++b) {
        first[columns[b]] += first_weight * values[b];
        second[columns[b]] += second_weight * values[b];
      }
      first[width - 1] += first_weight;
      second[width - 1] += second_weight;
    }
    if (a < size) {
      double* last = matrix + columns[a] * width;
      last[columns[a]] += weight * values[a] * values[a];
      last[width - 1] += weight * values[a];
    }
    matrix[width * width - 1] += weight;
  }
}

/// Copies factor · (row, 1) into strips of kStrip features, each holding kRowsInBlock rows.
template <Index kStrip>
FAIRMARGIN_INLINE void pack(const Row<double>& row, double factor, double* __restrict strips) {
  Index start = 0;
  for (; start + kStrip <= row.size; start += kStrip) {
    for (Index k = 0; k < kStrip; ++k)
      strips[start * kRowsInBlock + k] = factor * row.values[start + k];
  }
  double* last = strips + start * kRowsInBlock;
  for (Index k = 0; k < kStrip; ++k) last[k] = 0.0;
  for (Index k = start; k < row.size; ++k) last[k - start] = factor * row.values[k];
  last[row.size - start] = factor;
}

// A symmetric matrix product, in tiles of kTall x kWide entries that stay in registers.
void add_dense_outer_products(const RowBlock& block, const double* weights, double* matrix) {
  constexpr Index kTall = 2 * kLanes;
  constexpr Index kWide = 6;
  const Index width = block.width;
  double* plain = block.scratch;
  double* weighted = block.scratch + scratch_size(width) / 2;
  Index depth = 0;
  for (Index i = 0; i < block.count; ++i) {
    if (weights[i] == 0.0) continue;
    pack<kTall>(block.rows[i], 1.0, plain + depth * kTall);
    pack<kWide>(block.rows[i], weights[i], weighted + depth * kWide);
    ++depth;
  }
  for (Index left = 0; depth > 0 && left < width; left += kWide) {
    for (Index top = left - left % kTall; top < width; top += kTall) {
      V sums[kWide][2] = {};
      const double* tall = plain + top * kRowsInBlock;
      const double* wide = weighted + left * kRowsInBlock;
      for (Index i = 0; i < depth; ++i, tall += kTall, wide += kWide) {
        for (Index j = 0; j < kWide; ++j) {
          sums[j][0] += load(tall) * wide[j];
          sums[j][1] += load(tall + kLanes) * wide[j];
        }
      }
      double tile[kWide][kTall];
#pragma GCC unroll 6
      for (Index j = 0; j < kWide; ++j) {
        simd::store(tile[j], sums[j][0]);
        simd::store(tile[j] + kLanes, sums[j][1]);
      }
      const Index height = simd::min(kTall, width - top);
      for (Index j = 0; j < simd::min(kWide, width - left); ++j) {
        double* out = matrix + (left + j) * width + top;
        if (height == kTall) {
          for (Index k = 0; k < kTall; ++k) out[k] += tile[j][k];
        } else {
          for (Index k = 0; k < height; ++k) out[k] += tile[j][k];
        }
      }
    }
  }
}

void add_outer_products(const RowBlock& block, const double* weights, double* matrix) {
  (block.dense ? add_dense_outer_products : add_sparse_outer_products)(block, weights, matrix);
}

void add_squares(const RowBlock& block, const double* weights, double* __restrict diagonal) {
  if (block.dense) {
    const auto square = [](double weight, auto entry) { return weight * entry * entry; };
    return for_each_group(
        block, [&](Index i) { return weights[i]; },
        [&](const RowGroup& group) { add_group(group, block.width - 1, square, diagonal); });
  }
  for (Index i = 0; i < block.count; ++i) {
    if (weights[i] == 0.0) continue;
    const Row<double> row = block.rows[i];
    const double weight = weights[i];
    for (Index k = 0; k < row.size; ++k)
      diagonal[row.columns[k]] += weight * row.values[k] * row.values[k];
    diagonal[block.width - 1] += weights[i];
  }
}

}  // namespace

template <InstructionSet>
RowKernels RowKernels::compiled_for() {
  return {.margins = fairmargin::margins,
          .add_rows = fairmargin::add_rows,
          .add_outer_products = fairmargin::add_outer_products,
          .add_squares = fairmargin::add_squares};
}

template RowKernels RowKernels::compiled_for<simd::kCompiledSet>();

}  // namespace fairmargin
