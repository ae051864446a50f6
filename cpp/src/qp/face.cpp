#include "qp/face.hpp"

#include <algorithm>
#include <cmath>

namespace fairmargin {
namespace {

/// Pairs each variable with the one of its group that is furthest from its bounds, since a pivot
/// that reaches a bound costs a new factorisation.
std::vector<Exchange> exchanges_of(const FaceProblem& problem, const Vector& x) {
  std::vector<Exchange> exchanges;
  for (const std::vector<Index>& group : problem.groups) {
    if (group.size() < 2) continue;
    const Index pivot = *std::ranges::max_element(group, {}, [&](Index i) {
      return std::min(x[i] - problem.lower[i], problem.upper[i] - x[i]);
    });
    for (const Index i : group) {
      if (i != pivot) exchanges.push_back({.rises = i, .falls = pivot});
    }
  }
  return exchanges;
}

struct Advance {
  double length = 1.0;
  Index stopped_by = -1;  ///< the variable that reached its bound, if any did
};

/// Moves x along `direction`, by a whole step or to the first bound.
Advance advance(const FaceProblem& problem, const Vector& direction, Vector& x) {
  const auto bound = [&](Index i) {
    return direction[i] > 0 ? problem.upper[i] : problem.lower[i];
  };
  Advance step;
  for (Index i = 0; i < x.size(); ++i) {
    if (direction[i] == 0.0) continue;
    const double length = (bound(i) - x[i]) / direction[i];
    if (length < step.length) step = {.length = length, .stopped_by = i};
  }
  x = (x + step.length * direction).cwiseMax(problem.lower).cwiseMin(problem.upper);
  if (step.stopped_by >= 0) x[step.stopped_by] = bound(step.stopped_by);
  return step;
}

}  // namespace

Cholesky factor_exchanges(const Matrix& hessian, const std::vector<Exchange>& exchanges,
                          double noise, Team& team) {
  const Index size = std::ssize(exchanges);
  Matrix reduced = Matrix::Zero(size, size);
  Vector ridge(size);
  for (Index column = 0; column < size; ++column) {
    const auto [j, q] = exchanges[column];
    for (Index row = column; row < size; ++row) {
      const auto [i, p] = exchanges[row];
      reduced(row, column) = (hessian(i, j) - hessian(p, j)) - (hessian(i, q) - hessian(p, q));
    }
    ridge[column] = noise * (std::abs(hessian(j, j)) + std::abs(hessian(q, q)));
  }
  // A zero on the diagonal says nothing of the scale, so it borrows from the others.
  const double largest = size > 0 ? reduced.cwiseAbs().maxCoeff() : 0.0;
  return {reduced, ridge.cwiseMax(std::max(noise * noise * largest, 1e-150)), team};
}

double descend_on_face(FaceProblem problem, Vector residual, Vector& x, Team& team) {
  double work = 0.0;
  for (auto exchanges = exchanges_of(problem, x); !exchanges.empty();
       exchanges = exchanges_of(problem, x)) {
    const Index size = std::ssize(exchanges);
    const auto squared = static_cast<double>(size * size);
    Cholesky factor = factor_exchanges(*problem.hessian, exchanges, problem.noise, team);
    work += squared * (8.0 + static_cast<double>(size) / 6.0);
    Vector slope(size);
    for (Index k = 0; k < size; ++k) {
      slope[k] = residual[exchanges[k].rises] - residual[exchanges[k].falls];
    }
    const Vector start = x;
    // Once half the variables are pinned, a factor of the rest is cheaper to carry on with.
    for (Index pinned = 0; 2 * pinned <= size; ++pinned) {
      team.poll();
      const Vector amounts = factor.solve(slope);
      if (!amounts.allFinite()) return work;
      Vector direction = Vector::Zero(x.size());
      for (Index k = 0; k < size; ++k) {
        direction[exchanges[k].rises] = amounts[k];
        direction[exchanges[k].falls] -= amounts[k];
      }
      work += 2.0 * squared;
      const Advance step = advance(problem, direction, x);
      if (step.stopped_by < 0) return work;
      for (std::vector<Index>& group : problem.groups) std::erase(group, step.stopped_by);
      const auto found = std::ranges::find(exchanges, step.stopped_by, &Exchange::rises);
      if (found == exchanges.end()) break;
      // A fraction of a Newton step leaves the rest of the slope.
      slope *= 1.0 - step.length;
      slope[found - exchanges.begin()] = 0.0;
      factor.remove(found - exchanges.begin());
    }
    residual -= combination_of(*problem.hessian, x - start);
  }
  return work;
}

}  // namespace fairmargin
