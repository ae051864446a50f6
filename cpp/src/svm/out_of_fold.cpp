// A kernel model can memorise its training rows, so its rates are bounded out of fold. The
// unconstrained SVM's held-out scores and the held-out group models make a few columns, on which
// the linear search runs. The same combination of those models, fitted on all rows, is one kernel
// model. A caller who has a model with held-out scores may give it in the SVM's place.
#include "svm/out_of_fold.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "base/sparse_vector.hpp"
#include "data/classes.hpp"
#include "data/training_set.hpp"
#include "rates/folds.hpp"
#include "rates/group_model_means.hpp"
#include "search/combination.hpp"
#include "svm/group_models.hpp"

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

/// The model fitted without bounds on all rows, with its `scores` out of fold.
KernelSvmResult fit_unconstrained(const Problem& problem, KernelSvmSettings settings,
                                  const PlainFit& plain_fit, std::span<const Index> folds) {
  const auto rows_where = [&](const auto& is_wanted) {
    std::vector<Index> rows = index_range(std::ssize(folds));
    std::erase_if(rows, [&](Index row) { return !is_wanted(row); });
    return rows;
  };
  Problem part = problem;
  part.constraints = {};
  settings.with_own_parts = false;
  const std::vector<Index> costless =
      rows_where([&](Index row) { return folds[row] >= 0 && problem.costs[row] == 0.0; });
  KernelSvmResult model = plain_fit(part, settings, costless);
  model.fitted_scores =
      std::exchange(model.scores, std::vector<double>(folds.size(), std::nan("")));
  Certificate& certificate = model.certificate;
  for (Index fold = 0; fold < kFolds; ++fold) {
    const std::vector<Index> scored = rows_where([&](Index row) { return folds[row] == fold; });
    std::vector<double> costs(problem.costs.begin(), problem.costs.end());
    std::vector<double> alpha = model.alpha;
    for (const Index row : scored) {
      costs[row] = 0.0;
      if (!alpha.empty()) alpha[row] = 0.0;
    }
    part.costs = costs;
    settings.warm_start = alpha;
    const KernelSvmResult result = plain_fit(part, settings, scored);
    for (const Index row : scored) model.scores[row] = result.scores[row];
    if (result.certificate.status != Status::kOptimal) {
      certificate.status = result.certificate.status;
    }
    certificate.iterations += result.certificate.iterations;
    model.kernel_evaluations += result.kernel_evaluations;
  }
  return model;
}

KernelSvmResult model_of(const SearchStart& start, const Problem& problem) {
  const auto copy = [](std::span<const double> values) {
    return std::vector<double>(values.begin(), values.end());
  };
  for (const auto& values : {start.coefficients, start.scores, start.fitted_scores}) {
    if (problem.classes != 0 || values.size() != problem.costs.size()) {
      throw std::invalid_argument("A search's start needs two classes, and a value for each row.");
    }
  }
  return {.certificate = {.objective = start.objective, .duality_gap = start.duality_gap},
          .coefficients = copy(start.coefficients),
          .intercept = start.intercept,
          .weights = {},
          .scores = copy(start.scores),
          .alpha = {},
          .fitted_scores = copy(start.fitted_scores),
          .centre_coefficients = copy(start.centre_coefficients)};
}

Matrix beside(const Matrix& scores, const Matrix& group_models) {
  Matrix columns(group_models.rows(), scores.cols() + group_models.cols());
  columns << scores, group_models;
  return columns;
}

double hinge_loss(const Problem& problem, std::size_t row, double score) {
  return problem.costs[row] * std::max(0.0, 1.0 - problem.signs[row] * score);
}

/// The centres' part of ‖w‖², where w is `share` times the start's w₀, plus g from the rows.
/// With w₀ = r + c, of rows and centres, c·w = share ‖w₀‖² + g·w₀ - r·w. All of these are known.
double norm_from_centres(const Problem& problem, const SearchStart& start, double share,
                         const KernelSvmResult& model) {
  double product = 2 * share * start.objective;
  for (std::size_t row = 0; row < model.scores.size(); ++row) {
    if (std::isnan(model.scores[row])) continue;
    const double added = model.coefficients[row] - share * start.coefficients[row];
    product += added * (start.fitted_scores[row] - start.intercept) -
               start.coefficients[row] * (model.scores[row] - model.intercept) -
               2 * share * hinge_loss(problem, row, start.fitted_scores[row]);
  }
  return share * product;
}

