#include "fairmargin/linear.hpp"

#include <stdexcept>

#include "data/used_columns.hpp"
#include "linear/linear_solver.hpp"

namespace fairmargin {

LinearResult fit_linear(const Problem& problem, const LinearSettings& settings,
                        const Execution& execution) {
  if (const auto used = UsedColumns::of(problem.features)) {
    Problem narrow = problem;
    narrow.features = used->matrix();
    LinearResult result = fit_linear(narrow, settings, execution);
    result.weights = used->expand(result.weights);
    return result;
  }
  const MarginLoss loss = margin_loss_of(settings, problem.costs.size());
  if ((loss == MarginLoss::kSquared) == problem.targets.empty()) {
    throw std::invalid_argument("The squared loss needs targets, and no other takes them.");
  }
  Team team(execution);
  const TrainingSet data(problem, linear_preparation(settings), team,
                         loss == MarginLoss::kFbi ? settings.strengths : std::span<const double>{});
  require_both_classes(data);
  LocalRows rows(data, team);
  LinearFit fit = begin_fit(*rows.passes.newton, data.bands, settings, team);
  solve_linear(fit, rows, loss);
  LinearResult result = end_fit(fit, rows.passes, problem, data.shift, settings, loss);
  result.scores = data.expand(rows.sweep.scores(fit.model));
  return result;
}

}  // namespace fairmargin
