// Regression, and more than two classes.
#include <gtest/gtest.h>

#include <algorithm>

#include "base/algebra.hpp"
#include "fairmargin/linear.hpp"
#include "samples.hpp"

namespace fairmargin {
namespace {

constexpr Index kClassCount = 3;

/// Two groups, whose rows alternate and whose means of all rows are compared in each of `bands`.
struct OutputTask {
  OutputTask(Index rows, Index bands) : features(rows, 4), signs(rows, 1), costs(rows, 1.0) {
    targets = samples::gaussian(rows, 1);
    for (Index i = 0; i < rows; ++i) {
      features.values[4 * i] += static_cast<double>(i % 2);
      targets[i] = 0.5 * targets[i] + features.row(i)[0] + features.row(i)[1];
    }
    for (Index mean = 0; mean < 2 * bands; ++mean) {
      for (Index i = mean % 2; i < rows; i += 2) members.push_back(i);
      starts.push_back(std::ssize(members));
      if (mean % 2 == 1) band_starts.push_back(mean + 1);
    }
    coefficients.assign(members.size(), 2.0 / static_cast<double>(rows));
  }

  [[nodiscard]] Problem problem() const {
    return {.features = features.view(),
            .signs = signs,
            .costs = costs,
            .constraints = {.starts = starts,
                            .rows = members,
                            .coefficients = coefficients,
                            .band_starts = band_starts},
            .targets = targets};
  }

  /// Cuts the targets into classes. There must be a band for each.
  Problem as_classes() {
    for (double& target : targets) target = std::clamp(std::floor(target + 1.0), 0.0, 2.0);
    Problem cut = problem();
    cut.classes = kClassCount;
    cut.constraints.band_classes = owners;
    return cut;
  }

  samples::Features features;
  std::vector<std::int8_t> signs;
  std::vector<double> costs;
  std::vector<double> targets;
  std::vector<Index> starts{0};
  std::vector<Index> members;
  std::vector<double> coefficients;
  std::vector<Index> band_starts{0};
  std::vector<Index> owners{0, 1, 2};
};

double gap_of_alternating(const Vector& values) {
  const Vector means = values.reshaped(2, values.size() / 2).rowwise().mean();
  return std::abs(means[0] - means[1]);
}

template <class Result>
Matrix scores_by_class(const std::vector<Result>& results) {
  Matrix scores(results.front().scores.size(), results.size());
  for (Index k = 0; k < scores.cols(); ++k) scores.col(k) = as_vector(results[k].scores);
  return scores;
}

double widest_selection_gap(const Matrix& scores) {
  Matrix is_chosen = Matrix::Zero(scores.rows(), scores.cols());
  for (Index i = 0; i < scores.rows(); ++i) {
    Index winner = 0;
    scores.row(i).maxCoeff(&winner);
    is_chosen(i, winner) = 1.0;
  }
  double widest = 0.0;
  for (const auto& column : is_chosen.colwise())
    widest = std::max(widest, gap_of_alternating(column));
  return widest;
}

TEST(RegressionThreads, AKernelFitMeetsItsDualBound) {
  const OutputTask task(2100, 1);
  Problem problem = task.problem();
  problem.tube = 0.2;
  KernelSvmSettings settings;
  settings.kernel.gamma = 0.3;
  const KernelSvmResult result = fit_kernel_svm(problem, settings, samples::running_on(3)).front();
  const Vector products = as_vector(
      kernel_scores(settings.kernel, problem.features, result.coefficients, problem.features));
  const double half_norm = 0.5 * products.dot(as_vector(result.coefficients));
  const Vector errors = as_vector(task.targets).array() - products.array() - result.intercept;
  const double primal = half_norm + (errors.array().abs() - problem.tube).max(0.0).sum();
  // A row's variable has the sign of its error.
  const double linear = (as_vector(result.alpha).array().abs() *
                         (errors.array().sign() * as_vector(task.targets).array() - problem.tube))
                            .sum();
  EXPECT_NEAR(linear - half_norm, primal, settings.tolerance * primal);
  EXPECT_LT(gap_of_alternating(products), 0.1 * settings.tolerance);
}

TEST(ManyClassesThreads, TheSoftmaxIsStationaryWithoutConstraints) {
  OutputTask task(600, kClassCount);
  Problem problem = task.as_classes();
  problem.constraints = {};
  LinearSettings settings;
  settings.loss = LinearLoss::kLogistic;
  settings.tolerance = 1e-12;
  const auto results = fit_linear(problem, settings, samples::running_on(3));
  Matrix slopes = scores_by_class(results).array().exp();
  slopes.array().colwise() /= Vector(slopes.rowwise().sum()).array();
  for (Index i = 0; i < slopes.rows(); ++i) slopes(i, static_cast<Index>(task.targets[i])) -= 1.0;
  const Matrix gradients =
      product(Eigen::Map<const Matrix>(task.features.values.data(), 4, 600), slopes);
  for (Index k = 0; k < kClassCount; ++k) {
    EXPECT_LT((gradients.col(k) + as_vector(results[k].weights)).norm(), 1e-4);
    EXPECT_NEAR(slopes.col(k).sum(), 0.0, 1e-4);
  }
}

TEST(ManyClassesThreads, EachClassHasEqualMeanScores) {
  OutputTask task(400, kClassCount);
  const Problem problem = task.as_classes();
  const Execution execution = samples::running_on(3);
  for (const Matrix& scores : {scores_by_class(fit_kernel_svm(problem, {}, execution)),
                               scores_by_class(fit_linear(problem, {}, execution))}) {
    for (const auto& column : scores.colwise()) EXPECT_LT(gap_of_alternating(column), 1e-4);
  }
}

TEST(ManyClassesThreads, ABoundHoldsForTheWinner) {
  OutputTask task(400, kClassCount);
  const Problem problem = task.as_classes();
  const auto gaps_under = [&](double max_gap) {
    LinearSettings linear;
    linear.loss = LinearLoss::kLogistic;
    KernelSvmSettings kernel;
    kernel.kernel.gamma = 0.3;
    const std::vector<RateLimits> limits(kClassCount, {.max_gap = max_gap});
    linear.rate_limits = kernel.rate_limits = limits;
    const Execution execution = samples::running_on(3);
    return Eigen::Vector2d(
        widest_selection_gap(scores_by_class(fit_linear(problem, linear, execution))),
        widest_selection_gap(scores_by_class(fit_kernel_svm(problem, kernel, execution))));
  };
  EXPECT_GT(gaps_under(1.0).minCoeff(), 0.15);
  EXPECT_LE(gaps_under(0.042).maxCoeff(), 0.042);
}

}  // namespace
}  // namespace fairmargin
