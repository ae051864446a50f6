#pragma once

#include <vector>

#include "kernel/kernel_cache.hpp"
#include "qp/algebra.hpp"
#include "simd/aligned.hpp"
#include "svm/dual_state.hpp"
#include "svm/smo.hpp"

namespace fairmargin {

/// The relative error to assume of a kernel value.
template <class Real>
constexpr double kKernelNoise = sizeof(Real) == 4 ? 2e-7 : 2e-15;

/// New values for a working set's variables. The change d gains slope - ½ curvature.
struct TileStep {
  Vector beta;
  Vector change;
  double slope = 0.0;
  double curvature = 0.0;
  Index iterations = 0;
};

/// Optimises a working set's variables, with all others fixed, on their dense tile of the kernel.
///
/// Pair steps find out cheaply which variables lie on their bounds, but crawl where the kernel is
/// ill-conditioned. So they alternate with Newton steps on the free variables, and each gets about
/// the same share of the arithmetic.
template <class Real>
class TileSolver {
 public:
  explicit TileSolver(Team& team);

  /// Makes the tile K - U Uᵀ on `rows`, where U is `face_coordinates`.
  void load(KernelCache<Real>& kernel, Indices rows, const Matrix& face_coordinates);

  [[nodiscard]] double diagonal(Index k) const { return tile_.data()[k * stride_ + k]; }

  /// `residuals` are those of the loaded rows.
  TileStep solve(const DualState& state, const Vector& residuals, double tolerance,
                 Index max_iterations);

 private:
  Violation centre_residuals();
  [[nodiscard]] std::vector<Index> free_variables() const;
  double newton_step(const std::vector<Index>& free);

  Team* team_;
  SmoKernels<Real> smo_;
  std::vector<Index> rows_;
  Matrix face_coordinates_;
  Index stride_ = 0;
  simd::AlignedBuffer<Real> tile_;
  simd::AlignedBuffer<Real> vectors_;
  Vector lower_;
  Vector upper_;
  Vector beta_;
  SmoProblem<Real> problem_{};
};

}  // namespace fairmargin
