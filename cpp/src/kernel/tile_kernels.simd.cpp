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
template <class Real, Index kVectors, class Use>
FAIRMARGIN_INLINE void for_sparse_lanes(const Row<Real>* rows, const Real* offsets, Index count,
                                        const Panel<Real>& panel, Index first, Use use) {
  const auto [panel_values, slots, panel_offsets, width, rare] = panel;
  for (Index r = 0; r < count; ++r) {
    const Row<Real> row = rows[r];
    Vector<Real> sums[kVectors];
    for (Index v = 0; v < kVectors; ++v) {
      sums[v] = load(panel_offsets + first + v * kLanes<Real>) + offsets[r];
    }
    for (Index k = 0; k < row.size; ++k) {
      const Real* feature = panel_values + slots[row.columns[k]] * kPanelWidth<Real> + first;
      for (Index v = 0; v < kVectors; ++v) {
        sums[v] += load(feature + v * kLanes<Real>) * row.values[k];
      }
    }
    use(r, first, sums);
  }
}

/// Calls use(r, first lane, array of sums) for the lanes in use.
template <class Real, Index kVectors = kHeld<Real>, class Use>
FAIRMARGIN_INLINE void for_sparse_products(const Row<Real>* rows, const Real* offsets, Index count,
                                           const Panel<Real>& panel, Use use, Index first = 0) {
  constexpr Index kSpan = kVectors * kLanes<Real>;
  for (; first + kSpan <= panel.width; first += kSpan) {
    for_sparse_lanes<Real, kVectors>(rows, offsets, count, panel, first, use);
  }
  if constexpr (kSpan > kStripWidth<Real>) {
    constexpr Index kFewer = kVectors - kStripWidth<Real> / kLanes<Real>;
    for_sparse_products<Real, kFewer>(rows, offsets, count, panel, use, first);
  }
}

/// Adds a part of a row's products to `out`. Its entries are first sorted without branches, into
/// those of common features and of rare ones. Those that the panel lacks drop out.
template <class Real, Index kMostEntries>
FAIRMARGIN_INLINE void add_common_and_rare(const Row<Real>& part, const Panel<Real>& panel,
                                           Real* out) {
  // In a loop of its own, so that no load from the large table waits for a store.
  Column slots[kMostEntries];
  for (Index k = 0; k < part.size; ++k) slots[k] = panel.slots[part.columns[k]];
  Column common[kMostEntries];
  Column rare[kMostEntries];
  Index common_count = 0;
  Index rare_count = 0;
  for (Column k = 0; k < part.size; ++k) {
    common[common_count] = rare[rare_count] = k;
    common_count += Index{slots[k] > 0};
    rare_count += Index{slots[k] < 0};
  }
  for (Index first = 0; first < panel.width; first += kHeld<Real> * kLanes<Real>) {
    Vector<Real> sums[kHeld<Real>];
#pragma GCC unroll 8
    for (Index v = 0; v < kHeld<Real>; ++v) sums[v] = load(out + first + v * kLanes<Real>);
    for (Index k = 0; k < common_count; ++k) {
      const Real* feature = panel.values + slots[common[k]] * kPanelWidth<Real> + first;
      const Real value = part.values[common[k]];
#pragma GCC unroll 8
      for (Index v = 0; v < kHeld<Real>; ++v) sums[v] += load(feature + v * kLanes<Real>) * value;
    }
#pragma GCC unroll 8
    for (Index v = 0; v < kHeld<Real>; ++v) store(out + first + v * kLanes<Real>, sums[v]);
  }
  for (Index k = 0; k < rare_count; ++k) {
    const RareFeature<Real>& feature = panel.rare[-1 - slots[rare[k]]];
    const Real value = part.values[rare[k]];
    for (int j = 0; j < RareFeature<Real>::kRows; ++j)
      out[feature.lanes[j]] += feature.values[j] * value;
  }
}

