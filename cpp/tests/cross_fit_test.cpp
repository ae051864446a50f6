#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "api/cross_fit.hpp"
#include "api/prepared_rows.hpp"
#include "linear/group_models.hpp"
#include "linear/rows/local_rows.hpp"
#include "samples.hpp"

namespace fairmargin {
namespace {

TEST(PreparedRows, AWarmFitWithoutSomeRowsIsTheColdFitOfTheOthers) {
  samples::FairTask task(300, 6, 2, 1.0);
  LinearSettings settings;
  settings.loss = LinearLoss::kLogistic;
  settings.tolerance = 1e-12;
  const PreparedRows rows(task.problem(), settings, {});
  const LinearResult whole = rows.fit_first(task.problem(), settings, {}).front();
  std::fill_n(task.costs.begin(), 60, 0.0);
  const LinearResult cold = fit_linear(task.problem(), settings).front();
  std::vector<double> start = whole.weights;
  start.push_back(whole.intercept);
  settings.warm_start = start;
  const std::vector<FitJob> jobs(3, {.problem = task.problem(), .settings = settings});
  const LinearResult warm = rows.fit(jobs, {}).back().front();
  const std::vector<double> scores =
      linear_scores(task.features.view(), cold.weights, cold.intercept);
  EXPECT_GT(std::abs(whole.scores[0] - scores[0]), 1e-3);
  for (std::size_t row = 0; row < scores.size(); ++row)
    EXPECT_NEAR(warm.scores[row], scores[row], 1e-5);
}

// A regression with a free intercept keeps its target's mean.
TEST(PreparedRows, GroupModelsKeepTheirMeansOnAnyThreads) {
  const samples::FairTask task(600, 5, 3, 2.0);
  const PreparedRows rows(task.problem(), {}, {});
  Execution two;
  two.threads = 2;
  const std::vector<Index> all = index_range(600);
  const std::vector<GroupModelJob> jobs(
      3, {.problem = task.problem(), .sparse_model = {}, .scored = all});
  const std::vector<LinearResult> models = rows.group_models(jobs, 600, {}).back();
  const std::vector<LinearResult> again = rows.group_models(jobs, 600, two).front();
  ASSERT_EQ(models.size(), 4U);
  for (std::size_t k = 1; k < models.size(); ++k) {
    double total = 0.0;
    for (const double score : models[k].scores) total += score;
    EXPECT_NEAR(total / 600, 1.0, 1e-9);
    EXPECT_EQ(models[k].scores, again[k].scores);
  }
}

// The groups' means add up to the positive class, so the last model is derived from the others.
TEST(GroupModels, ConjugateGradientsComeNearTheFactoredOnes) {
  const samples::FairTask task(600, 40, 2, 1.0);
  Team team({});
  const TrainingSet data(task.problem(), Preparation::kShifted, team);
  RowSweep rows(data, team);
  const auto models_by = [&](Curvature curvature) {
    return linear_group_models(*local_newton_passes(rows), curvature, 600, true, team);
  };
  const Matrix exact = models_by(Curvature::kFull);
  const Matrix rough = models_by(Curvature::kDiagonal);
  for (Index k = 0; k < 3; ++k) {
    const Vector expected = as_vector(rows.scores(exact.col(k)));
    const Vector error = as_vector(rows.scores(rough.col(k))) - expected;
    EXPECT_LT(error.norm(), 0.15 * (expected.array() - expected.mean()).matrix().norm());
  }
}

TEST(Folds, KeepUnitsWholeAndRefuseBadOnes) {
  const samples::FairTask task(100, 2, 2, 1.0);
  std::vector<Index> units(100);
  for (Index row = 0; row < 100; ++row) units[row] = row / 4;
  Problem problem = task.problem();
  problem.units = units;
  const std::vector<Index> folds = folds_of(problem, true, {});
  for (Index row = 0; row < 100; ++row) EXPECT_EQ(folds[row], folds[row - row % 4]);
  for (Index fold = 0; fold < 5; ++fold) EXPECT_EQ(std::ranges::count(folds, fold), 20);
  units.back() = 100;
  EXPECT_THROW(folds_of(problem, true, {}), std::invalid_argument);
}

TEST(LeaveOneOut, EstimatesASparseModelsRefitsOnAnyThreads) {
  samples::FairTask task(300, 30, 2, 0.3);
  Problem problem = task.problem();
  problem.constraints = {};
  LinearSettings settings;
  settings.loss = LinearLoss::kLogistic;
  settings.l1_ratio = 1.0;
  settings.tolerance = 1e-10;
  const LinearResult whole = fit_linear(problem, settings).front();
  std::vector<double> model = whole.weights;
  model.push_back(whole.intercept);
  FitJob job{.problem = problem, .settings = settings};
  job.settings.warm_start = model;
  const PreparedRows rows(problem, settings, {});
  const std::vector<double> parts = rows.own_parts(job, samples::running_on(2));
  ASSERT_EQ(parts, rows.own_parts(job, {}));
  double error = 0.0;
  double size = 0.0;
  for (Index row = 0; row < 20; ++row) {
    const double cost = std::exchange(task.costs[row], 0.0);
    const LinearResult without = fit_linear(problem, settings).front();
    task.costs[row] = cost;
    const double part = whole.scores[row] -
                        linear_scores(problem.features, without.weights, without.intercept)[row];
    error += std::abs(part - parts.at(row));
    size += std::abs(part);
  }
  EXPECT_LT(error, 0.2 * size);
}

TEST(LeaveOneOut, EstimatesTheRefitsScoresOnAnyThreads) {
  samples::FairTask task(80, 8, 2, 3.0);
  Problem problem = task.problem();
  problem.constraints = {};
  KernelSvmSettings settings;
  settings.kernel.gamma = 0.2;
  settings.tolerance = 1e-8;
  settings.with_own_parts = true;
  Execution two;
  two.threads = 2;
  const KernelSvmResult whole = fit_kernel_svm(problem, settings, two).front();
  EXPECT_EQ(whole.own_parts, fit_kernel_svm(problem, settings).front().own_parts);
  double error = 0.0;
  double size = 0.0;
  for (Index row = 0; row < 20; ++row) {
    task.costs[row] = 0.0;
    const KernelSvmResult without = fit_kernel_svm(problem, settings).front();
    task.costs[row] = 3.0;
    const double score =
        without.intercept + kernel_scores(settings.kernel, problem.features, without.coefficients,
                                          problem.features)[row];
    error += std::abs(whole.scores[row] - whole.own_parts[row] - score);
    size += std::abs(whole.scores[row] - score);
  }
  EXPECT_LT(error, 0.1 * size);
}

TEST(Optimism, IsInProportionToTheMeansNoise) {
  const samples::FairTask task(2000, 2, 2, 1.0);
  const auto optimism_at = [&](double variance) {
    const std::vector<RateLimits> limits{{.max_gap = 0.005}};
    const std::vector<double> noise(2, variance);
    LinearSettings settings;
    settings.loss = LinearLoss::kLogistic;
    settings.rate_limits = limits;
    settings.mean_noise = noise;
    return fit_linear(task.problem(), settings).front().optimism;
  };
  const double least = optimism_at(1e-9);
  EXPECT_GT(least, 0.0);
  EXPECT_NEAR(optimism_at(2e-9) / least, 2.0, 1e-9);
}

}  // namespace
}  // namespace fairmargin
