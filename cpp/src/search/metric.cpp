#include "search/metric.hpp"

#include <algorithm>
#include <cmath>

namespace fairmargin {
namespace {

/// Relative to the diagonal. It keeps columns that are nearly dependent from taking huge steps.
constexpr double kDamping = 1e-8;
constexpr double kLeastDiagonal = 1e-150;

}  // namespace

void StepMetric::factor(const std::vector<Matrix>& scatters, Team& team) {
  width_ = scatters.front().rows();
  const bool is_diagonal = scatters.front().cols() == 1;
  factors_.clear();
  inverse_roots_.resize(is_diagonal ? width_ * std::ssize(scatters) : 0);
  total_ = 0.0;
  for (Index k = 0; k < std::ssize(scatters); ++k) {
    const Matrix& scatter = scatters[k];
    const Vector diagonal = is_diagonal ? Vector(scatter.col(0)) : Vector(scatter.diagonal());
    total_ += diagonal[width_ - 1];
    Vector added = (kDamping * diagonal).cwiseMax(kLeastDiagonal);
    added.head(width_ - 1).array() += ridge_;
    if (is_diagonal) {
      inverse_roots_.segment(k * width_, width_) = (diagonal + added).cwiseSqrt().cwiseInverse();
    } else {
      factors_.emplace_back(scatter, added, team);
    }
  }
}

void StepMetric::exclude(const Vector& scaling, const Vector& uncentred) {
  scaling_ = solve_lower(scaling);
  const double length = scaling_.norm();
  const bool has_spread = length > kDamping * solve_lower(uncentred).norm();
  scaling_ *= has_spread ? 1.0 / length : 0.0;
}

Matrix StepMetric::solve_lower(Matrix gradients) const {
  if (factors_.empty()) gradients.array().colwise() *= inverse_roots_.array();
  for (Index k = 0; k < std::ssize(factors_); ++k) {
    auto own = gradients.middleRows(k * width_, width_);
    own = factors_[k].solve_lower(own);
  }
  return gradients;
}

Matrix StepMetric::whiten(const Matrix& gradients) const {
  Matrix whitened = solve_lower(gradients);
  for (auto column : whitened.colwise()) column -= scaling_.dot(column) * scaling_;
  return whitened;
}

Vector StepMetric::step(const Vector& whitened, double longest) const {
  Vector change = whitened;
  if (factors_.empty()) change.array() *= inverse_roots_.array();
  double in_weights = 0.0;
  for (Index k = 0; k * width_ < change.size(); ++k) {
    auto own = change.segment(k * width_, width_);
    if (!factors_.empty()) own = factors_[k].solve_upper(own);
    in_weights += ridge_ * own.head(width_ - 1).squaredNorm();
  }
  const double typical = std::sqrt(std::max(0.0, whitened.squaredNorm() - in_weights) / total_);
  return std::min(1.0, longest / typical) * change;
}

}  // namespace fairmargin
