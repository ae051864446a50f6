// Most weights of a sparse model stay at zero, so the problem is solved on the columns that may
// not. A pass over all columns then proves the model optimal, or finds more of them.
#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "linear/sparse/sparse_solver.hpp"
#include "linear/sparse/step.hpp"
#include "linear/sparse/support.hpp"

namespace fairmargin {
namespace {

constexpr Index kFirstWorkingSet = 60;
constexpr Index kMostAddedPerWeight = 4;
/// With so few columns, or passes that form the Hessian so cheaply, all columns are one set.
constexpr Index kNarrowProblem = 500;
constexpr double kCheapHessian = 8.0;
/// A working set is solved to this share of the whole problem's gap.
constexpr double kShareOfGap = 0.1;
/// Or until a step gains this share of the first, as the gap is slow to show progress.
constexpr double kShareOfGain = 0.3;
constexpr Index kHingeSetPerWeight = 3;
constexpr double kSharpnessOfNewSet = 10.0;
constexpr Index kMostWorkingSets = 200;
/// Of the largest sum of a slope's terms.
constexpr double kSlopeRounding = 1e-14;

void set_scales(LinearFit& fit, RowSweep& rows) {
  const Sums sums = rows.run(0, Curvature::kDiagonal, [&](const RowBlock& block, Sums& part) {
    rows.kernels().add_squares(block, &rows.costs()[block.first], part.curvature.data());
  });
  const double total_cost = rows.costs().sum();
  Vector squares = sums.curvature.col(0);
  if (!squares.allFinite()) {
    throw std::invalid_argument("The squares of X overflow. X needs scaling: scale the features.");
  }
  // A row that costs nothing may still be in a mean.
  if (fit.bands.means() > 0) squares += total_cost * fit.normals.cwiseAbs2().rowwise().maxCoeff();
  fit.slope_rounding = kSlopeRounding * std::sqrt(total_cost) * squares.cwiseSqrt();
  fit.column_scales = squares.cwiseMax(1e-140);
  fit.column_scales.head(squares.size() - 1).array() += fit.form.ridge;
}

/// The support, and the columns that are nearest to joining it. The distance is that of gap-safe
/// screening (Fercoq, Gramfort and Salmon, 2015): from the dual point to the column's constraint.
std::vector<Index> choose_columns(const LinearFit& fit, const Vector& model, const Vector& descent,
                                  Index least_size) {
  std::vector<Index> columns = support_of(model);
  const Vector nearness = fit.prices.excess(descent).cwiseQuotient(fit.column_scales.cwiseSqrt());
  std::vector<Index> others = index_range(model.size() - 1);
  std::erase_if(others, [&](Index j) { return model[j] != 0.0 || !std::isfinite(nearness[j]); });
  const Index violators = std::ranges::count_if(others, [&](Index j) { return nearness[j] > 0.0; });
  const Index support = std::ssize(columns);
  const Index added =
      std::clamp(violators + violators / 4, support / 8, kMostAddedPerWeight * support);
  const Index size = std::max(least_size, support + added);
  const auto end = others.begin() + std::min(std::ssize(others), size - std::ssize(columns));
  std::ranges::nth_element(others, end, {}, [&](Index j) { return std::pair(-nearness[j], j); });
  columns.insert(columns.end(), others.begin(), end);
  std::ranges::sort(columns);
  return columns;
}

void solve_on(const std::vector<Index>& columns, double tolerance, LinearFit& fit,
              const RowSweep& rows, MarginLoss loss, ProximalState& state) {
  const std::vector<Index> places = with_intercept(columns, rows.width());
  LinearFit part = fit.narrowed(places);
  part.objective = std::numeric_limits<double>::infinity();
  part.lower_bound = 0.0;
  part.tolerance = tolerance;
  part.progress = {};
  const TrainingSet data = rows.data().narrowed(columns, *fit.team);
  RowSweep narrow_rows(data, *fit.team);
  state.model = Vector(state.model(places));
  run_proximal_newton(part, narrow_rows, loss, state);
  const auto widened = [&](const Vector& narrow) {
    Vector wide = Vector::Zero(rows.width());
    wide(places) = narrow;
    return wide;
  };
  state.model = widened(state.model);
  if (part.objective <= fit.objective) {
    fit.objective = part.objective;
    fit.model = widened(part.model);
  }
  fit.iterations = part.iterations;
  fit.gave_up = part.gave_up;
}

}  // namespace

void solve_sparse(LinearFit& fit, RowSweep& rows, MarginLoss loss) {
  set_scales(fit, rows);
  ProximalState state{.model = feasible_with_zeros(fit, fit.model, fit.column_scales),
                      .multipliers = Vector::Zero(fit.bands.means())};
  if (loss == MarginLoss::kLogistic && fit.form.has_intercept && state.model.isZero(0.0)) {
    const auto is_positive = as_vector(rows.data().signs).array() > 0.0;
    const auto costs = as_vector(rows.data().costs).array();
    state.model.tail<1>()[0] =
        std::log(is_positive.select(costs, 0.0).sum() / is_positive.select(0.0, costs).sum());
  }
  const bool is_hinge = loss == MarginLoss::kHinge;
  if (is_hinge) state.rounding.centres = state.rounding.shares = Vector::Zero(rows.data().size());
  const bool is_narrow =
      rows.width() <= kFirstWorkingSet ||
      (rows.width() <= kNarrowProblem &&
       rows.work(Curvature::kFull) <= kCheapHessian * rows.work(Curvature::kNone));
  if (is_narrow || fit.form.lasso == 0.0) return run_proximal_newton(fit, rows, loss, state);

  const auto passes = local_newton_passes(rows, is_hinge ? &state.rounding : nullptr);
  std::vector<Index> columns;
  Index least_size = kFirstWorkingSet;
  double last_gap = 2.0;
  double last_objective = std::numeric_limits<double>::infinity();
  bool was_finest = false;
  for (Index round = 0; round < kMostWorkingSets; ++round) {
    const Sums sums = passes->derivatives(loss, state.model, Curvature::kNone);
    if (round == 0 || (state.enough_gain > 0.0 && !is_hinge)) fit.offer_model(state.model, sums);
    const Vector descent = fit.offer_dual(sums, state.multipliers);
    const double gap = fit.relative_gap();
    const double objective = fit.objective;
    if (fit.progress) fit.progress(fit.iterations, gap);
    if (gap <= fit.tolerance || fit.out_of_budget()) return;
    Vector outside = fit.prices.excess(descent) - fit.slope_rounding;
    for (const Index j : columns) outside[j] = 0.0;
    const bool is_complete = round > 0 && !(outside.head(rows.width() - 1).maxCoeff() > 0.0);
    if (is_complete && was_finest && gap >= last_gap) return;  // Rounding holds the gap open.
    // The multipliers of a set that cannot move the means are arbitrary, and so is the next set.
    if (objective >= last_objective) least_size = std::min(rows.width(), 2 * least_size);
    if (!is_complete && is_hinge) {
      // A linear programme's optimum jumps with each new column, and a sharp corner makes that
      // slow.
      least_size = std::max(least_size, kHingeSetPerWeight * std::ssize(support_of(state.model)));
      state.rounding.sharpness = std::min(state.rounding.sharpness, kSharpnessOfNewSet);
    }
    if (!is_complete) columns = choose_columns(fit, state.model, descent, least_size);
    const double rough = gap * std::min(kShareOfGap, is_hinge ? 1.0 : is_complete ? 0.0 : gap);
    was_finest = is_complete && rough <= fit.tolerance;
    state.enough_gain = is_complete ? 0.0 : kShareOfGain;
    solve_on(columns, std::max(rough, 0.9 * fit.tolerance), fit, rows, loss, state);
    last_gap = gap;
    last_objective = objective;
  }
  fit.gave_up = true;
}

}  // namespace fairmargin
