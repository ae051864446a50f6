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
#include "data/classes.hpp"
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

Matrix beside(const Matrix& scores, const Matrix& responses) {
  Matrix columns(responses.rows(), scores.cols() + responses.cols());
  columns << scores, responses;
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

/// The means whose responses many classes need: each distinct one, and one over each class.
class ResponseMeans {
 public:
  explicit ResponseMeans(const Problem& problem) : whole_(&problem) {
    const Constraints& given = problem.constraints;
    std::vector<Indices> seen;
    for (Index mean = 0; mean + 1 < std::ssize(given.starts); ++mean) {
      const Index first = given.starts[mean];
      const Indices own = given.rows.subspan(first, given.starts[mean + 1] - first);
      if (std::ranges::any_of(seen, [&](Indices other) { return std::ranges::equal(own, other); }))
        continue;
      seen.push_back(own);
      for (Index k = 0; k < std::ssize(own); ++k)
        entries_.add(own[k], given.coefficients[first + k]);
      starts_.push_back(std::ssize(entries_.rows));
    }
    for (Index label = 0; label < problem.classes; ++label) {
      for (Index row = 0; row < std::ssize(whole_->costs); ++row) {
        if (whole_->targets[row] == static_cast<double>(label))
          entries_.add(row, whole_->costs[row]);
      }
      Eigen::Map<Vector> own(&entries_.values[starts_.back()],
                             std::ssize(entries_.rows) - starts_.back());
      own /= own.sum();
      starts_.push_back(std::ssize(entries_.rows));
    }
    band_starts_ = {0, std::ssize(starts_) - 1};
  }

  [[nodiscard]] Problem problem() const {
    Problem with_means = *whole_;
    with_means.constraints = {.starts = starts_,
                              .rows = entries_.rows,
                              .coefficients = entries_.values,
                              .band_starts = band_starts_};
    return with_means;
  }

 private:
  const Problem* whole_;
  std::vector<Index> starts_{0};
  SparseVector entries_;
  std::vector<Index> band_starts_;
};

}  // namespace

std::vector<KernelSvmResult> fit_classes_with_bounded_rates(const Problem& problem,
                                                            const KernelSvmSettings& settings,
                                                            const PlainFit& plain_fit, Team& team) {
  const Index classes = problem.classes;
  const Index rows = std::ssize(problem.costs);
  const RateBounds bounds(problem, settings.rate_limits);
  const std::vector<Index> folds =
      deal_folds(problem, settings.kernel.kind != KernelKind::kPrecomputed, team);
  std::vector<KernelSvmResult> models;
  Matrix held_out(rows, classes);
  Matrix fitted(rows, classes);
  Matrix coefficients(rows, classes);
  Vector intercepts(classes);
  for (Index label = 0; label < classes; ++label) {
    const OneAgainstRest own(problem, label);
    require_two_folds_a_class(own.problem(), folds);
    FreeFit free = fit_freely(own.problem(), settings, plain_fit, folds);
    held_out.col(label) = as_vector(free.held_out);
    fitted.col(label) = as_vector(free.model.scores);
    coefficients.col(label) = as_vector(free.model.coefficients);
    intercepts[label] = free.model.intercept;
    free.model.fitted_scores = std::exchange(free.model.scores, std::move(free.held_out));
    models.push_back(std::move(free.model));
  }
  if (keeps_class_bounds(problem, held_out, bounds, team)) return models;

  const ResponseMeans means(problem);
  const std::vector<Index> candidates = settings.landmarks > 0
                                            ? SparseVector::of(models.front().coefficients).rows
                                            : std::vector<Index>{};
  const Responses responses(means.problem(), settings, folds, candidates, team);
  held_out = beside(held_out, responses.held_out());
  fitted = beside(fitted, responses.fitted());
  const Matrix weights = combine_classes_within(problem, bounds, held_out, fitted, team);
  for (Index label = 0; label < classes; ++label) {
    KernelSvmResult& model = models[label];
    const Vector own = weights.col(label);
    Eigen::Map<Vector>(model.coefficients.data(), rows) = product(coefficients, own.head(classes));
    model.intercept = intercepts.dot(own.head(classes)) + own[held_out.cols()];
    responses.add_to(model, own.segment(classes, held_out.cols() - classes));
    model.scores = combined(fitted, own);
    recompute_objective(OneAgainstRest(problem, label).problem(), model);
    model.fitted_scores = std::exchange(model.scores, combined(held_out, own));
  }
  return models;
}

KernelSvmResult fit_with_bounded_rates(const Problem& problem, const KernelSvmSettings& settings,
                                       const PlainFit& plain_fit, Team& team) {
  [[maybe_unused]] const TrainingSet checked(problem, Preparation::kNoFeatures, team);
  const RateBounds bounds(problem, settings.rate_limits);
  const std::vector<Index> folds =
      deal_folds(problem, settings.kernel.kind != KernelKind::kPrecomputed, team);
  require_two_folds_a_class(problem, folds);
  auto [model, held_out] = fit_freely(problem, settings, plain_fit, folds);

  if (!keeps_bounds(problem, held_out, bounds, team)) {
    // A landmark model must hold no other rows than its own.
    const std::vector<Index> candidates =
        settings.landmarks > 0 ? SparseVector::of(model.coefficients).rows : std::vector<Index>{};
    const Responses responses(problem, settings, folds, candidates, team);
    const Matrix columns = beside(as_vector(held_out), responses.held_out());
    const Matrix fitted = beside(as_vector(model.scores), responses.fitted());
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
