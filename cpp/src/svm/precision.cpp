#include "svm/precision.hpp"

#include <cmath>
#include <numbers>

#include "kernel/feature_kernel.hpp"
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

// Integers pay where products take most of the time, and there are enough of them.
constexpr Index kFewestColumnsForIntegers = 48;
constexpr Index kFewestRowsForIntegers = 2048;
/// In tolerances: the bound on the deviation of a score's error from rounding the rows.
constexpr double kLargestIntegerError = 0.2;
constexpr Index kSampledPairs = 128;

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

// Rounding moves an entry of z by unit / √12, and so K(x, z) by that times 2γ ‖x - z‖ K. The rows'
// errors are independent, so they add up as the coefficients' norm does, which the costs bound.
bool integers_may_do(const KernelSvmSettings& settings, const KernelData& data, double cost_scale,
                     InstructionSet set) {
  const double gamma = settings.kernel.gamma;
  const Rows<double>& rows = *data.rows;
  if (settings.kernel.kind != KernelKind::kRbf || !rows.dense() || !has_integer_products(set) ||
      rows.columns() < kFewestColumnsForIntegers || rows.size() < kFewestRowsForIntegers ||
      std::numbers::log2e * gamma * data.largest_norm > -0.5 * kFarOffset<float>) {
    return false;
  }
  const std::vector<Index> sample = evenly_spaced(kSampledPairs + 1, rows.size());
  double mean_square = 0.0;
  for (Index k = 0; k < kSampledPairs; ++k) {
    const double distance = squared_distance(rows[sample[k]], rows[sample[k + 1]]);
    mean_square += 4 * gamma * gamma * distance * std::exp(-2 * gamma * distance) / kSampledPairs;
  }
  const double error = IntegerRows::typical_unit(rows) * std::sqrt(mean_square / 12) * cost_scale *
                       as_vector(data.costs).norm();
  return error < kLargestIntegerError * settings.tolerance;
}

bool float32_did(const Solution& solution, const DualState& state, double score_error,
                 double tolerance) {
  return solution.violation_width <= tolerance && score_error <= kLargestScoreError * tolerance &&
         solution.certificate.constraint_residual <= kLargestConstraintResidual * tolerance &&
         gap_with_rounding(solution, state, score_error) <=
             tolerance * solution.certificate.objective;
}

}  // namespace fairmargin
