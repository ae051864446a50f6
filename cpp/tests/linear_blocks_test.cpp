#include "api/linear_blocks.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <stdexcept>

#include "samples.hpp"

namespace fairmargin {
namespace {

using samples::FairTask;

/// A run of a task's rows, with their part of each mean.
struct Block {
  Block(const FairTask& whole, Index begin, Index end)
      : task(&whole), first(begin), size(end - begin) {
    for (std::size_t mean = 0; mean + 1 < whole.starts.size(); ++mean) {
      for (Index k = whole.starts[mean]; k < whole.starts[mean + 1]; ++k) {
        if (whole.members[k] < begin || whole.members[k] >= end) continue;
        rows.push_back(whole.members[k] - begin);
        coefficients.push_back(whole.coefficients[k]);
      }
      starts.push_back(std::ssize(rows));
    }
  }

  [[nodiscard]] Problem problem() const {
    const Index columns = task->features.columns;
    return {.features = DenseView<double>{.values = task->features.values.data() + first * columns,
                                          .rows = size,
                                          .columns = columns,
                                          .row_stride = columns},
            .signs = std::span(task->signs).subspan(first, size),
            .costs = std::span(task->costs).subspan(first, size),
            .constraints = {.starts = starts,
                            .rows = rows,
                            .coefficients = coefficients,
                            .band_starts = task->band_starts}};
  }

  const FairTask* task;
  Index first;
  Index size;
  std::vector<Index> starts{0};
  std::vector<Index> rows;
  std::vector<double> coefficients;
  std::vector<double> state;
};

/// Each row is a cell of its own. One block is empty, and one has a single row.
LinearResult fit_in_blocks(const FairTask& task, const LinearSettings& settings, Index& passes) {
  std::vector<Block> blocks{
      {task, 0, 17}, {task, 17, 17}, {task, 17, 18}, {task, 18, task.features.rows}};
  const PassRunner run = [&](const BlockPass& pass) {
    ++passes;
    BlockSums sums;
    for (Block& block : blocks) {
      const auto strengths = settings.strengths.empty()
                                 ? settings.strengths
                                 : settings.strengths.subspan(block.first, block.size);
      const auto state = std::span(block.state).first(pass.reads_state ? block.state.size() : 0);
      const BlockOutput output = run_block_pass(block.problem(), strengths, pass.program, state);
      if (pass.writes_state) block.state = output.state;
      if (block.first == 0) {
        sums = output.sums;
        continue;
      }
      std::ranges::transform(sums.totals, output.sums.totals, sums.totals.begin(), std::plus{});
      std::ranges::transform(sums.maxima, output.sums.maxima, sums.maxima.begin(),
                             std::ranges::max);
    }
    return sums;
  };
  Problem summary = task.problem();
  summary.features = blocks.front().problem().features;
  return fit_linear_in_blocks(summary, run, settings);
}

/// Returns the passes an iteration.
double expect_the_local_model(const FairTask& task, LinearLoss loss,
                              std::optional<double> max_gap = {}) {
  std::vector<double> strengths;
  for (const double sign : task.signs) strengths.push_back(sign > 0 ? 0.7 : 0.0);
  LinearSettings settings;
  settings.loss = loss;
  if (loss == LinearLoss::kFbi) settings.strengths = strengths;
  const RateLimits limits{.max_gap = max_gap.value_or(1.0)};
  if (max_gap) settings.rate_limits = std::span(&limits, 1);
  Index passes = 0;
  const LinearResult blocked = fit_in_blocks(task, settings, passes);
  const LinearResult local = fit_linear(task.problem(), settings).front();
  const Certificate& certificate = blocked.certificate;
  EXPECT_EQ(certificate.status, local.certificate.status);
  EXPECT_NEAR(certificate.objective, local.certificate.objective, 1e-6 * certificate.objective);
  const Problem problem = task.problem();
  const std::vector<double> scores =
      linear_scores(problem.features, blocked.weights, blocked.intercept);
  for (std::size_t row = 0; row < scores.size(); ++row) {
    EXPECT_NEAR(scores[row], local.scores[row], 0.02);
  }
  std::vector<double> rates;
  const Constraints& means = problem.constraints;
  for (std::size_t mean = 0; mean + 1 < means.starts.size(); ++mean) {
    double& rate = rates.emplace_back();
    for (Index k = means.starts[mean]; k < means.starts[mean + 1]; ++k) {
      if (scores[means.rows[k]] > 0) rate += means.coefficients[k];
    }
  }
  EXPECT_LE(std::ranges::max(rates) - std::ranges::min(rates), max_gap.value_or(1.0));
  return static_cast<double>(passes) / static_cast<double>(certificate.iterations);
}

TEST(LinearBlocks, GiveTheLocalModelInFewPasses) {
  const FairTask task(300, 5, 3, 1.0);
  for (const auto loss :
       {LinearLoss::kHinge, LinearLoss::kSquaredHinge, LinearLoss::kLogistic, LinearLoss::kFbi}) {
    EXPECT_LT(expect_the_local_model(task, loss), 4.0);
  }
}

TEST(LinearBlocks, BoundRates) {
  expect_the_local_model(FairTask(300, 5, 2, 1.0), LinearLoss::kLogistic, 0.02);
}

TEST(LinearBlocks, NeedNoHessianForWideRows) {
  const FairTask task(20, 3001, 2, 0.01, 0.001);
  expect_the_local_model(task, LinearLoss::kHinge);
  expect_the_local_model(task, LinearLoss::kSquaredHinge);
}

TEST(LinearBlocks, RefuseDamagedMessages) {
  const FairTask task(30, 3, 2, 1.0);
  const Problem whole = task.problem();
  const PassRunner runners[] = {
      [](const BlockPass& /*pass*/) { return BlockSums{}; },
      [&](const BlockPass& pass) {
        return run_block_pass(whole, {}, std::span(pass.program).first(4), {}).sums;
      },
      // This one forgets the state.
      [&](const BlockPass& pass) { return run_block_pass(whole, {}, pass.program, {}).sums; }};
  for (const PassRunner& run : runners) {
    EXPECT_THROW(fit_linear_in_blocks(whole, run), std::invalid_argument);
  }
}

}  // namespace
}  // namespace fairmargin
