// The vector loops behind kernel values. They work on a *block*: a few rows against one *panel*
// of other rows, which is small enough to stay in the first-level cache.
#pragma once

#include "data/row.hpp"

namespace fairmargin {

/// Rows in a panel: 256 bytes of each feature, which is eight AVX2 accumulators.
template <class Real>
constexpr Index kPanelWidth = 256 / sizeof(Real);

/// Rows in a strip of a panel packed for dense rows: one cache line of each feature.
template <class Real>
constexpr Index kStripWidth = 64 / sizeof(Real);

constexpr Index kBlockRows = 24;

/// A feature that at most two of a panel's rows have. A place that is not in use holds a zero.
template <class Real>
struct RareFeature {
  static constexpr int kRows = 2;
  Real values[kRows];
  std::uint8_t lanes[kRows];
};

template <class Real>
struct Panel {
  /// For sparse rows, slots x kPanelWidth. For dense rows, strips x features x kStripWidth.
  const Real* values;
  const Column* slots;  ///< for sparse rows: each feature's slot
  const Real* offsets;  ///< kPanelWidth
  /// Lanes in use, in whole strips. A block's values beyond them mean nothing.
  Index width = kPanelWidth<Real>;
  /// If there are any, a negative slot s stands for rare[-1 - s].
  const RareFeature<Real>* rare = nullptr;
};

/// A row's weighted sum is kept in so many parts, and added up only after the last panel.
constexpr Index kSumLanes = 8;

/// Where Σⱼ weights[j] (value(r, j) - centre) is added, for each row r of a block.
template <class Real>
struct WeightedSums {
  const Real* weights;
  /// A typical value. Taking it off first keeps digits that large weights of both signs would lose.
  Real centre;
  double* lanes;  ///< rows x kSumLanes
  Index width;    ///< the panel's
  /// Of an exponent: far above the least normal number's, so that products with weights are not
  /// subnormal and slow. Against a constant, GCC takes two instructions for a maximum.
  Real floor = sizeof(Real) == 4 ? -64 : -512;
};

/// Blocks are count x kPanelWidth, row-major, in storage for kBlockRows rows.
template <class Real>
struct TileKernels {
  /// block(r, j) = offsets[r] + panel.offsets[j] + rows[r]·panel[j]
  using Products = void (*)(const Row<Real>* rows, const Real* offsets, Index count,
                            const Panel<Real>& panel, Real* block);
  Products sparse_products;
  Products dense_products;

  /// Transposes kStripWidth rows of this length into a strip, bit for bit.
  void (*pack_strip)(const Real* const* rows, Index length, Real* strip);

  /// Both map the block in place, and add it to the sums.
  void (*exponentiate)(Real* block, Index count, const WeightedSums<Real>& sums);  ///< to 2^x
  void (*raise)(Real* block, Index count, int degree, const WeightedSums<Real>& sums);

  /// exponentiate, for a block whose values are not wanted.
  void (*exponential_sums)(const Real* block, Index count, const WeightedSums<Real>& sums);

  /// sparse_products and that with no block: the loads of one hide the other's arithmetic. The
  /// panel must have no rare features.
  void (*sparse_exponential_sums)(const Row<Real>* rows, const Real* offsets, Index count,
                                  const Panel<Real>& panel, const WeightedSums<Real>& sums);

  /// sums[j] += Σᵣ weights[r] (block(r, j) - centre)
  void (*add_rows)(const Real* block, Index count, const double* weights, Real centre,
                   double* sums);

  /// columns[j][first + r] = block(r, j), for j below `width`
  void (*transpose)(const Real* block, Index count, Index width, Real* const* columns, Index first);

  /// sums += Σ weights[c] columns[c][first, first + length)
  void (*add_columns)(const Real* const* columns, const double* weights, Index count, Index first,
                      Index length, double* sums);

  template <InstructionSet>
  static TileKernels compiled_for();
};

}  // namespace fairmargin
