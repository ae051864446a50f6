#include "fairmargin/linear.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>
#include <stdexcept>

#include "samples.hpp"

namespace fairmargin {
namespace {

using samples::FairTask;
using samples::running_on;

constexpr std::array kLosses{LinearLoss::kHinge, LinearLoss::kSquaredHinge, LinearLoss::kLogistic,
                             LinearLoss::kFbi};
constexpr double kStrength = 0.7;

/// The strengths, which only kFbi reads, favour the positive rows.
LinearResult fit(const Problem& problem, LinearLoss loss, const Execution& execution = {},
                 std::optional<double> max_gap = {}) {
  std::vector<double> strengths;
  for (const double sign : problem.signs) strengths.push_back(sign > 0 ? kStrength : 0.0);
  LinearSettings settings;
  settings.loss = loss;
  settings.strengths = strengths;
  const RateLimits limits{.max_gap = max_gap.value_or(1.0)};
  if (max_gap) settings.rate_limits = std::span(&limits, 1);
  return fit_linear(problem, settings, execution).front();
}

double loss_at(LinearLoss loss, int sign, double score) {
  const double margin = sign * score;
  const double hinge = std::max(0.0, 1.0 - margin);
  if (loss == LinearLoss::kHinge) return hinge;
  if (loss == LinearLoss::kSquaredHinge) return hinge * hinge;
  const double strength = loss == LinearLoss::kFbi && sign > 0 ? kStrength : 0.0;
  return std::exp(strength / (1.0 + std::exp(margin))) * std::log1p(std::exp(-margin));
}

std::vector<double> scores_of(const FairTask& task, const LinearResult& model) {
  std::vector<double> scores;
  for (Index i = 0; i < task.features.rows; ++i) {
    scores.push_back(std::inner_product(model.weights.begin(), model.weights.end(),
                                        task.features.row(i).begin(), model.intercept));
  }
  return scores;
}

double objective_of(const FairTask& task, LinearLoss loss, const LinearResult& model) {
  const std::vector<double> scores = scores_of(task, model);
  double total = 0.0;
  for (const double weight : model.weights) total += 0.5 * weight * weight;
  for (std::size_t i = 0; i < scores.size(); ++i) {
    total += task.costs[i] * loss_at(loss, task.signs[i], scores[i]);
  }
  return total;
}

/// The largest minus the smallest of the groups' means.
double spread_of(const FairTask& task, const std::vector<double>& values) {
  std::vector<double> means(task.starts.size() - 1);
  for (std::size_t group = 0; group < means.size(); ++group) {
    for (Index k = task.starts[group]; k < task.starts[group + 1]; ++k) {
      means[group] += task.coefficients[k] * values[task.members[k]];
    }
  }
  return std::ranges::max(means) - std::ranges::min(means);
}

double rate_gap(const FairTask& task, std::vector<double> scores) {
  for (double& score : scores) score = score > 0.0 ? 1.0 : 0.0;
  return spread_of(task, scores);
}

void expect_consistent(const FairTask& task, LinearLoss loss, const LinearResult& result) {
  ASSERT_EQ(std::ssize(result.weights), task.features.columns);
  const std::vector<double> scores = scores_of(task, result);
  for (std::size_t i = 0; i < scores.size(); ++i) ASSERT_NEAR(result.scores[i], scores[i], 1e-9);
  const double objective = objective_of(task, loss, result);
  EXPECT_NEAR(result.certificate.objective, objective, 1e-9 * objective);
}

void expect_optimal(const FairTask& task, double epsilon, LinearLoss loss,
                    const LinearResult& result) {
  SCOPED_TRACE(testing::Message() << "loss " << static_cast<int>(loss) << ", " << task.features.rows
                                  << " x " << task.features.columns << ", epsilon " << epsilon);
  expect_consistent(task, loss, result);
  const Certificate& certificate = result.certificate;
  EXPECT_EQ(certificate.status, Status::kOptimal);
  EXPECT_LE(spread_of(task, scores_of(task, result)), epsilon + 1e-6);
  if (loss == LinearLoss::kFbi) {
    EXPECT_TRUE(std::isnan(certificate.duality_gap));
    return;
  }
  EXPECT_LE(certificate.duality_gap, 1e-6 * certificate.objective);
  // Shorter weights and another intercept are feasible too, so they cannot beat the lower bound.
  const double bound = certificate.objective * (1.0 - 1e-9) - certificate.duality_gap;
  for (const double factor : {0.99, 1.0}) {
    for (const double offset : {-0.01, 0.0, 0.01}) {
      LinearResult other = result;
      for (double& weight : other.weights) weight *= factor;
      other.intercept += offset;
      EXPECT_GE(objective_of(task, loss, other), bound);
    }
  }
}

// At the optimum, a weight's descent equals its price, or is within it where the weight is zero.
TEST(Linear, ASparseModelMeetsItsOptimalityConditionsOnAnyThreads) {
  for (const auto& [columns, density] : {std::pair<Index, double>{12, 1.0}, {700, 0.02}}) {
    const FairTask task(300, columns, 2, 5.0, density);
    std::vector<WeightSign> signs(columns, WeightSign::kAny);
    for (Index j = 1; j < columns; j += 3) signs[j] = WeightSign::kPositive;
    LinearSettings settings;
    settings.loss = LinearLoss::kLogistic;
    settings.l1_ratio = 1.0;
    settings.signs = signs;
    const LinearResult model = fit_linear(task.problem(1e6), settings, running_on(3)).front();
    EXPECT_EQ(model.weights, fit_linear(task.problem(1e6), settings).front().weights);
    EXPECT_GT(std::ranges::count(model.weights, 0.0), 0);
    for (Index j = 0; j < columns; ++j) {
      double descent = 0.0;
      for (Index i = 0; i < task.features.rows; ++i) {
        const double sign = task.signs[i];
        descent += 5.0 * sign * task.features.row(i)[j] / (1.0 + std::exp(sign * model.scores[i]));
      }
      const bool is_signed = signs[j] == WeightSign::kPositive;
      EXPECT_LE(is_signed ? descent : std::abs(descent), 1.0 + 1e-3);
      EXPECT_TRUE(!is_signed || model.weights[j] >= 0.0);
      EXPECT_NEAR(descent * model.weights[j], std::abs(model.weights[j]), 1e-3);
    }
  }
}

TEST(Linear, ASparseModelKeepsBandsAndBoundsOnRates) {
  const FairTask task(200, 100, 3, 0.3, 0.1);
  for (const LinearLoss loss : {LinearLoss::kHinge, LinearLoss::kLogistic}) {
    LinearSettings settings;
    settings.loss = loss;
    settings.l1_ratio = 1.0;
    const LinearResult model = fit_linear(task.problem(0.01), settings).front();
    EXPECT_EQ(model.certificate.status, Status::kOptimal);
    EXPECT_LE(spread_of(task, scores_of(task, model)), 0.01 + 1e-9);
    const RateLimits limits{.max_gap = 0.05};
    settings.rate_limits = std::span(&limits, 1);
    const LinearResult searched = fit_linear(task.problem(), settings).front();
    EXPECT_LE(rate_gap(task, scores_of(task, searched)), 0.05);
    EXPECT_GT(std::ranges::count(searched.weights, 0.0), 50);
  }
}

struct SparseCopy {
  explicit SparseCopy(const samples::Features& dense) : columns(dense.columns) {
    for (Index i = 0; i < dense.rows; ++i) {
      for (Index j = 0; j < columns; ++j) {
        if (dense.row(i)[j] == 0.0) continue;
        values.push_back(dense.row(i)[j]);
        indices.push_back(j);
      }
      starts.push_back(std::ssize(values));
    }
  }

