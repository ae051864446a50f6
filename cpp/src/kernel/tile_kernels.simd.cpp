#include "kernel/tile_kernels.hpp"

#include "base/simd/exp2.hpp"

namespace fairmargin {
namespace {

using simd::broadcast;
using simd::kLanes;
using simd::load;
using simd::store;
using simd::Vector;

template <class Real>
constexpr Index kPanelVectors = kPanelWidth<Real> / kLanes<Real>;

/// Vectors of a row's products that fit in registers.
template <class Real>
constexpr Index kHeld = kPanelVectors<Real> < 8 ? kPanelVectors<Real> : 8;

// One load and one multiply-add for each non-zero and vector, with the sums held in registers.
// Calls use(r, first lane, sums).
template <class Real, class Use>
FAIRMARGIN_INLINE void for_sparse_products(const Row<Real>* rows, const Real* offsets, Index count,
                                           const Panel<Real>& panel, Use use) {
  const auto [panel_values, slots, panel_offsets] = panel;
  for (Index first = 0; first < kPanelWidth<Real>; first += kHeld<Real> * kLanes<Real>) {
    for (Index r = 0; r < count; ++r) {
      const Row<Real> row = rows[r];
      Vector<Real> sums[kHeld<Real>];
      for (Index v = 0; v < kHeld<Real>; ++v) {
        sums[v] = load(panel_offsets + first + v * kLanes<Real>) + offsets[r];
      }
      for (Index k = 0; k < row.size; ++k) {
        const Real* feature = panel_values + slots[row.columns[k]] * kPanelWidth<Real> + first;
        for (Index v = 0; v < kHeld<Real>; ++v) {
          sums[v] += load(feature + v * kLanes<Real>) * row.values[k];
        }
      }
      use(r, first, sums);
    }
  }
}

template <class Real>
void sparse_products(const Row<Real>* rows, const Real* offsets, Index count,
                     const Panel<Real>& panel, Real* block) {
  for_sparse_products(rows, offsets, count, panel, [block](Index r, Index first, const auto& sums) {
#pragma GCC unroll 8
    for (Index v = 0; v < kHeld<Real>; ++v) {
      store(block + r * kPanelWidth<Real> + first + v * kLanes<Real>, sums[v]);
    }
  });
}

// A matrix product's usual inner kernel: kRows rows share each load from the panel.
template <class Real, Index kRows, Index kVectors>
FAIRMARGIN_INLINE void dense_tiles(const Row<Real>* rows, const Real* offsets, Index count,
                                   const Panel<Real>& panel, Real* block) {
  static_assert(kBlockRows % kRows == 0);
  const Index features = rows[0].size;
  for (Index first = 0; first < kPanelWidth<Real>; first += kVectors * kLanes<Real>) {
    const Real* strips[kVectors];
    for (Index v = 0; v < kVectors; ++v) {
      const Index lane = first + v * kLanes<Real>;
      strips[v] =
          panel.values + (lane - lane % kStripWidth<Real>)*features + lane % kStripWidth<Real>;
    }
    for (Index top = 0; top < count; top += kRows) {
      const Real* values[kRows];
      Vector<Real> sums[kRows][kVectors] = {};
      // A short last group repeats its final row, into the block's spare storage.
      const auto source = [&](Index r) { return top + r < count ? top + r : count - 1; };
      for (Index r = 0; r < kRows; ++r) values[r] = rows[source(r)].values;
      for (Index k = 0; k < features; ++k) {
        Vector<Real> feature[kVectors];
        for (Index v = 0; v < kVectors; ++v) feature[v] = load(strips[v] + k * kStripWidth<Real>);
        for (Index r = 0; r < kRows; ++r) {
          for (Index v = 0; v < kVectors; ++v) sums[r][v] += feature[v] * values[r][k];
        }
      }
#pragma GCC unroll 6
      for (Index r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
        for (Index v = 0; v < kVectors; ++v) {
          const Index lane = first + v * kLanes<Real>;
          store(block + (top + r) * kPanelWidth<Real> + lane,
                sums[r][v] + (load(panel.offsets + lane) + offsets[source(r)]));
        }
      }
    }
  }
}

// Either way, a value's terms are added in the same order.
template <class Real>
void dense_products(const Row<Real>* rows, const Real* offsets, Index count,
                    const Panel<Real>& panel, Real* block) {
  if (count <= 2) {
    dense_tiles<Real, 1, kHeld<Real>>(rows, offsets, count, panel, block);
  } else {
    dense_tiles<Real, 6, simd::kVectorBytes == 64 ? 4 : 2>(rows, offsets, count, panel, block);
  }
}

template <class Real>
FAIRMARGIN_INLINE void add_to_lanes(Vector<Real> total, double* lanes) {
  if constexpr (sizeof(Real) == 4) {
    typename simd::VectorOf<float, simd::kVectorBytes / 2>::Type halves[2];
    std::memcpy(halves, &total, sizeof total);
    store(lanes, load(lanes) + __builtin_convertvector(halves[0] + halves[1], Vector<double>));
  } else {
    store(lanes, load(lanes) + total);
  }
}

/// Far above the least normal number, so that products with weights are not subnormal and slow.
template <class Real>
FAIRMARGIN_INLINE Vector<Real> floored(Vector<Real> exponents) {
  return simd::max(exponents, broadcast<Real>(sizeof(Real) == 4 ? -64 : -512));
}

/// `centred` gives each value less the centre.
template <class Real, class Function>
FAIRMARGIN_INLINE void map_and_sum(Real* block, Index count, WeightedSums<Real> sums,
                                   Function centred) {
  for (Index r = 0; r < count; ++r, block += kPanelWidth<Real>) {
    Vector<Real> total{};
#pragma GCC unroll 16
    for (Index lane = 0; lane < kPanelWidth<Real>; lane += kLanes<Real>) {
      const Vector<Real> value = centred(load(block + lane));
      store(block + lane, value + sums.centre);
      total += value * load(sums.weights + lane);
    }
    add_to_lanes<Real>(total, sums.lanes + r * kSumLanes);
  }
}

template <class Real>
void exponentiate(Real* block, Index count, const WeightedSums<Real>& sums) {
  const Vector<Real> centre = broadcast(sums.centre);
  map_and_sum(block, count, sums,
              [centre](Vector<Real> x) { return simd::exp2_less(floored<Real>(x), centre); });
}

template <class Real>
void raise(Real* block, Index count, int degree, const WeightedSums<Real>& sums) {
  map_and_sum(block, count, sums, [degree, centre = sums.centre](Vector<Real> base) {
    Vector<Real> power = degree % 2 == 1 ? base : broadcast<Real>(1);
    for (int rest = degree / 2; rest > 0; rest /= 2) {
      base *= base;
      if (rest % 2 == 1) power *= base;
    }
    return power - centre;
  });
}

template <class Real>
void sparse_exponential_sums(const Row<Real>* rows, const Real* offsets, Index count,
                             const Panel<Real>& panel, const WeightedSums<Real>& sums) {
  const auto add = [sums](Index r, Index first, const auto& exponents) {
    Vector<Real> total{};
#pragma GCC unroll 8
    for (Index v = 0; v < kHeld<Real>; ++v) {
      total += simd::exp2_less(floored<Real>(exponents[v]), broadcast(sums.centre)) *
               load(sums.weights + first + v * kLanes<Real>);
    }
    add_to_lanes<Real>(total, sums.lanes + r * kSumLanes);
  };
  for_sparse_products(rows, offsets, count, panel, add);
}

template <class Real>
void add_columns(const Real* const* columns, const double* weights, Index count, Index first,
                 Index length, double* __restrict sums) {
  Index c = 0;
  for (; c + 4 <= count; c += 4) {
    for (Index i = first; i < first + length; ++i) {
      sums[i] += weights[c] * columns[c][i] + weights[c + 1] * columns[c + 1][i] +
                 weights[c + 2] * columns[c + 2][i] + weights[c + 3] * columns[c + 3][i];
    }
  }
  for (; c < count; ++c) {
    for (Index i = first; i < first + length; ++i) sums[i] += weights[c] * columns[c][i];
  }
}

}  // namespace

template <class Real>
template <InstructionSet>
TileKernels<Real> TileKernels<Real>::compiled_for() {
  return {.sparse_products = fairmargin::sparse_products<Real>,
          .dense_products = fairmargin::dense_products<Real>,
          .exponentiate = fairmargin::exponentiate<Real>,
          .raise = fairmargin::raise<Real>,
          .sparse_exponential_sums = fairmargin::sparse_exponential_sums<Real>,
          .add_columns = fairmargin::add_columns<Real>};
}

template TileKernels<float> TileKernels<float>::compiled_for<simd::kCompiledSet>();
template TileKernels<double> TileKernels<double>::compiled_for<simd::kCompiledSet>();

}  // namespace fairmargin
