#include "linear/group_models.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "linear/newton_system.hpp"

namespace fairmargin {
namespace {

// The group models' ridge is that of so many typical rows, as tuned on `bench/new_rows.py`. Where
// one column is far larger than the others, that would flatten them. So it is at most this many
// times the ridge of the user's own fit, which says what scale of column counts.
constexpr double kRidgeInRows = 10.0;
constexpr double kLargestRidge = 100.0;
/// The relative residual at which conjugate gradients stop. A group model only points the way.
constexpr double kGroupModelAccuracy = 0.1;
/// Of a target's norm: a remainder that is only rounding.
constexpr double kNegligibleRemainder = 1e-9;
/// With more targets, one solve less would not repay the projections.
constexpr Index kMostTargetsReused = 4;

/// The targets are dependent: the groups' add up to a constant or to a class, and so to the signs.
/// So each is solved only for what the earlier ones leave of it, in the preconditioner's metric.
Matrix solve_each_once(NewtonSystem& system, Matrix targets, const Vector& of_constant,
                       const Vector& diagonal) {
  const auto inner = [&](const Vector& a, const Vector& b) {
    return a.cwiseQuotient(diagonal).dot(b);
  };
  const Index width = targets.rows();
  std::vector<std::pair<Vector, Vector>> solved{{of_constant, Vector::Unit(width, width - 1)}};
  for (auto column : targets.colwise()) {
    Vector rest = column;
    const double whole = inner(rest, rest);
    column.setZero();
    for (const auto& [target, solution] : solved) {
      const double share = inner(rest, target) / inner(target, target);
      rest -= share * target;
      column += share * solution;
    }
    if (inner(rest, rest) <= kNegligibleRemainder * kNegligibleRemainder * whole) continue;
    const Vector solution = system.solve(rest, {});
    column += solution;
    if (std::ssize(solved) < kMostTargetsReused) solved.emplace_back(rest, solution);
  }
  return targets;
}

}  // namespace

Matrix linear_group_models(LossPasses& passes, Curvature curvature, double rows, bool with_signs,
                           Team& team) {
  const Index width = passes.width();
  const Matrix means = passes.mean_rows();
  // At zero, the squared hinge has the slope 2 Σ cost sign x and the curvature 2 Σ cost x xᵀ.
  Sums sums = passes.derivatives(MarginLoss::kSquaredHinge, Vector::Zero(width), curvature);
  Matrix targets(width, Index{with_signs} + means.cols() / 2);
  targets.rightCols(means.cols() / 2) = means.leftCols(means.cols() / 2);
  targets.bottomRows<1>().setOnes();
  const Vector diagonal =
      curvature == Curvature::kFull ? Vector(sums.curvature.diagonal()) : sums.curvature.col(0);
  // A mean's coefficients sum to one in any part of the rows. Times the part's cost, they estimate
  // the same thing in all parts.
  targets *= diagonal[width - 1];
  if (with_signs) targets.col(0) = sums.vectors.rowwise().sum();
  // The Hessian's last column, which is the target of a constant.
  const Vector total = sums.vectors.col(1) - sums.vectors.col(0);
  // About the rows' mean, so that their shift makes no difference.
  const double scatter = diagonal.sum() - total.squaredNorm() / diagonal[width - 1];
  const double ridge = std::clamp(kRidgeInRows * scatter / rows, 1e-100, 2.0 * kLargestRidge);
  NewtonSystem system(passes, {}, {.ridge = ridge}, curvature, team);
  system.set(std::move(sums.curvature), Matrix(width, 0), kGroupModelAccuracy);
  if (curvature == Curvature::kDiagonal)
    return solve_each_once(system, targets, total, diagonal.array() + ridge);
  for (auto column : targets.colwise()) column = system.solve(column, {});
  return targets;
}

}  // namespace fairmargin
