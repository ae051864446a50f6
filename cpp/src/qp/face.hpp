// Newton steps for small quadratic programmes whose variables have bounds and fixed sums.
#pragma once

#include <vector>

#include "qp/cholesky.hpp"

namespace fairmargin {

/// A direction that keeps a sum fixed: one variable rises and its group's pivot falls as much.
struct Exchange {
  Index rises;
  Index falls;
};

/// Factors the Hessian restricted to the exchanges. `noise` is the relative error of its entries,
/// which sets the ridge.
Cholesky factor_exchanges(const Matrix& hessian, const std::vector<Exchange>& exchanges,
                          double noise, Team& team);

/// Minimise ½ sᵀ H s - residualᵀ s over steps s that keep x within bounds and each group's sum.
struct FaceProblem {
  const Matrix* hessian;
  double noise;
  std::vector<std::vector<Index>> groups;  ///< the variables that may move
  Vector lower;
  Vector upper;
};

/// Follows Newton's direction to the first bound, pins that variable on it, and repeats until a
/// whole step fits. Where H is singular the direction runs along its null space to a bound, which
/// is the move that pairwise steps make most slowly. Returns roughly the arithmetic it did.
double descend_on_face(FaceProblem problem, Vector residual, Vector& x, Team& team);

}  // namespace fairmargin
