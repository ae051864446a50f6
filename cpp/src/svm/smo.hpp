#pragma once

#include "fairmargin/execution.hpp"

namespace fairmargin {

/// A position in a tile fits in this many bits, which bounds the tile's size.
constexpr int kTilePositionBits = 11;
constexpr Index kLargestTile = Index{1} << kTilePositionBits;
constexpr Index kTilePadding = 32;

/// Added to a residual to rule its variable out of a search. Finite, so that it stays a number
/// when a position is written into its low bits.
template <class Real>
constexpr Real kPenaltyAtBound = static_cast<Real>(sizeof(Real) == 4 ? 1e30 : 1e290);

/// A dense dual problem, as in DualState. `size` is a multiple of kTilePadding, and the padding is
/// ruled out both ways.
template <class Real>
struct SmoProblem {
  Index size;
  const Real* kernel;  ///< a row of `size` values for each variable
  const Real* diagonal;
  const double* lower;
  const double* upper;
  double* beta;
  Real* residuals;
  Real* rise_penalties;  ///< kPenaltyAtBound where beta is at its upper bound, else 0
  Real* fall_penalties;  ///< the same for the lower bound
};

template <class Real>
struct SmoKernels {
  /// Sequential minimal optimisation with second-order selection (Fan, Chen and Lin, 2005), until
  /// the violation is at most `tolerance`. Returns the steps taken.
  Index (*run)(const SmoProblem<Real>& problem, double tolerance, Index max_steps);

  /// row -= Σₖ factors[k·stride + own] factors[k·stride + (0 .. stride)], for k below `rank`
  void (*subtract_products)(Real* row, const Real* factors, Index stride, Index rank, Index own);

  template <InstructionSet>
  static SmoKernels compiled_for();
};

}  // namespace fairmargin
