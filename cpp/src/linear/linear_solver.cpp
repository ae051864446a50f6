#include "linear/linear_solver.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "fairmargin/linear.hpp"
#include "linear/bounded_fit.hpp"
#include "linear/coordinate_descent.hpp"
#include "search/optimism.hpp"

namespace fairmargin {
namespace {

// A Hessian is factored from the start if it is this narrow, or costs fewer passes than this.
constexpr Index kAlwaysFactored = 200;
constexpr double kMostPassesPerFactorisation = 150;
// The budgets of the first-order methods.
constexpr double kFactorisationsOfPatience = 5;
constexpr double kEndlessPatience = 1e9;
constexpr double kMostEpochs = 2000;
constexpr double kMostProducts = 2e4;
/// Tighter than the FBI-loss itself needs, to leave room for costs and squared features.
constexpr double kLargestStrength = 200;

/// The cost of one iteration that factors the Hessian, in passes over the rows.
double passes_per_factorisation(const RowSweep& rows, Index outputs = 1) {
  const auto width = static_cast<double>(outputs * rows.width());
  const auto blocks = static_cast<double>(std::max<Index>(1, outputs * (outputs - 1) / 2));
  return (blocks * rows.work(Curvature::kFull) + width * width * width / 12) /
         (static_cast<double>(outputs) * rows.work(Curvature::kNone));
}

/// Coordinate descent takes rows at random and on one thread, which is slow once they outgrow the
/// caches. Conjugate gradients stream them, and need few passes while no single row dominates.
bool suits_conjugate_gradients(const RowSweep& rows) {
  constexpr double kMostCachedWork = 4e6;
  constexpr double kMostCostTimesNorm = 2.0;
  if (rows.work(Curvature::kNone) <= kMostCachedWork) return false;
  const TrainingSet& data = rows.data();
  double total = 0.0;
  for (Index i = 0; i < data.size(); ++i) total += data.costs[i] * squared_norm((*data.rows)[i]);
  return total <= kMostCostTimesNorm * static_cast<double>(data.size());
}

}  // namespace

LinearResult unshifted_model(const Vector& model, const Shift& shift) {
  return {.certificate = {},
          .weights = {model.begin(), model.end() - 1},
          .intercept = model[model.size() - 1] - dot(shift.as_row(), model.data()),
          .scores = {}};
}

MarginLoss margin_loss_of(const LinearSettings& settings, std::size_t costs) {
  if (!(settings.tolerance > 0.0)) throw std::invalid_argument("The tolerance must be positive.");
  const bool is_hinge =
      settings.loss == LinearLoss::kHinge || settings.loss == LinearLoss::kSquaredHinge;
  if (is_hinge && !settings.is_penalised)
    throw std::invalid_argument("A hinge loss needs a finite C.");
  if (bounds_rates(settings) &&
      (!settings.has_intercept || settings.loss == LinearLoss::kSquared)) {
    throw std::invalid_argument("Bounds on rates need a classifier with an intercept.");
  }
  switch (settings.loss) {
    case LinearLoss::kSquared:
      return MarginLoss::kSquared;
    case LinearLoss::kHinge:
      return MarginLoss::kHinge;
    case LinearLoss::kSquaredHinge:
      return MarginLoss::kSquaredHinge;
    case LinearLoss::kLogistic:
      return MarginLoss::kLogistic;
    case LinearLoss::kFbi:
      break;
  }
  const auto in_range = [](double strength) {
    return 0.0 <= strength && strength <= kLargestStrength;
  };
  if (settings.strengths.size() != costs || !std::ranges::all_of(settings.strengths, in_range)) {
    throw std::invalid_argument("Each row needs xi * ln(ratio) between 0 and 200: lower xi.");
  }
  return std::ranges::all_of(settings.strengths, [](double strength) { return strength == 0.0; })
             ? MarginLoss::kLogistic
             : MarginLoss::kFbi;
}

Curvature curvature_for(const RowSweep& rows, Index outputs, Index further_solves) {
  const Index width = outputs * rows.width();
  const bool cheap = width <= kAlwaysFactored ||
                     (width <= kWidestFactored &&
                      passes_per_factorisation(rows, outputs) <
                          kMostPassesPerFactorisation * static_cast<double>(1 + further_solves));
  return cheap ? Curvature::kFull : Curvature::kDiagonal;
}

std::vector<double> solve_linear(LinearFit& fit, LocalRows& rows, MarginLoss loss) {
  Curvature curvature = curvature_for(rows.sweep);
  std::vector<double> alpha;
  if (curvature == Curvature::kDiagonal) {
    // First-order methods are tried for as long as a few factorisations would take, if those are
    // possible at all. Ill-conditioned problems then fall back on them.
    const bool can_factor = rows.sweep.width() <= kWidestFactored;
    const double patience = can_factor
                                ? kFactorisationsOfPatience * passes_per_factorisation(rows.sweep)
                                : kEndlessPatience;
    if (loss == MarginLoss::kHinge ||
        (loss == MarginLoss::kSquaredHinge && !suits_conjugate_gradients(rows.sweep))) {
      const double epochs = std::min(patience, kMostEpochs);
      alpha = run_coordinate_descent(fit, rows.sweep, loss, static_cast<Index>(epochs));
    } else if (can_factor) {
      fit.max_products = static_cast<Index>(std::min(patience, kMostProducts));
      run_newton(fit, *rows.passes.newton, loss, curvature);
      fit.gave_up = false;
    }
    if (fit.relative_gap() <= fit.tolerance) return alpha;
    if (can_factor) curvature = Curvature::kFull;
  }
  if (loss != MarginLoss::kHinge) {
    run_newton(fit, *rows.passes.newton, loss, curvature);
    return alpha;
  }
  if (fit.out_of_budget() && !alpha.empty()) return alpha;
  run_interior_point(fit, *rows.passes.newton, *rows.passes.barrier, curvature);
  return rows.barrier_point.vertex();
}

LinearResult result_of(const LinearFit& fit, RowSweep& rows) {
  const TrainingSet& data = rows.data();
  LinearResult result = unshifted_model(fit.model, data.shift);
  result.certificate = fit.certificate();
  result.scores = data.expand(rows.scores(fit.model));
  return result;
}

LinearFit begin_fit(LossPasses& rows, const Bands& bands, const LinearSettings& settings,
                    Team& team) {
  LinearFit fit(rows, bounds_rates(settings) ? Bands{} : bands, team);
  const double penalty = settings.is_penalised ? 1.0 : 0.0;
  fit.form = {.ridge = penalty * (1.0 - settings.l1_ratio),
              .has_intercept = settings.has_intercept,
              .lasso = penalty * settings.l1_ratio};
  if (is_sparse(settings))
    fit.prices = {rows.width(), fit.form.lasso, settings.signs, settings.has_intercept};
  fit.tolerance = settings.tolerance;
  fit.max_iterations = settings.max_iterations;
  fit.progress = settings.progress;
  return fit;
}

void check_columns(const Problem& problem, const LinearSettings& settings) {
  if (!(settings.l1_ratio >= 0.0) || settings.l1_ratio > 1.0)
    throw std::invalid_argument("l1_ratio must be from 0 to 1.");
  if (!settings.signs.empty() && std::ssize(settings.signs) != column_count(problem.features))
    throw std::invalid_argument("Each column needs one sign.");
  if (is_sparse(settings) && (problem.classes != 0 || settings.loss == LinearLoss::kFbi)) {
    throw std::invalid_argument(
        "l1_ratio and monotonic_cst are not supported for more than two classes, or the FBI-loss.");
  }
  const std::span<const double> start = settings.warm_start;
  if (!start.empty() &&
      (problem.classes != 0 || std::ssize(start) != column_count(problem.features) + 1)) {
    throw std::invalid_argument("A warm start is one output's weights and then its intercept.");
  }
}

bool start_warm(LinearFit& fit, LossPasses& rows, const Shift& shift,
                const LinearSettings& settings, MarginLoss loss) {
  if (settings.warm_start.empty()) return true;
  Vector model = Eigen::Map<const Vector>(settings.warm_start.data(), rows.width());
  model[model.size() - 1] += dot(shift.as_row(), model.data());
  if (fit.bands.means() > 0 && fit.prices.empty()) {  // A sparse fit keeps the zeros as it does so.
    BandSolver projection(fit.bands, *fit.team);
    projection.set_gram_of(fit.normals, 1e-14);
    model -= product(fit.normals, projection.solve(fit.means_at(model)));
  }
  fit.model = model;
  if (settings.max_iterations != 0) return true;
  fit.offer_model(model, rows.derivatives(loss, model, Curvature::kNone));
  return false;
}

LinearResult end_fit(LinearFit& fit, const RowPasses& passes, const Problem& problem,
                     const Shift& shift, const LinearSettings& settings, MarginLoss loss) {
  Status status = fit.certificate().status;
  double optimism = 0.0;
  if (bounds_rates(settings) && !problem.constraints.rows.empty()) {
    const RateBounds bounds(problem, settings.rate_limits);
    const Vector start = fit.model;
    status = bound_rates(fit, passes, bounds, loss);
    if (!settings.mean_noise.empty() && fit.model != start) {
      optimism =
          search_optimism(bounds, *passes.rates, start, fit.model, settings.mean_noise, *fit.team);
    }
  }
  LinearResult result = unshifted_model(fit.model, shift);
  result.optimism = optimism;
  result.certificate = fit.certificate();
  result.certificate.status = status;
  if (loss == MarginLoss::kFbi || !settings.is_penalised)
    result.certificate.duality_gap = std::nan("");
  return result;
}

}  // namespace fairmargin
