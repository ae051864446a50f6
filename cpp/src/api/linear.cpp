#include "fairmargin/linear.hpp"

#include <stdexcept>

#include "api/many_classes.hpp"
#include "api/prepared_rows.hpp"
#include "data/classes.hpp"
#include "linear/group_models.hpp"
#include "linear/linear_solver.hpp"
#include "linear/sparse/sparse_solver.hpp"
#include "linear/sparse/support.hpp"
#include "rates/folds.hpp"
#include "rates/group_model_means.hpp"
#include "rates/rate_bounds.hpp"

namespace fairmargin {
namespace {

TrainingSet training_set_of(Problem problem, const std::optional<UsedColumns>& used,
                            const LinearSettings& settings, const Execution& execution) {
  const MarginLoss loss = margin_loss_of(settings, problem.costs.size());
  if (problem.classes != 0) {
    check_classes(problem);
  } else if ((loss == MarginLoss::kSquared) == problem.targets.empty()) {
    throw std::invalid_argument("The squared loss needs targets, and no other takes them.");
  }
  if (used) problem.features = used->matrix();
  Team team(execution);
  return {problem, linear_preparation(settings), team,
          loss == MarginLoss::kFbi ? settings.strengths : std::span<const double>{}};
}

LinearResult fit_one_output(const Problem& problem, const TrainingSet& data,
                            const LinearSettings& settings, Team& team) {
  const MarginLoss loss = margin_loss_of(settings, problem.costs.size());
  require_both_classes(data);
  LocalRows rows(data, team);
  LinearFit fit = begin_fit(*rows.passes.newton, data.bands, settings, team);
  const bool is_to_solve = start_warm(fit, *rows.passes.newton, data.shift, settings, loss);
  if (is_to_solve && is_sparse(settings)) {
    solve_sparse(fit, rows.sweep, loss);
    if (bounds_rates(settings)) return search_support(fit, problem, data, settings, loss);
  } else if (is_to_solve) {
    solve_linear(fit, rows, loss);
  }
  LinearResult result = end_fit(fit, rows.passes, problem, data.shift, settings, loss);
  result.scores = data.expand(rows.sweep.scores(fit.model));
  return result;
}

}  // namespace

PreparedRows::PreparedRows(const Problem& problem, const LinearSettings& settings,
                           const Execution& execution)
    : used_(UsedColumns::of(problem.features)),
      data_(training_set_of(problem, used_, settings, execution)) {}

std::vector<LinearResult> PreparedRows::fit(const Problem& problem, LinearSettings settings,
                                            const Execution& execution, bool is_first) const {
  check_columns(problem, settings);
  if (problem.classes != 0) check_classes(problem);
  const std::vector<double> start =
      used_ ? used_->narrow(settings.warm_start) : std::vector<double>{};
  std::vector<WeightSign> signs;
  if (used_ && !settings.signs.empty()) {
    for (const Column column : used_->columns()) signs.push_back(settings.signs[column]);
  }
  if (used_) {
    settings.warm_start = start;
    settings.signs = signs;
  }
  const auto own = is_first ? std::nullopt : std::optional(data_.reweighted(problem));
  const TrainingSet& data = own ? *own : data_;
  Team team(execution);
  return on_all_columns(problem.classes == 0
                            ? std::vector{fit_one_output(problem, data, settings, team)}
                            : fit_linear_classes(problem, data, settings, team));
}

std::vector<LinearResult> PreparedRows::group_models(const Problem& problem, double rows,
                                                     std::span<const double> sparse_model,
                                                     const Execution& execution) const {
  if (problem.classes != 0) check_classes(problem);
  check_problem(problem);
  const GroupModelMeans means(problem);
  const TrainingSet data = data_.reweighted(means.problem());
  Team team(execution);
  std::vector<Index> columns = index_range(data.rows->columns());
  std::optional<TrainingSet> narrow;
  if (!sparse_model.empty()) {
    check_columns(problem, {.strengths = {}, .progress = {}, .warm_start = sparse_model});
    columns = support_of(as_vector(used_ ? used_->narrow(sparse_model)
                                         : std::vector(sparse_model.begin(), sparse_model.end())));
    narrow = data.narrowed(columns, team);
  }
  RowSweep sweep(narrow ? *narrow : data, team);
  const Matrix models = linear_group_models(*local_newton_passes(sweep), curvature_for(sweep), rows,
                                            problem.classes == 0, team);
  std::vector<LinearResult> results;
  for (const auto model : models.colwise())
    results.push_back(on_columns(model, columns, data, sweep));
  return on_all_columns(std::move(results));
}

std::vector<Index> PreparedRows::copies(const Execution& execution) const {
  Team team(execution);
  return resampled_copies(data_, team);
}

std::vector<LinearResult> PreparedRows::on_all_columns(std::vector<LinearResult> results) const {
  for (LinearResult& result : results) {
    if (used_) result.weights = used_->expand(result.weights);
  }
  return results;
}

std::vector<LinearResult> fit_linear(const Problem& problem, const LinearSettings& settings,
                                     const Execution& execution) {
  return PreparedRows(problem, settings, execution).fit(problem, settings, execution, true);
}

}  // namespace fairmargin
