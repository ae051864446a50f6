// A kernel model can recite its training rows, so its rates are bounded out of fold. The free SVM's
// held-out scores and the held-out responses make a few columns, on which the linear search runs.
// The same combination of those models, fitted on all rows, is one kernel model.
#include "svm/out_of_fold.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "base/sparse_vector.hpp"
#include "data/training_set.hpp"
#include "linear/combination.hpp"
#include "rates/folds.hpp"
#include "svm/responses.hpp"

namespace fairmargin {
namespace {

/// The least cost with which a fit accepts a class.
constexpr double kLeastClassCost = 1e-100;

/// A fit needs each class to keep some cost outside every fold.
void require_two_folds_a_class(const Problem& problem, std::span<const Index> folds) {
  for (const int sign : {-1, 1}) {
    std::array<bool, kFolds> present{};
    for (std::size_t row = 0; row < folds.size(); ++row) {
      if (problem.signs[row] == sign && problem.costs[row] >= kLeastClassCost) {
        present[folds[row]] = true;
      }
    }
    if (std::ranges::count(present, true) < 2) {
      throw std::invalid_argument(
          "A kernel model's rates are measured out of fold, which needs two distinct rows a "
          "class.");
    }
  }
}

/// The model fitted without bounds on all rows, and its scores out of fold.
struct FreeFit {
  KernelSvmResult model;
  std::vector<double> held_out;
};

FreeFit fit_freely(const Problem& problem, KernelSvmSettings settings, const PlainFit& plain_fit,
                   std::span<const Index> folds) {
  const auto rows_where = [&](const auto& is_wanted) {
    std::vector<Index> rows = index_range(std::ssize(folds));
    std::erase_if(rows, [&](Index row) { return !is_wanted(row); });
    return rows;
  };
  Problem part = problem;
  part.constraints = {};
  const std::vector<Index> costless =
      rows_where([&](Index row) { return folds[row] >= 0 && problem.costs[row] == 0.0; });
  FreeFit free{.model = plain_fit(part, settings, costless),
               .held_out = std::vector<double>(folds.size(), std::nan(""))};
  Certificate& certificate = free.model.certificate;
  for (Index fold = 0; fold < kFolds; ++fold) {
    const std::vector<Index> scored = rows_where([&](Index row) { return folds[row] == fold; });
    std::vector<double> costs(problem.costs.begin(), problem.costs.end());
    std::vector<double> alpha = free.model.alpha;
    for (const Index row : scored) {
      costs[row] = 0.0;
      if (!alpha.empty()) alpha[row] = 0.0;
    }
    part.costs = costs;
    settings.warm_start = alpha;
    const KernelSvmResult result = plain_fit(part, settings, scored);
    for (const Index row : scored) free.held_out[row] = result.scores[row];
    if (result.certificate.status != Status::kOptimal) {
      certificate.status = result.certificate.status;
    }
    certificate.iterations += result.certificate.iterations;
    free.model.kernel_evaluations += result.kernel_evaluations;
  }
  return free;
}

Matrix beside(const std::vector<double>& scores, const Matrix& responses) {
  Matrix columns(responses.rows(), 1 + responses.cols());
  columns << as_vector(scores), responses;
  return columns;
}

/// The free model's lower bound stays valid, so the duality gap says how much the bounds cost.
void recompute_objective(const Problem& problem, KernelSvmResult& model) {
  double objective = 0.0;
  for (std::size_t row = 0; row < model.scores.size(); ++row) {
    if (std::isnan(model.scores[row])) continue;
    objective += 0.5 * model.coefficients[row] * (model.scores[row] - model.intercept) +
                 problem.costs[row] * std::max(0.0, 1.0 - problem.signs[row] * model.scores[row]);
  }
  Certificate& certificate = model.certificate;
  certificate.duality_gap += std::max(0.0, objective - certificate.objective);
  certificate.objective = objective;
  if (certificate.status == Status::kOptimal) certificate.status = Status::kSearched;
}

}  // namespace

KernelSvmResult fit_with_bounded_rates(const Problem& problem, const KernelSvmSettings& settings,
                                       const PlainFit& plain_fit, Team& team) {
  [[maybe_unused]] const TrainingSet checked(problem, Preparation::kNoFeatures, team);
  const RateBounds bounds(problem, settings.rate_limits, settings.max_gap);
  const std::vector<Index> folds =
      deal_folds(problem, settings.kernel.kind != KernelKind::kPrecomputed, team);
  require_two_folds_a_class(problem, folds);
  auto [model, held_out] = fit_freely(problem, settings, plain_fit, folds);

  if (!keeps_bounds(problem, held_out, bounds, team)) {
    // A landmark model must hold no other rows than its own.
    const std::vector<Index> candidates =
        settings.landmarks > 0 ? SparseVector::of(model.coefficients).rows : std::vector<Index>{};
    const Responses responses(problem, settings, folds, candidates, team);
    const Matrix columns = beside(held_out, responses.held_out());
    const Matrix fitted = beside(model.scores, responses.fitted());
    const Vector weights = combine_within(problem, bounds, columns, fitted, team);

    for (double& coefficient : model.coefficients) coefficient *= weights[0];
    model.intercept = weights[0] * model.intercept + weights[columns.cols()];
    responses.add_to(model, weights.segment(1, columns.cols() - 1));
    model.scores = combined(fitted, weights);
    held_out = combined(columns, weights);
    model.kernel_evaluations += responses.evaluations();
    recompute_objective(problem, model);
  }
  model.fitted_scores = std::exchange(model.scores, std::move(held_out));
  return model;
}

}  // namespace fairmargin