template <class Real>
void products_with_rare_features(const Row<Real>* rows, const Real* offsets, Index count,
                                 const Panel<Real>& panel, Real* block) {
  constexpr Index kEntriesInPart = 256;
  for (Index r = 0; r < count; ++r, block += kPanelWidth<Real>) {
    for (Index lane = 0; lane < kPanelWidth<Real>; lane += kLanes<Real>)
      store(block + lane, load(panel.offsets + lane) + offsets[r]);
    for (Index start = 0; start < rows[r].size; start += kEntriesInPart) {
      const Row<Real> part{.columns = rows[r].columns + start,
                           .values = rows[r].values + start,
                           .size = simd::min(kEntriesInPart, rows[r].size - start)};
      add_common_and_rare<Real, kEntriesInPart>(part, panel, block);
    }
  }
}

template <class Real>
void sparse_products(const Row<Real>* rows, const Real* offsets, Index count,
                     const Panel<Real>& panel, Real* block) {
  if (panel.rare) return products_with_rare_features(rows, offsets, count, panel, block);
  for_sparse_products(rows, offsets, count, panel, [block](Index r, Index first, const auto& sums) {
#pragma GCC unroll 8
    for (Index v = 0; v < Index{sizeof sums / sizeof sums[0]}; ++v) {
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
  for (Index first = 0; first < panel.width; first += kVectors * kLanes<Real>) {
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
void pack_strip(const Real* const* rows, Index length, Real* strip) {
  Index k = 0;
  for (; k + kLanes<Real> <= length; k += kLanes<Real>) {
    for (Index first = 0; first < kStripWidth<Real>; first += kLanes<Real>) {
      Vector<Real> square[kLanes<Real>];
#pragma GCC unroll 16
      for (Index i = 0; i < kLanes<Real>; ++i) square[i] = load(rows[first + i] + k);
      simd::transpose_in_place<Real>(square);
#pragma GCC unroll 16
      for (Index i = 0; i < kLanes<Real>; ++i)
        store(strip + (k + i) * kStripWidth<Real> + first, square[i]);
    }
  }
  for (; k < length; ++k) {
    for (Index lane = 0; lane < kStripWidth<Real>; ++lane) {
      std::memcpy(strip + k * kStripWidth<Real> + lane, rows[lane] + k, sizeof(Real));
    }
  }
}

template <class Real>
FAIRMARGIN_INLINE void add_to_lanes(Vector<Real> total, double* lanes) {
  if constexpr (sizeof(Real) == 4) {
    typename simd::VectorOf<float, simd::kVectorBytes / 2>::Type halves[2];
    std::memcpy(halves, &total, sizeof total);
    Vector<double> wide;
#ifdef __AVX2__
    asm("vcvtps2pd %1, %0" : "=v"(wide) : "v"(halves[0] + halves[1]));  // GCC would take four.
#else
    wide = __builtin_convertvector(halves[0] + halves[1], Vector<double>);
#endif
    store(lanes, load(lanes) + wide);
  } else {
    store(lanes, load(lanes) + total);
  }
}

/// `centred` gives each value less the centre.
template <class Real, class Function>
FAIRMARGIN_INLINE void map_and_sum(Real* block, Index count, WeightedSums<Real> sums,
                                   Function centred) {
  for (Index r = 0; r < count; ++r, block += kPanelWidth<Real>) {
    Vector<Real> total{};
#pragma GCC unroll 16
    for (Index lane = 0; lane < kPanelWidth<Real>; lane += kLanes<Real>) {
      if (lane % kStripWidth<Real> == 0 && lane >= sums.width) break;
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
  const Vector<Real> floor = broadcast(sums.floor);
  map_and_sum(block, count, sums,
              [=](Vector<Real> x) { return simd::exp2_less(simd::max(x, floor), centre); });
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

// A strip at a time, so that its weights stay in registers and no sum waits for another.
template <class Real>
void exponential_sums(const Real* block, Index count, const WeightedSums<Real>& given) {
  const auto [weights, centre, lanes, width, floor] = given;
  Vector<Real> totals[kBlockRows] = {};
  for (Index strip = 0; strip < width; strip += kStripWidth<Real>) {
#pragma GCC unroll 2
    for (Index r = 0; r < count; ++r) {
#pragma GCC unroll 4
      for (Index lane = 0; lane < kStripWidth<Real>; lane += kLanes<Real>) {
        const Vector<Real> exponent = load(block + r * kPanelWidth<Real> + strip + lane);
        totals[r] += simd::exp2_less(simd::max(exponent, broadcast(floor)), broadcast(centre)) *
                     load(weights + strip + lane);
      }
    }
  }
  for (Index r = 0; r < count; ++r) add_to_lanes<Real>(totals[r], lanes + r * kSumLanes);
}

template <class Real>
void sparse_exponential_sums(const Row<Real>* rows, const Real* offsets, Index count,
                             const Panel<Real>& panel, const WeightedSums<Real>& sums) {
  // They are widened afterwards, or each row's chain of steps would be too long to overlap the
  // next.
  Vector<Real> totals[kBlockRows] = {};
  const auto add = [sums, &totals](Index r, Index first, const auto& exponents) {
    Vector<Real> total = totals[r];
#pragma GCC unroll 8
    for (Index v = 0; v < Index{sizeof exponents / sizeof exponents[0]}; ++v) {
      total +=
          simd::exp2_less(simd::max(exponents[v], broadcast(sums.floor)), broadcast(sums.centre)) *
          load(sums.weights + first + v * kLanes<Real>);
    }
    totals[r] = total;
  };
  for_sparse_products(rows, offsets, count, panel, add);
  for (Index r = 0; r < count; ++r) add_to_lanes<Real>(totals[r], sums.lanes + r * kSumLanes);
}

template <class Real>
void add_rows(const Real* block, Index count, const double* weights, Real centre,
              double* __restrict sums) {
  Vector<Real> totals[kPanelVectors<Real>] = {};
  for (Index r = 0; r < count; ++r, block += kPanelWidth<Real>) {
    const auto weight = static_cast<Real>(weights[r]);
    for (Index v = 0; v < kPanelVectors<Real>; ++v) {
      totals[v] += (load(block + v * kLanes<Real>) - centre) * weight;
    }
  }
  Real lanes[kPanelWidth<Real>];
  std::memcpy(lanes, totals, sizeof lanes);
  for (Index j = 0; j < kPanelWidth<Real>; ++j) sums[j] += lanes[j];
}

template <class Real>
void transpose(const Real* block, Index count, Index width, Real* const* columns, Index first) {
  constexpr Index kSide = 4;
  using Four = typename simd::VectorOf<Real, kSide * sizeof(Real)>::Type;
  const Index whole_rows = count - count % kSide;
  const Index whole_width = width - width % kSide;
  for (Index j = 0; j < whole_width; j += kSide) {
    for (Index r = 0; r < whole_rows; r += kSide) {
      Four in[kSide];
#pragma GCC unroll 4
      for (Index k = 0; k < kSide; ++k)
        std::memcpy(&in[k], block + (r + k) * kPanelWidth<Real> + j, sizeof(Four));
#pragma GCC unroll 2
      for (Index half = 0; half < kSide; half += 2) {
        const Four upper{in[0][half], in[1][half], in[0][half + 1], in[1][half + 1]};
        const Four lower{in[2][half], in[3][half], in[2][half + 1], in[3][half + 1]};
        const Four even{upper[0], upper[1], lower[0], lower[1]};
        const Four odd{upper[2], upper[3], lower[2], lower[3]};
        std::memcpy(columns[j + half] + first + r, &even, sizeof(Four));
        std::memcpy(columns[j + half + 1] + first + r, &odd, sizeof(Four));
      }
    }
  }
  for (Index j = whole_rows < count ? 0 : whole_width; j < width; ++j) {
    for (Index r = j < whole_width ? whole_rows : 0; r < count; ++r) {
      columns[j][first + r] = block[r * kPanelWidth<Real> + j];
    }
  }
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
          .pack_strip = fairmargin::pack_strip<Real>,
          .exponentiate = fairmargin::exponentiate<Real>,
          .raise = fairmargin::raise<Real>,
          .exponential_sums = fairmargin::exponential_sums<Real>,
          .sparse_exponential_sums = fairmargin::sparse_exponential_sums<Real>,
          .add_rows = fairmargin::add_rows<Real>,
          .transpose = fairmargin::transpose<Real>,
          .add_columns = fairmargin::add_columns<Real>};
}

template TileKernels<float> TileKernels<float>::compiled_for<simd::kCompiledSet>();
template TileKernels<double> TileKernels<double>::compiled_for<simd::kCompiledSet>();

}  // namespace fairmargin
