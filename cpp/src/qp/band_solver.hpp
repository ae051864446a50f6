#pragma once

#include <vector>

#include "base/bands.hpp"
#include "qp/face.hpp"

namespace fairmargin {

/// Finds the multipliers ρ that move m means into their bands at the least cost.
///
/// A model has means t, and multipliers ρ change them to t - Gρ, where G is the Gram matrix of the
/// means in the metric that prices changes of the model. The projection's dual is
///
///     maximise tᵀρ - ½ ρᵀGρ - (ε/2) ‖ρ‖₁   with ρ summing to zero in each band,
///
/// which has one multiplier a mean, not one a pair. Means with ρ > 0 lie on their band's upper
/// edge and those with ρ < 0 on its lower edge; together they are the *face*. This is an active-set
/// method that starts from its last answer. G may be singular.
class BandSolver {
 public:
  BandSolver(Bands bands, Team& team);

  /// `noise` is the relative error of the entries.
  void set_gram(Matrix gram, double noise);
  /// The same for G = CᵀC.
  void set_gram_of(const Matrix& columns, double noise);

  const Vector& solve(const Vector& means);

  /// What ρ lacks on its face, given the means that it has really led to. Rounding in t - Gρ is
  /// large where G is.
  Vector refinement(const Vector& moved_means);

  [[nodiscard]] const Vector& multipliers() const { return multipliers_; }
  [[nodiscard]] const Matrix& gram() const { return gram_; }

  /// An r x m matrix B such that, while the face stays the same, a change Δt of the means changes
  /// ρ by BᵀB Δt.
  const Matrix& face_basis();

  /// How far G is from singular on differences within bands, relative to its diagonal or, if that
  /// is smaller, to `least_scale`.
  [[nodiscard]] double conditioning(double least_scale) const;

 private:
  [[nodiscard]] std::vector<std::vector<Index>> members(bool only_face) const;
  [[nodiscard]] Vector slack(const Vector& means) const;
  void optimise_face(const Vector& means);
  bool admit_violators(const Vector& means);

  Bands bands_;
  Team* team_;
  Matrix gram_;
  double noise_ = 0.0;
  Vector multipliers_;
  Vector sides_;  ///< +1 on the upper edge, -1 on the lower, 0 off the face
  Matrix basis_;
  bool basis_is_current_ = false;
};

}  // namespace fairmargin
