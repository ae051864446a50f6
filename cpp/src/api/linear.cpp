#include "fairmargin/linear.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "api/many_classes.hpp"
#include "api/prepared_rows.hpp"
#include "data/classes.hpp"
#include "linear/group_models.hpp"
#include "linear/linear_solver.hpp"
#include "linear/sparse/own_parts.hpp"
#include "linear/sparse/sparse_solver.hpp"
#include "linear/sparse/support.hpp"
#include "rates/folds.hpp"
#include "rates/group_model_means.hpp"
#include "rates/rate_bounds.hpp"

namespace fairmargin {
namespace {

/// Each job holds a few vectors for each of its means. Larger jobs take turns, to save memory.
constexpr Index kMostValuesSideBySide = Index{1} << 22U;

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

template <class Job, class Run>
std::vector<std::vector<LinearResult>> PreparedRows::run_each(std::span<const Job> jobs,
                                                              const Execution& execution,
                                                              const Run& run) const {
  std::vector<std::vector<LinearResult>> results(jobs.size());
  const auto is_light = [&](const Job& job) {
    const Index vectors = std::ssize(job.problem.constraints.starts) + 1;
    return vectors * std::max<Index>(1, job.problem.classes) * data_.rows->columns() <=
           kMostValuesSideBySide;
  };
  const auto run_one = [&](Index job, Team& team) { results[job] = run(jobs[job], team); };
  Team team(execution);
  if (std::ranges::all_of(jobs, is_light)) {
    team.for_each_job(std::ssize(jobs), run_one);
  } else {
    for (Index job = 0; job < std::ssize(jobs); ++job) run_one(job, team);
  }
  return results;
}

std::vector<LinearResult> PreparedRows::fit_first(const Problem& problem,
                                                  const LinearSettings& settings,
                                                  const Execution& execution) const {
  Team team(execution);
  return fit_on(data_, {.problem = problem, .settings = settings}, team);
}

std::vector<std::vector<LinearResult>> PreparedRows::fit(std::span<const FitJob> jobs,
                                                         const Execution& execution) const {
  return run_each(jobs, execution, [&](const FitJob& job, Team& team) {
    if (job.problem.classes != 0) check_classes(job.problem);
    return fit_on(data_.reweighted(job.problem), job, team);
  });
}

std::vector<LinearResult> PreparedRows::fit_on(const TrainingSet& data, const FitJob& job,
                                               Team& team) const {
  const Problem& problem = job.problem;
  LinearSettings settings = job.settings;
  check_columns(problem, settings);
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
  return on_all_columns(problem.classes == 0
                            ? std::vector{fit_one_output(problem, data, settings, team)}
                            : fit_linear_classes(problem, data, settings, team));
}

std::vector<std::vector<LinearResult>> PreparedRows::group_models(
    std::span<const GroupModelJob> jobs, double rows, const Execution& execution) const {
  return run_each(jobs, execution, [&](const GroupModelJob& job, Team& team) {
    return group_models_of(job, rows, team);
  });
}

std::vector<LinearResult> PreparedRows::group_models_of(const GroupModelJob& job, double rows,
                                                        Team& team) const {
  const auto& [problem, sparse_model, scored] = job;
  if (problem.classes != 0) check_classes(problem);
  check_problem(problem);
  const auto exists = [count = std::ssize(problem.costs)](Index i) { return 0 <= i && i < count; };
  if (!std::ranges::all_of(scored, exists))
    throw std::invalid_argument("A row to be scored does not exist.");
  const GroupModelMeans means(problem);
  const TrainingSet data = data_.reweighted(means.problem());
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
  for (const auto model : models.colwise()) {
    LinearResult& result = results.emplace_back(on_columns(model, columns, data));
    for (const Index row : scored) {
      const Index i = data.merged_into[row];
      result.scores.push_back(i == TrainingSet::kIgnored
                                  ? std::nan("")
                                  : dot((*sweep.data().rows)[i], model.data()) +
                                        model[model.size() - 1]);
    }
  }
  return on_all_columns(std::move(results));
}

std::vector<double> PreparedRows::own_parts(const FitJob& job, const Execution& execution) const {
  LinearSettings settings = job.settings;
  check_columns(job.problem, settings);
  if (settings.warm_start.empty()) throw std::invalid_argument("The model is missing.");
  const std::vector<double> model =
      used_ ? used_->narrow(settings.warm_start) : std::vector<double>{};
  if (used_) settings.warm_start = model;
  Team team(execution);
  return sparse_own_parts(data_.reweighted(job.problem), settings,
                          margin_loss_of(settings, job.problem.costs.size()), team);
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
  return PreparedRows(problem, settings, execution).fit_first(problem, settings, execution);
}

}  // namespace fairmargin
