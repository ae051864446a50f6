#include "rates/metric.hpp"

#include <cmath>

namespace fairmargin {
namespace {

/// Relative to the diagonal. It keeps columns that are nearly dependent from taking huge steps.
constexpr double kDamping = 1e-8;
constexpr double kLeastDiagonal = 1e-150;

}  // namespace

StepMetric::StepMetric(const Survey& survey, double scale, double ridge, Team& team)
    : ridge_(ridge) {
  const Index last = survey.metric.rows() - 1;
  const bool is_diagonal = survey.metric.cols() == 1;
  const Vector diagonal =
      scale * (is_diagonal ? Vector(survey.metric.col(0)) : Vector(survey.metric.diagonal()));
  total_ = diagonal[last];
  Vector added = (kDamping * diagonal).cwiseMax(kLeastDiagonal);
  added.head(last).array() += ridge;
  if (is_diagonal) {
    inverse_roots_ = (diagonal + added).cwiseSqrt().cwiseInverse();
  } else {
    factor_ = Cholesky(scale * survey.metric, added, team);
  }
  // The gradient of the covariance of the new scores with the old. The intercept has no part in it.
  const Vector rows = survey.class_pulls.col(1) - survey.class_pulls.col(0);
  const auto moments = survey.class_pulls.col(2);
  scaling_ = solve_lower(moments - moments[last] / rows[last] * rows);
  const double length = scaling_.norm();
  const bool has_spread = length > kDamping * solve_lower(moments).norm();
  scaling_ *= has_spread ? 1.0 / length : 0.0;
}

Matrix StepMetric::solve_lower(const Matrix& gradients) const {
  if (inverse_roots_.size() == 0) return factor_.solve_lower(gradients);
  return gradients.array().colwise() * inverse_roots_.array();
}

Matrix StepMetric::whiten(const Matrix& gradients) const {
  Matrix whitened = solve_lower(gradients);
  for (auto column : whitened.colwise()) column -= scaling_.dot(column) * scaling_;
  return whitened;
}

Vector StepMetric::step(const Vector& whitened) const {
  if (inverse_roots_.size() == 0) return factor_.solve_upper(whitened);
  return whitened.cwiseProduct(inverse_roots_);
}

double StepMetric::typical_change(const Vector& whitened, const Vector& step) const {
  const double in_weights = ridge_ * step.head(step.size() - 1).squaredNorm();
  return std::sqrt(std::max(0.0, whitened.squaredNorm() - in_weights) / total_);
}

}  // namespace fairmargin