  [[nodiscard]] MatrixView view() const {
    return CsrView<double, Index>{.values = values,
                                  .indices = indices,
                                  .starts = starts,
                                  .rows = std::ssize(starts) - 1,
                                  .columns = columns};
  }

  Index columns;
  std::vector<double> values;
  std::vector<Index> indices;
  std::vector<Index> starts{0};
};

// Sizes on either side of the vectors' lanes, the tiles' strips and the blocks of rows.
TEST(Linear, IsOptimalForEachLossSizeAndInstructionSet) {
  for (const auto& [rows, columns] :
       {std::pair(31, 2), {33, 5}, {63, 6}, {65, 15}, {129, 16}, {257, 17}}) {
    const FairTask task(rows, columns, 2, 2.0);
    for (const InstructionSet set : supported_instruction_sets()) {
      for (const LinearLoss loss : kLosses) {
        for (const double epsilon : {0.0, 0.05}) {
          expect_optimal(task, epsilon, loss, fit(task.problem(epsilon), loss, running_on(1, set)));
        }
      }
    }
  }
}

// The second shape is too wide for its Hessian ever to be factored.
TEST(Linear, IsOptimalOnSparseAndOnWideRows) {
  for (const FairTask& task : {FairTask(203, 37, 3, 1.0, 0.1), FairTask(61, 3101, 3, 0.1, 0.01)}) {
    const SparseCopy sparse(task.features);
    for (const LinearLoss loss : kLosses) {
      Problem problem = task.problem(0.05);
      expect_optimal(task, 0.05, loss, fit(problem, loss));
      problem.features = sparse.view();
      expect_optimal(task, 0.05, loss, fit(problem, loss));
    }
  }
}

TEST(Linear, IsOptimalOnDenseRowsWithMoreColumnsThanRows) {
  const FairTask task(45, 211, 2, 0.1);
  for (const LinearLoss loss : kLosses) expect_optimal(task, 0.0, loss, fit(task.problem(), loss));
}

TEST(Linear, AgreesWithTheKernelSolver) {
  const FairTask task(91, 5, 3, 2.0);
  KernelSvmSettings settings;
  settings.kernel.kind = KernelKind::kLinear;
  settings.tolerance = 1e-7;
  const double optimum = fit_kernel_svm(task.problem(0.05), settings).front().certificate.objective;
  EXPECT_NEAR(fit(task.problem(0.05), LinearLoss::kHinge).certificate.objective, optimum,
              1e-5 * optimum);
}

TEST(Linear, ReportsAnExhaustedBudget) {
  LinearSettings settings;
  settings.max_iterations = 2;
  const Certificate result =
      fit_linear(FairTask(80, 4, 2, 1.0).problem(), settings).front().certificate;
  EXPECT_EQ(result.status, Status::kIterationLimit);
  EXPECT_EQ(result.iterations, 2);
}

TEST(Linear, RefusesArraysOfTheWrongLength) {
  const FairTask task(30, 2, 2, 1.0);
  const std::vector<double> three(3, 1.0);
  LinearSettings settings;
  settings.loss = LinearLoss::kFbi;
  settings.strengths = three;
  EXPECT_THROW(fit_linear(task.problem(), settings), std::invalid_argument);
  EXPECT_THROW(linear_scores(task.features.view(), three, 0.0), std::invalid_argument);
}

/// A quarter of the first group's positives look negative. The second feature tells the groups
/// apart.
FairTask task_with_unequal_rates(Index rows, Index columns) {
  FairTask task(rows, columns, 2, 1.0);
  for (Index i = 0; i < rows; ++i) {
    const auto group = static_cast<double>(i % 2);
    task.features.values[i * columns + 1] += 4.0 * group;
    if (i % 8 == 0 && task.signs[i] > 0) task.features.values[i * columns] = -1.0;
  }
  return task;
}

TEST(MaxGap, BoundsALinearModelsRates) {
  const FairTask task = task_with_unequal_rates(401, 3);
  for (const LinearLoss loss : kLosses) {
    const LinearResult unbounded = fit(task.problem(), loss, {}, 1.0);
    EXPECT_EQ(unbounded.certificate.status, Status::kOptimal);
    const double max_gap = 0.5 * rate_gap(task, unbounded.scores);
    ASSERT_GT(max_gap, 0.0);
    const LinearResult result = fit(task.problem(), loss, {}, max_gap);
    expect_consistent(task, loss, result);
    EXPECT_EQ(result.certificate.status, Status::kSearched);
    EXPECT_LE(rate_gap(task, scores_of(task, result)), max_gap + 1e-12);
  }
}

TEST(MaxGap, BoundsAKernelModelsHeldOutRates) {
  const FairTask task = task_with_unequal_rates(203, 3);
  KernelSvmSettings settings;
  settings.kernel.gamma = 0.05;
  RateLimits limits;
  settings.rate_limits = std::span(&limits, 1);
  const KernelSvmResult unbounded = fit_kernel_svm(task.problem(), settings).front();
  EXPECT_EQ(unbounded.certificate.status, Status::kOptimal);
  const double max_gap = std::max(0.05, 0.5 * rate_gap(task, unbounded.scores));
  limits.max_gap = max_gap;
  const KernelSvmResult result = fit_kernel_svm(task.problem(), settings).front();
  EXPECT_LE(rate_gap(task, result.scores), max_gap + 1e-12);
  // The search is not convex, so its lower bound is the unconstrained fit's.
  EXPECT_EQ(result.certificate.status, Status::kSearched);
  EXPECT_NEAR(result.certificate.objective - result.certificate.duality_gap,
              unbounded.certificate.objective - unbounded.certificate.duality_gap, 1e-9);
}

TEST(LinearThreads, ALargeFitIsOptimalAndTheSameBitForBit) {
  const FairTask task = task_with_unequal_rates(4099, 23);
  for (const LinearLoss loss : kLosses) {
    for (const auto max_gap : {std::optional<double>{}, std::optional(0.02)}) {
      const LinearResult serial = fit(task.problem(0.02), loss, running_on(1), max_gap);
      if (!max_gap) expect_optimal(task, 0.02, loss, serial);
      for (const int threads : {2, 8}) {
        const LinearResult result = fit(task.problem(0.02), loss, running_on(threads), max_gap);
        EXPECT_EQ(result.weights, serial.weights);
        EXPECT_EQ(result.intercept, serial.intercept);
      }
    }
  }
}

}  // namespace
}  // namespace fairmargin
