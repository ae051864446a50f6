#pragma once

#include <array>
#include <span>
#include <vector>

#include "data/training_set.hpp"
#include "kernel/kernel_matrix.hpp"
#include "qp/band_solver.hpp"
#include "svm/dual_state.hpp"

namespace fairmargin {

/// The constraints' part of the dual, with their multipliers ρ maximised out.
///
/// With the means as columns of A, the model's coefficients are β - Aρ and its scores Kβ - Tρ,
/// where T = KA. For each β, BandSolver gives the ρ that makes the scores feasible, so every
/// iterate is. While ρ's face stays the same, what is left is a plain SVM dual with the kernel
/// K - U Uᵀ, where U = T Bᵀ and B is the face's basis. Pair steps on it carry the constraints.
class ConstraintTerm {
 public:
  /// Of no constraints.
  explicit ConstraintTerm(Team& team) : solver_({}, team) {}

  /// `mean_products` is T.
  template <class Real>
  ConstraintTerm(const TrainingSet& data, Matrix mean_products, KernelMatrix<Real>& kernel,
                 double noise, Team& team)
      : data_(&data), solver_(data.bands, team), noise_(noise) {
    const std::vector<Index> rows = index_range(data.size());
    constexpr Index kSampleRows = 8;
    for (Index k = 0; k < kSampleRows && mean_products.cols() > 0; ++k) {
      const Indices row = Indices(rows).subspan(k * data.size() / kSampleRows, 1);
      kernel.multiply(row, row, std::array{1.0 / kSampleRows}, &kernel_scale_);
    }
    set_mean_products(std::move(mean_products));
  }

  void set_mean_products(Matrix mean_products);

  /// How far the means are from being dependent, relative to what sets their rounding error.
  [[nodiscard]] double conditioning() const;

  /// Solves for ρ anew, from the scores Kβ of all rows.
  void restart(const DualState& state);

  /// For a T of centres: from now on, the means of the scores are taken to be Tᵀβ plus these.
  void set_offsets(Vector offsets) { offsets_ = std::move(offsets); }

  /// The offsets with which that is true of this state.
  [[nodiscard]] Vector true_offsets(const DualState& state) const;

  /// T, a column after another.
  [[nodiscard]] std::span<const double> mean_products() const {
    return {mean_products_.data(), static_cast<std::size_t>(mean_products_.size())};
  }

  /// U on these rows.
  Matrix face_coordinates(Indices rows);

  /// ‖Uᵀ change‖²: what the face takes off the kernel's curvature along a change on `rows`.
  double curvature_taken(Indices rows, const Vector& change);

  /// Follows a change of β on `rows` that would gain slope - ½ curvature if the face stayed the
  /// same. It may not, so this returns the fraction of the change that is safe to make.
  double follow(Indices rows, const Vector& change, double slope, double curvature);

  [[nodiscard]] const Vector& multipliers() const { return solver_.multipliers(); }

  /// (ε/2) ‖ρ‖₁
  [[nodiscard]] double penalty() const {
    return data_->bands.penalty(solver_.multipliers().lpNorm<1>());
  }

 private:
  [[nodiscard]] Matrix mean_products_on(Indices rows) const;

  const TrainingSet* data_ = nullptr;
  Matrix mean_products_;  ///< T
  Vector means_;          ///< of the scores Kβ
  Vector offsets_;
  BandSolver solver_;
  double noise_ = 0.0;         ///< of the Gram matrix, relative to its values
  double kernel_scale_ = 0.0;  ///< a typical K(x, x)
};

}  // namespace fairmargin
