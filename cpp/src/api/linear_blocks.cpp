#include "api/linear_blocks.hpp"
#include "linear/linear_solver.hpp"
#include "linear/remote/remote_rows.hpp"

namespace fairmargin {

LinearResult fit_linear_in_blocks(const ProblemSummary& problem, const PassRunner& run,
                                  const LinearSettings& settings, const Execution& execution) {
  check_layout(problem.sample);
  const MarginLoss loss = margin_loss_of(settings, problem.costs.size());
  require_both_classes(problem.signs, problem.costs);
  const Bands bands = checked_bands(problem.band_starts, problem.epsilon);
  Team team(execution);
  const Shift shift = median_shift(problem.sample, index_range(row_count(problem.sample)));
  const RowPasses passes =
      remote_passes(run, column_count(problem.sample) + 1, bands.means(), shift);
  NewtonPasses& rows = *passes.newton;

  // First-order methods save arithmetic by making many more passes, which is a bad trade here.
  const Curvature curvature =
      rows.width() <= kWidestFactored ? Curvature::kFull : Curvature::kDiagonal;
  LinearFit fit = begin_fit(rows, bands, settings, team);
  if (loss == MarginLoss::kHinge) {
    run_interior_point(fit, rows, *passes.barrier, curvature);
  } else {
    run_newton(fit, rows, loss, curvature);
  }
  return end_fit(fit, passes, bands, shift, settings, loss, curvature);
}

}  // namespace fairmargin
