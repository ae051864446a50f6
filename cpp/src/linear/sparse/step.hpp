// The step of a proximal Newton method: the model x that minimises
//
//     ½ (x - model)ᵀ (H + diag(damping)) (x - model) - descentᵀ (x - model) + its prices,
//
// among those whose means lie in their bands. H is the rows' curvature.
#pragma once

#include <random>
#include <vector>

#include "linear/linear_fit.hpp"
#include "linear/rows/row_sweep.hpp"

namespace fairmargin {

struct StepProblem {
  const LinearFit& fit;  ///< for its prices, bands and normals
  const Vector& model;
  const Vector& descent;
  const Vector& damping;  ///< positive
};

/// Solves it exactly, by an active-set method on the lower triangle of H. `multipliers` are the
/// means', on entry those of a similar problem.
Vector factored_step(const StepProblem& problem, const Matrix& curvature, Vector& multipliers);

/// Solves it roughly, by coordinate descent and conjugate gradients on a copy of the rows by
/// columns. H is never formed.
class CoordinateSteps {
 public:
  explicit CoordinateSteps(const RowSweep& rows) : rows_(&rows) {}

  /// H is the sweep's last kDiagonal curvature. It stops when an epoch gains `accuracy`² times what
  /// the first did. `epochs` is the budget, and becomes what is left of it.
  Vector step(const StepProblem& problem, const Vector& diagonal, double accuracy, double& epochs,
              Vector& multipliers);

 private:
  struct Epoch;

  /// Copies the rows whose curvature counts, each times its root. Returns their part of H's
  /// diagonal.
  Vector transpose_curved_rows();
  [[nodiscard]] double column_product(Index column, const Vector& scores) const;
  void add_column(Index column, double factor, Vector& scores) const;
  [[nodiscard]] double descent_of(Index j, const Epoch& at) const;
  /// That of a weight that is not zero, less its price.
  [[nodiscard]] double residual_of(Index j, const Epoch& at) const;
  /// Returns the weight's change.
  double move_to(Index j, double weight, Epoch& at);
  /// Goes to the first minimum. Weights that reach zero on the way stay there, and leave
  /// `direction`. Returns whether it has moved.
  bool descend_along(Vector& direction, double slope, const std::vector<Index>& face, Epoch& at);
  /// Returns about what it has gained.
  double sweep(std::vector<Index>& active, Epoch& at);
  /// On the listed weights that are not zero. Returns the products that it has made.
  int conjugate_gradients(std::vector<Index> face, double enough, Epoch& at);

  const RowSweep* rows_;
  // Compressed columns, the intercept's too. A full one's rows need not be read.
  std::vector<Index> starts_;
  std::vector<Column> entry_rows_;
  Vector values_;
  Vector score_changes_;
  std::mt19937 random_;
};

/// The nearest model within the bands and the allowed signs that has the same zeros, or more.
/// `curvatures` price each weight's change.
Vector feasible_with_zeros(const LinearFit& fit, Vector model, const Vector& curvatures);

}  // namespace fairmargin
