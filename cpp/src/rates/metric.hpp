#pragma once

#include "qp/cholesky.hpp"
#include "rates/survey.hpp"

namespace fairmargin {

/// Prices a step of a linear model by how much it changes the scores near the boundary, and rules
/// out the one kind that changes no prediction: scaling the model. Smoothed rates would otherwise
/// meet any bound by shrinking the scores, while the true ones stayed as they were.
class StepMetric {
 public:
  StepMetric() = default;

  /// B = scale Σ c ρ x xᵀ + the ridge, from a survey with a metric.
  StepMetric(const Survey& survey, double scale, double ridge, Team& team);

  /// Gradients, in coordinates in which B is the identity and scaling has no part.
  [[nodiscard]] Matrix whiten(const Matrix& gradients) const;

  /// A step in those coordinates, as a change of the model.
  [[nodiscard]] Vector step(const Vector& whitened) const;

  /// The root mean square of the change of the scores near the boundary, for such a pair.
  [[nodiscard]] double typical_change(const Vector& whitened, const Vector& step) const;

 private:
  [[nodiscard]] Matrix solve_lower(const Matrix& gradients) const;

  Cholesky factor_;
  Vector inverse_roots_;  ///< of a diagonal metric, in place of the factor
  Vector scaling_;        ///< whitened, and of length one or zero
  double ridge_ = 0.0;
  double total_ = 0.0;  ///< scale Σ c ρ
};

}  // namespace fairmargin
