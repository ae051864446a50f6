#pragma once

#include "linear/passes/passes.hpp"
#include "qp/band_solver.hpp"

namespace fairmargin {

/// The constrained Newton step of a linear model:
///
///     minimise ½ ΔᵀHΔ - rightᵀΔ   subject to  means + NᵀΔ  lying in their bands,
///
/// where H is the rows' curvature plus the regulariser's, and N has a *normal* for each mean.
///
/// With kFull, H is factored. With kDiagonal it is never formed: conjugate gradients approximate
/// H⁻¹right and H⁻¹N, and the step is the exact solution within their span. So however rough they
/// are, it is feasible and leads downhill.
class NewtonSystem {
 public:
  NewtonSystem(LossPasses& rows, Bands bands, const ModelForm& form, Curvature curvature,
               Team& team);

  /// For kFull, which needs no rows.
  NewtonSystem(Bands bands, Team& team) : team_(&team), bands_(std::move(bands), team) {}

  /// `accuracy` is the relative residual at which conjugate gradients stop.
  void set(Matrix curvature, const Matrix& normals, double accuracy);

  Vector solve(Vector right, const Vector& means);

  [[nodiscard]] const Vector& multipliers() const { return bands_.multipliers(); }

  /// Passes over the rows that conjugate gradients have made.
  [[nodiscard]] Index products() const { return products_; }

  /// Whether the last factor keeps enough digits for its steps to count as exact.
  [[nodiscard]] bool is_well_conditioned() const { return is_well_conditioned_; }

 private:
  void factor(const Matrix& hessian, const Matrix& normals);
  Vector solve_factored(const Vector& right, const Vector& means);
  Vector hessian_product(const Vector& direction);
  void approximate_inverse(const Vector& right, Index column);

  LossPasses* rows_ = nullptr;
  Team* team_;
  ModelForm form_;
  Curvature curvature_ = Curvature::kFull;
  BandSolver bands_;
  Cholesky factor_;
  bool is_well_conditioned_ = false;
  Matrix factored_normals_;  ///< L⁻¹N
  // For conjugate gradients:
  Matrix normals_;
  Vector inverse_diagonal_;
  Matrix basis_;
  Matrix images_;  ///< H times the basis
  double accuracy_ = 0.0;
  Index products_ = 0;
};

}  // namespace fairmargin
