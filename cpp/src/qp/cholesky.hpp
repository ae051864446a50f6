#pragma once

#include "base/algebra.hpp"
#include "base/team.hpp"
#include "qp/triangle_kernels.hpp"

namespace fairmargin {

/// L Lᵀ = H + diag(ridge), for a symmetric H that rounding may have left slightly indefinite.
class Cholesky {
 public:
  Cholesky() = default;

  /// Reads H's lower triangle. The ridge must be positive; it grows until the factor exists.
  Cholesky(const Matrix& hessian, Vector ridge, Team& team);

  /// (L Lᵀ)⁻¹ b
  [[nodiscard]] Vector solve(const Vector& b) const;

  /// L⁻¹ B
  [[nodiscard]] Matrix solve_lower(Matrix b) const;

  /// L⁻¹
  [[nodiscard]] Matrix inverse_lower(Team& team) const;

  /// L⁻ᵀ b
  [[nodiscard]] Vector solve_upper(Vector b) const;

  /// Replaces row and column k of the factored matrix by those of the identity, in O(size²).
  void remove(Index k);

  [[nodiscard]] bool ridge_grew() const { return ridge_grew_; }

  /// The diagonal of L, squared.
  [[nodiscard]] Vector pivots() const { return lower_.diagonal().cwiseAbs2(); }

  /// An upper estimate of the least eigenvalue.
  [[nodiscard]] double smallest_pivot() const;

 private:
  bool factor_in_place(Team& team);

  TriangleKernels loops_{};
  Matrix lower_;
  bool ridge_grew_ = false;
};

}  // namespace fairmargin