/// The first model's lower bound stays valid, so the duality gap says how much the bounds cost.
void recompute_objective(const Problem& problem, double centres_norm, KernelSvmResult& model) {
  double objective = 0.5 * centres_norm;
  for (std::size_t row = 0; row < model.scores.size(); ++row) {
    if (std::isnan(model.scores[row])) continue;
    objective += 0.5 * model.coefficients[row] * (model.scores[row] - model.intercept) +
                 hinge_loss(problem, row, model.scores[row]);
  }
  Certificate& certificate = model.certificate;
  certificate.duality_gap += std::max(0.0, objective - certificate.objective);
  certificate.objective = objective;
  if (certificate.status == Status::kOptimal) certificate.status = Status::kSearched;
}

}  // namespace

std::vector<KernelSvmResult> fit_with_bounded_rates(const Problem& problem,
                                                    const KernelSvmSettings& settings,
                                                    const PlainFit& plain_fit, Team& team) {
  check_problem(problem);
  const Index outputs = std::max<Index>(1, problem.classes);
  const Index rows = std::ssize(problem.costs);
  const RateBounds bounds(problem, settings.rate_limits);
  const std::vector<Index> folds =
      deal_folds(problem, settings.kernel.kind != KernelKind::kPrecomputed, team);
  std::vector<KernelSvmResult> models;
  Matrix held_out(rows, outputs);
  Matrix fitted(rows, outputs);
  Matrix coefficients(rows, outputs);
  Vector intercepts(outputs);
  for (Index k = 0; k < outputs; ++k) {
    const OneVsRest own(problem, k);
    require_two_folds_a_class(own.problem(), folds);
    const KernelSvmResult& model = models.emplace_back(
        settings.start ? model_of(*settings.start, problem)
                       : fit_unconstrained(own.problem(), settings, plain_fit, folds));
    held_out.col(k) = as_vector(model.scores);
    fitted.col(k) = as_vector(model.fitted_scores);
    coefficients.col(k) = as_vector(model.coefficients);
    intercepts[k] = model.intercept;
  }
  if (!settings.start && keeps_bounds(problem, held_out, bounds, team)) return models;

  // A landmark model must hold no other rows than its own.
  const std::vector<Index> candidates = settings.landmarks > 0
                                            ? SparseVector::of(models.front().coefficients).rows
                                            : std::vector<Index>{};
  const GroupModels group_models(
      problem.classes == 0 ? problem : GroupModelMeans(problem).problem(), settings, folds,
      candidates, team);
  models.front().kernel_evaluations += group_models.evaluations();
  held_out = beside(held_out, group_models.held_out());
  fitted = beside(fitted, group_models.fitted());
  const Index columns = held_out.cols();
  const Vector weights = combine_within(problem, bounds, held_out, fitted, team);
  for (Index k = 0; k < outputs; ++k) {
    KernelSvmResult& model = models[k];
    const Vector own = weights.segment(k * (columns + 1), columns + 1);
    Eigen::Map<Vector>(model.coefficients.data(), rows) = product(coefficients, own.head(outputs));
    model.intercept = intercepts.dot(own.head(outputs)) + own[columns];
    group_models.add_to(model, own.segment(outputs, columns - outputs));
    model.scores = combined(fitted, own);
    for (double& coefficient : model.centre_coefficients) coefficient *= own[0];
    const double centres_norm =
        settings.start ? norm_from_centres(problem, *settings.start, own[0], model) : 0.0;
    recompute_objective(OneVsRest(problem, k).problem(), centres_norm, model);
    model.fitted_scores = std::exchange(model.scores, combined(held_out, own));
  }
  return models;
}

}  // namespace fairmargin
