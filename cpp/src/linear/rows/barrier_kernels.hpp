// The per-row arithmetic of the interior-point method for the hinge loss.
//
// A row with margin m has a loss ξ ≥ 0 and a surplus s = m + ξ - 1 ≥ 0. Its dual variable is
// cost · u, with u in (0, 1) and v = 1 - u. The central path has  u s = v ξ = μ.  A Newton step
// that changes the margin by q, and aims at u s + a and v ξ + b, has
//
//     Δu = D (a/u - b/v - q),   Δs = (a - s Δu) / u,   Δξ = (b + ξ Δu) / v,   D = 1 / (s/u + ξ/v).
//
// So the rows drop out, and what is left is a linear system in the model with curvatures cost · D.
#pragma once

#include "fairmargin/execution.hpp"

namespace fairmargin {

/// One padded array each. Rows that cost nothing, like the padding, never move.
struct BarrierRows {
  Index count;
  const double* costs;
  double* u;
  double* v;  ///< kept apart from u, for its digits near u = 1
  double* surplus;
  double* loss;
  double* u_change;
  double* surplus_change;
  double* loss_change;
};

struct BarrierTotals {
  double hinge;            ///< Σ cost max(0, 1 - m)
  double complementarity;  ///< Σ cost (u s + v ξ)
};

struct BarrierStep {
  double inverse_length;  ///< of the longest step that keeps u, v, s and ξ positive
  double second_order;    ///< Σ cost (Δu Δs - Δu Δξ), the t² term of the complementarity
};

struct BarrierKernels {
  /// Moves by `length` times the last changes. Writes cost · u, cost · D and the rows' weights in
  /// the right-hand side of the predictor, which aims at μ = 0.
  BarrierTotals (*advance)(const BarrierRows& rows, double length, double* duals,
                           double* curvatures, double* predictor);

  /// Sets the changes from the predictor's q. Mehrotra's corrector has the right-hand side
  /// predictor + μ centring + correction; this writes the rows' weights in the last two.
  BarrierStep (*predict)(const BarrierRows& rows, const double* q, double* centring,
                         double* correction);

  /// Replaces the changes by the corrector's.
  BarrierStep (*correct)(const BarrierRows& rows, const double* q, double mu);

  template <InstructionSet>
  static BarrierKernels compiled_for();
};

}  // namespace fairmargin
