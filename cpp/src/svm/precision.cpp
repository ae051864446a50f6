#include "svm/precision.hpp"

#include "svm/certificate.hpp"
#include "svm/tile_solver.hpp"

namespace fairmargin {
namespace {

/// Up to this, float64 takes no time worth saving.
constexpr Index kMostRowsForFloat64 = 256;
constexpr double kFinestFloat32Tolerance = 1e-4;
/// Of gamma ‖x‖², whose rounding error goes into the kernel's exponent.
constexpr double kLargestScaledNorm = 1e4;
// In tolerances. The first is for a bound, which real errors stay far below.
constexpr double kLargestWorstError = 10;
constexpr double kLargestScoreError = 0.5;
constexpr double kLargestConstraintResidual = 0.05;

/// Whether products of a few such values stay within float32's range.
bool moderate(double value) {
  return 1e-12 < value && value < 1e12;
}

}  // namespace

bool float32_may_do(const KernelSvmSettings& settings, const KernelData& data, double cost_scale) {
  const Kernel& kernel = settings.kernel;
  // Independent errors in the kernel add up like the coefficients' norm, which the costs bound.
  const double cost_norm = cost_scale * as_vector(data.costs).norm();
  const double worst_error = kKernelNoise<float> * data.largest_diagonal * cost_norm;
  return (kernel.kind == KernelKind::kRbf || kernel.kind == KernelKind::kPolynomial) &&
         data.size() > kMostRowsForFloat64 && settings.tolerance >= kFinestFloat32Tolerance &&
         moderate(kernel.gamma) && moderate(data.largest_diagonal) && moderate(cost_norm) &&
         kernel.gamma * data.largest_norm < kLargestScaledNorm &&
         worst_error < kLargestWorstError * settings.tolerance;
}

bool float32_did(const Solution& solution, const DualState& state, double score_error,
                 double tolerance) {
  return solution.violation_width <= tolerance && score_error <= kLargestScoreError * tolerance &&
         solution.certificate.constraint_residual <= kLargestConstraintResidual * tolerance &&
         gap_with_rounding(solution, state, score_error) <=
             tolerance * solution.certificate.objective;
}

}  // namespace fairmargin
