#include "svm/solution.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace fairmargin {
namespace {

/// LIBSVM's rule, which settles an intercept that is not unique the same way.
double mean_free_residual(const DualState& state, const std::vector<double>& residuals,
                          const Violation& violation) {
  double total = 0.0;
  double count = 0.0;
  for (Index i = 0; i < state.size(); ++i) {
    total += state.is_free(i) ? residuals[i] : 0.0;
    count += state.is_free(i) ? 1.0 : 0.0;
  }
  return count > 0 ? total / count : violation.middle();
}

/// Moves the intercept downhill on the losses, within the violation. That matters where a row on
/// the margin stands for many. The losses' slope is the cost of all rows with a lower residual,
/// less that of the positive class.
double best_intercept(const DualState& state, const std::vector<double>& residuals,
                      const Violation& violation) {
  const double start = mean_free_residual(state, residuals, violation);
  double slope = 0.0;
  double rounding = 0.0;
  for (Index i = 0; i < state.size(); ++i) {
    slope -= residuals[i] < start ? state.lower[i] : state.upper[i];
    rounding += 1e-12 * (state.upper[i] - state.lower[i]);
  }
  const double side = slope < 0.0 ? 1.0 : -1.0;
  std::vector<std::pair<double, double>> corners;  // distance, cost
  for (Index i = 0; i < state.size(); ++i) {
    const bool ahead = (residuals[i] < start) == (side < 0.0);
    const double distance = std::abs(residuals[i] - start);
    if (ahead && distance <= violation.width()) {
      corners.emplace_back(distance, state.upper[i] - state.lower[i]);
    }
  }
  std::ranges::sort(corners);
  double steepness = std::abs(slope);
  double moved = 0.0;
  for (const auto& [distance, cost] : corners) {
    if (steepness <= rounding) break;
    moved = distance;
    steepness -= cost;
  }
  return start + side * moved;
}

}  // namespace

Solution::Solution(const TrainingSet& data, const DualState& state,
                   const ConstraintTerm& constraints, const std::vector<double>& residuals,
                   const Violation& violation)
    : coefficients(data.constraint_coefficients(span_of(constraints.multipliers()))),
      scores(data.size()),
      intercept(best_intercept(state, residuals, violation)),
      violation_width(std::max(0.0, violation.width())) {
  double squared_norm = 0.0;
  double loss = 0.0;
  for (Index i = 0; i < data.size(); ++i) {
    coefficients[i] += state.beta[i];
    scores[i] = state.linear_term(i) - residuals[i];
    squared_norm += coefficients[i] * scores[i];
    const double shortfall = state.signs[i] * (residuals[i] - intercept);
    const double beyond_other_edge = state.is_regression ? -shortfall - 2.0 * state.tube : 0.0;
    loss += (state.upper[i] - state.lower[i]) * std::max({0.0, shortfall, beyond_other_edge});
  }
  certificate.objective = 0.5 * squared_norm + loss;
  const double dual = state.linear_part() - 0.5 * squared_norm - constraints.penalty();
  if (!std::isfinite(certificate.objective - dual)) {
    throw std::invalid_argument(
        "The objective overflows. X needs scaling: scale the features, or lower C.");
  }
  certificate.duality_gap = std::max(0.0, certificate.objective - dual);
  certificate.constraint_residual = data.constraint_residual(scores.data());
}

KernelSvmResult Solution::expand(const Problem& problem, const TrainingSet& data,
                                 const DualState& state, const Vector& multipliers) const {
  const Index rows = std::ssize(problem.costs);
  KernelSvmResult result;
  result.certificate = certificate;
  result.intercept = intercept;
  result.violation = violation_width;
  result.alpha.resize(rows);
  result.coefficients.resize(rows);
  result.scores = data.expand(scores);
  for (double& score : result.scores) score += intercept;

  // A merged row's alpha fills its copies one after another, which makes the fewest of them
  // support vectors.
  std::vector<double> unassigned = state.beta;
  for (Index row = 0; row < rows; ++row) {
    const Index i = data.merged_into[row];
    if (problem.costs[row] == 0.0 || unassigned[i] == 0.0) continue;
    const double cost = (state.upper[i] - state.lower[i]) * (problem.costs[row] / data.costs[i]);
    const double left = std::abs(unassigned[i]);
    result.alpha[row] = left < cost * (1.0 + 1e-9) ? left : cost;
    result.coefficients[row] = state.signs[i] * result.alpha[row];
    unassigned[i] -= result.coefficients[row];
  }
  const Constraints& constraints = problem.constraints;
  for (Index column = 0; column < multipliers.size(); ++column) {
    for (Index k = constraints.starts[column]; k < constraints.starts[column + 1]; ++k) {
      result.coefficients[constraints.rows[k]] -= multipliers[column] * constraints.coefficients[k];
    }
  }
  return result;
}

}  // namespace fairmargin
