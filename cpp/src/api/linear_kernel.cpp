#include "api/linear_kernel.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "linear/linear_solver.hpp"

namespace fairmargin {
namespace {

/// Up to this, the decomposition is first tried alone.
constexpr Index kMostRowsForDualFirst = 300;
// The primal's relative gap: near rounding where each step gains digits, and otherwise a share of
// the dual's tolerance.
constexpr double kFactoredTolerance = 1e-11;
constexpr double kFirstOrderToleranceShare = 1e-2;

/// On unscaled columns Σβx cancels, and only the primal model keeps its digits.
bool is_sound(const KernelSvmResult& dual, const KernelData& data, double tolerance) {
  constexpr double kUnitRounding = 1e-16;
  constexpr double kFinestTolerance = 1e-7;
  constexpr double kNegligibleShare = 0.01;
  const double rounding =
      kUnitRounding * data.largest_diagonal * as_vector(dual.coefficients).norm();
  return dual.certificate.status == Status::kOptimal &&
         rounding < kNegligibleShare * std::max(tolerance, kFinestTolerance);
}

struct Primal {
  std::vector<double> alpha;
  LinearResult result;
};

Primal solve_primal(const TrainingSet& data, double tolerance, Index max_iterations, Team& team) {
  LocalRows rows(data, team);
  LinearFit fit(*rows.passes.newton, data.bands, team);
  fit.tolerance = curvature_for(rows.sweep) == Curvature::kFull
                      ? kFactoredTolerance
                      : kFirstOrderToleranceShare * tolerance;
  fit.max_iterations = max_iterations;
  std::vector<double> alpha = solve_linear(fit, rows, MarginLoss::kHinge);
  fit.tolerance = tolerance;
  return {.alpha = std::move(alpha), .result = result_of(fit, rows.sweep)};
}

}  // namespace

KernelSvmResult solve_linear_kernel(KernelSvmSolver& solver, double tolerance, Team& team) {
  const KernelData& data = solver.data();
  if (data.size() <= kMostRowsForDualFirst) {
    KernelSvmResult result = solver.solve(1.0);
    if (is_sound(result, data, tolerance)) return result;
  }
  auto [alpha, primal] = solve_primal(data, tolerance, solver.max_iterations(), team);
  KernelSvmResult result = solver.solve_from(alpha, primal.certificate.iterations);
  if (!is_sound(result, data, tolerance) && primal.certificate.status == Status::kOptimal) {
    result.certificate = primal.certificate;
    result.weights = std::move(primal.weights);
    result.intercept = primal.intercept;
    result.scores = std::move(primal.scores);
  }
  return result;
}

}  // namespace fairmargin
