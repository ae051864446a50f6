#include "api/linear_blocks.hpp"

#include <stdexcept>

#include "linear/group_models.hpp"
#include "linear/linear_solver.hpp"
#include "linear/remote/remote_rows.hpp"

namespace fairmargin {

LinearResult fit_linear_in_blocks(const Problem& problem, const PassRunner& run,
                                  const LinearSettings& settings, const Execution& execution) {
  if (problem.classes != 0) throw std::invalid_argument("Blocks take two classes at most.");
  check_layout(problem.features);
  check_columns(problem, settings);
  if (is_sparse(settings)) {
    throw std::invalid_argument(
        "l1_ratio and monotonic_cst are not supported on Dask collections: fit rows in memory.");
  }
  const MarginLoss loss = margin_loss_of(settings, problem.costs.size());
  if (loss == MarginLoss::kSquared) {
    require_a_cost(problem.costs);
  } else {
    require_both_classes(problem.signs, problem.costs);
  }
  const Bands bands = checked_bands(problem.constraints.band_starts, problem.constraints.epsilon);
  Team team(execution);
  const Shift shift = settings.has_intercept
                          ? median_shift(problem.features, index_range(row_count(problem.features)))
                          : Shift{};
  const RowPasses passes =
      remote_passes(run, column_count(problem.features) + 1, bands.means(), shift);
  NewtonPasses& rows = *passes.newton;

  // First-order methods save arithmetic by making many more passes, which is a bad trade here.
  const Curvature curvature =
      rows.width() <= kWidestFactored ? Curvature::kFull : Curvature::kDiagonal;
  LinearFit fit = begin_fit(rows, bands, settings, team);
  if (start_warm(fit, rows, shift, settings, loss)) {
    if (loss == MarginLoss::kHinge) {
      run_interior_point(fit, rows, *passes.barrier, curvature);
    } else {
      run_newton(fit, rows, loss, curvature);
    }
  }
  return end_fit(fit, passes, problem, shift, settings, loss);
}

std::vector<LinearResult> group_models_in_blocks(const Problem& problem, const PassRunner& run,
                                                 double rows, const Execution& execution) {
  check_layout(problem.features);
  Team team(execution);
  const Shift shift = median_shift(problem.features, index_range(row_count(problem.features)));
  const Index width = column_count(problem.features) + 1;
  const Index means = checked_bands(problem.constraints.band_starts, 0.0).means();
  const Matrix models = linear_group_models(
      *remote_passes(run, width, means, shift).newton,
      width <= kWidestFactored ? Curvature::kFull : Curvature::kDiagonal, rows, true, team);
  std::vector<LinearResult> results;
  for (const auto model : models.colwise()) results.push_back(unshifted_model(model, shift));
  return results;
}

}  // namespace fairmargin
