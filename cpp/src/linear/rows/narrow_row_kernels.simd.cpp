// RowKernels for rows with few features. Loops along such rows are too short to pay, so these run
// down the block's transposed copy, a vector of rows at a time.
#include "base/simd/vector.hpp"
#include "linear/rows/margin_loss_kernels.hpp"
#include "linear/rows/row_kernels.hpp"

namespace fairmargin {
namespace {

using simd::load;
using V = simd::Vector<double>;
constexpr Index kLanes = simd::kLanes<double>;

/// out[w · stride + k] += (w-th run of kRowsInBlock weights) · feature k, for k from `first` on.
/// Several sums at a time share their loads and hide each other's latency.
template <Index kRuns>
FAIRMARGIN_INLINE void add_products(const RowBlock& block, const double* weights, Index first,
                                    double* out, Index stride) {
  constexpr Index kGroup = 4;
  for (Index k = first; k < block.width; k += kGroup) {
    const double* features[kGroup];
    for (Index j = 0; j < kGroup; ++j) {
      features[j] = block.transposed + simd::min(k + j, block.width - 1) * kRowsInBlock;
    }
    V sums[kGroup][kRuns] = {};
    for (Index i = 0; i < block.count; i += kLanes) {
      for (Index j = 0; j < kGroup; ++j) {
        const V feature = load(features[j] + i);
        for (Index w = 0; w < kRuns; ++w)
          sums[j][w] += load(weights + w * kRowsInBlock + i) * feature;
      }
    }
#pragma GCC unroll 4
    for (Index j = 0; j < kGroup; ++j) {
#pragma GCC unroll 2
      for (Index w = 0; w < kRuns; ++w) {
        if (k + j < block.width) out[w * stride + k + j] += simd::sum_lanes(sums[j][w]);
      }
    }
  }
}

void margins(const RowBlock& block, const double* model, double* out) {
  constexpr Index kVectors = 8;
  for (Index i = 0; i < block.count; i += kVectors * kLanes) {
    V sums[kVectors] = {};
    for (Index k = 0; k < block.width; ++k) {
      for (Index v = 0; v < kVectors; ++v) {
        sums[v] += model[k] * load(block.transposed + k * kRowsInBlock + i + v * kLanes);
      }
    }
#pragma GCC unroll 8
    for (Index v = 0; v < kVectors; ++v) {
      const Index row = i + v * kLanes;
      if (row - row % kRowPadding < block.count) simd::store(out + row, sums[v]);
    }
  }
}

void add_rows(const RowBlock& block, const double* weights, double* sums, Index class_offset) {
  if (class_offset == 0) {
    add_products<1>(block, weights, 0, sums, 0);
    return;
  }
  const double* signs = block.transposed + (block.width - 1) * kRowsInBlock;
  alignas(64) double by_class[2 * kRowsInBlock];
  for (Index i = 0; i < block.count; i += kLanes) {
    simd::store(by_class + i, load(signs + i) < V{} ? load(weights + i) : V{});
    simd::store(by_class + kRowsInBlock + i, load(signs + i) > V{} ? load(weights + i) : V{});
  }
  add_products<2>(block, by_class, 0, sums, class_offset);
}

void add_outer_products(const RowBlock& block, const double* weights, double* matrix) {
  alignas(64) double weighted[2 * kRowsInBlock];
  for (Index k = 0; k < block.width; k += 2) {
    const auto runs = simd::min<Index>(2, block.width - k);
    for (Index w = 0; w < runs; ++w) {
      const double* feature = block.transposed + (k + w) * kRowsInBlock;
      for (Index i = 0; i < block.count; i += kLanes) {
        simd::store(weighted + w * kRowsInBlock + i, load(weights + i) * load(feature + i));
      }
    }
    if (runs == 2) {
      add_products<2>(block, weighted, k, matrix + k * block.width, block.width);
    } else {
      add_products<1>(block, weighted, k, matrix + k * block.width, 0);
    }
  }
}

}  // namespace

template <InstructionSet>
NarrowRowKernels NarrowRowKernels::compiled_for() {
  return {.margins = fairmargin::margins,
          .add_rows = fairmargin::add_rows,
          .add_outer_products = fairmargin::add_outer_products};
}

template NarrowRowKernels NarrowRowKernels::compiled_for<simd::kCompiledSet>();

}  // namespace fairmargin
