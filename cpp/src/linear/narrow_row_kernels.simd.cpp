// RowKernels for rows with few features. Loops along such rows are too short to pay, so these run
// down the block's transposed copy, a vector of rows at a time.
#include "linear/margin_loss.hpp"
#include "linear/row_kernels.hpp"
#include "simd/vector.hpp"

namespace fairmargin {
namespace {

using simd::load;
using V = simd::Vector<double>;
constexpr Index kLanes = simd::kLanes<double>;

/// out[k] += weights · feature k, for k from `first` on. Four sums at a time hide their latency.
FAIRMARGIN_INLINE void add_products(const RowBlock& block, const double* weights, Index first,
                                    double* out) {
  constexpr Index kGroup = 4;
  for (Index k = first; k < block.width; k += kGroup) {
    const double* features[kGroup];
    for (Index j = 0; j < kGroup; ++j) {
      features[j] = block.transposed + simd::min(k + j, block.width - 1) * kRowsInBlock;
    }
    V sums[kGroup] = {};
    for (Index i = 0; i < block.count; i += kLanes) {
      for (Index j = 0; j < kGroup; ++j) sums[j] += load(weights + i) * load(features[j] + i);
    }
#pragma GCC unroll 4
    for (Index j = 0; j < kGroup; ++j) {
      if (k + j < block.width) out[k + j] += simd::sum_lanes(sums[j]);
    }
  }
}

void margins(const RowBlock& block, const double* model, double* out) {
  for (Index i = 0; i < block.count; i += kRowPadding) {
    V sums[kRowPadding / kLanes] = {};
    for (Index k = 0; k < block.width; ++k) {
      for (Index v = 0; v < kRowPadding / kLanes; ++v) {
        sums[v] += model[k] * load(block.transposed + k * kRowsInBlock + i + v * kLanes);
      }
    }
    for (Index v = 0; v < kRowPadding / kLanes; ++v) simd::store(out + i + v * kLanes, sums[v]);
  }
}

void add_rows(const RowBlock& block, const double* weights, double* sums, Index class_offset) {
  if (class_offset == 0) {
    add_products(block, weights, 0, sums);
    return;
  }
  const double* signs = block.transposed + (block.width - 1) * kRowsInBlock;
  alignas(64) double by_class[2][kRowsInBlock];
  for (Index i = 0; i < block.count; i += kLanes) {
    simd::store(by_class[0] + i, load(signs + i) < V{} ? load(weights + i) : V{});
    simd::store(by_class[1] + i, load(signs + i) > V{} ? load(weights + i) : V{});
  }
  add_products(block, by_class[0], 0, sums);
  add_products(block, by_class[1], 0, sums + class_offset);
}

void add_outer_products(const RowBlock& block, const double* weights, double* matrix) {
  alignas(64) double weighted[kRowsInBlock];
  for (Index k = 0; k < block.width; ++k) {
    for (Index i = 0; i < block.count; i += kLanes) {
      simd::store(weighted + i, load(weights + i) * load(block.transposed + k * kRowsInBlock + i));
    }
    add_products(block, weighted, k, matrix + k * block.width);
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
