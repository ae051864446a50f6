#pragma once

#include <vector>

#include "base/algebra.hpp"
#include "base/simd/aligned.hpp"
#include "base/team.hpp"
#include "svm/backend.hpp"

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
/// the same share of the arithmetic. The back end makes the pair steps.
template <class Real>
class TileSolver {
 public:
  TileSolver(Backend<Real>& backend, Team& team) : backend_(&backend), team_(&team) {}

  /// Makes the tile K - U Uᵀ on `rows`, where U is `face_coordinates`.
  void load(Indices rows, const Matrix& face_coordinates);

  /// `residuals` are those of the loaded rows.
  TileStep solve(const DualState& state, const Vector& residuals, double tolerance,
                 Index max_iterations);

 private:
  Violation centre_residuals();
  [[nodiscard]] std::vector<Index> free_variables() const;
  double newton_step(const std::vector<Index>& free);

  Backend<Real>* backend_;
  Team* team_;
  std::vector<Index> rows_;
  Matrix face_coordinates_;
  Index stride_ = 0;
  simd::AlignedBuffer<Real> vectors_;
  Vector lower_;
  Vector upper_;
  Vector beta_;
  SmoProblem<Real> problem_{};
};

}  // namespace fairmargin
