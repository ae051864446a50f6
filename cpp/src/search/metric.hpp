#pragma once

#include <vector>

#include "qp/cholesky.hpp"

namespace fairmargin {

/// Prices a step of a linear model by how much it changes the scores near the boundary, and rules
/// out the one kind that changes no prediction: scaling the model. Smoothed rates would otherwise
/// meet any bound by shrinking the scores, while the true ones stayed as they were.
class StepMetric {
 public:
  explicit StepMetric(double ridge) : ridge_(ridge) {}

  /// Makes B, which has a block for each output: its scatter plus the ridge. A scatter is the lower
  /// triangle of a weighted Σ x xᵀ, or its diagonal as one column.
  void factor(const std::vector<Matrix>& scatters, Team& team);

  /// `scaling` is the gradient of the covariance of the new scores with the old. It is ignored if
  /// it is only the rounding of `uncentred`, from which it was taken.
  void exclude(const Vector& scaling, const Vector& uncentred);

  /// Gradients, in coordinates in which B is the identity and scaling has no part.
  [[nodiscard]] Matrix whiten(const Matrix& gradients) const;

  /// A step in those coordinates, as a change of the model. It is cut short where the root mean
  /// square change of the scores near the boundary would exceed `longest`.
  [[nodiscard]] Vector step(const Vector& whitened, double longest) const;

  /// Of one output's block.
  [[nodiscard]] Index width() const { return width_; }

 private:
  [[nodiscard]] Matrix solve_lower(Matrix gradients) const;

  double ridge_;
  Index width_ = 0;
  std::vector<Cholesky> factors_;
  Vector inverse_roots_;  ///< of a diagonal metric, in place of the factors
  Vector scaling_;        ///< whitened, and of length one or zero
  double total_ = 0.0;    ///< of the scatters' weights
};

}  // namespace fairmargin
