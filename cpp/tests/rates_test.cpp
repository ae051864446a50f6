#include "rates/rates.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "fairmargin/linear.hpp"
#include "linear/rows/local_rows.hpp"
#include "samples.hpp"
#include "search/multipliers.hpp"

namespace fairmargin {
namespace {

using samples::FairTask;

std::vector<double> rates_above(const Problem& problem, const std::vector<double>& scores,
                                double threshold) {
  const Constraints& means = problem.constraints;
  std::vector<double> rates(means.starts.size() - 1);
  for (std::size_t mean = 0; mean < rates.size(); ++mean) {
    for (Index k = means.starts[mean]; k < means.starts[mean + 1]; ++k) {
      if (scores[means.rows[k]] > threshold) rates[mean] += means.coefficients[k];
    }
  }
  return rates;
}

TEST(RateSums, GivesTheRatesAtEveryThresholdAndTheSlopesOfSmoothedOnes) {
  const FairTask task(300, 3, 3, 1.0);
  const Problem problem = task.problem();
  Team team(samples::running_on(1));
  const TrainingSet data(problem, Preparation::kUnshifted, team);
  LocalRows rows(data, team);
  const std::vector<double> weights{0.5, -1.0, 0.2};
  const double bandwidth = 0.7;
  const PassSums totals = rows.passes.rates->rate_sums(Eigen::Vector4d(0.5, -1.0, 0.2, 0.1),
                                                       bandwidth, Detail::kGradients);
  const ScoreHistogram histogram(totals.histogram, bandwidth);
  const std::vector<double> scores = linear_scores(problem.features, weights, 0.1);
  for (Index edge = 1; edge < ScoreHistogram::kBins; ++edge) {
    const auto expected =
        rates_above(problem, scores, histogram.threshold(static_cast<double>(edge)));
    for (Index mean = 0; mean < 3; ++mean) {
      EXPECT_NEAR(histogram.rate(mean, edge), expected[mean], 1e-12);
    }
  }
  const auto smoothed_rate = [&](double first_weight) {
    const auto moved = linear_scores(problem.features, std::vector{first_weight, -1.0, 0.2}, 0.1);
    double rate = 0.0;
    for (Index k = 0; k < task.starts[1]; ++k) {
      const double u = moved[task.members[k]] / bandwidth;
      rate += task.coefficients[k] * 0.5 * (1.0 + u / std::sqrt(1.0 + u * u));
    }
    return rate;
  };
  EXPECT_NEAR(totals.mean_gradients(0, 0) / (2 * bandwidth),
              (smoothed_rate(0.5001) - smoothed_rate(0.4999)) / 2e-4, 1e-6);
}

TEST(ScoreHistogram, PutsZeroBelowTheThreshold) {
  EXPECT_EQ(ScoreHistogram::bin_of(0.0), ScoreHistogram::kZeroEdge - 1);
  EXPECT_EQ(ScoreHistogram::bin_of(1e-300), ScoreHistogram::kZeroEdge);
  EXPECT_EQ(ScoreHistogram::bin_of(-1.0), 0);
  EXPECT_EQ(ScoreHistogram::bin_of(1.0), ScoreHistogram::kBins - 1);
}

/// With an identity Gram matrix, the answer is the nearest point within the limits.
TEST(RateMultipliers, ProjectOntoEachKindOfLimit) {
  const FairTask task(40, 1, 2, 1.0);
  const auto projected = [&](RateLimits limits) -> Vector {
    const RateBounds bounds(task.problem(), std::span(&limits, 1));
    const Eigen::Vector2d rates(0.2, 0.7);
    RateMultipliers multipliers(bounds, rates, {});
    return rates - multipliers.solve(rates, Matrix::Identity(2, 2), Vector::Constant(2, 9.0));
  };
  EXPECT_TRUE(projected({.max_gap = 0.1}).isApprox(Eigen::Vector2d(0.4, 0.5), 1e-4));
  EXPECT_TRUE(projected({.min_ratio = 0.5}).isApprox(Eigen::Vector2d(0.32, 0.64), 1e-4));
  EXPECT_TRUE(projected({.at_least = 0.3}).isApprox(Eigen::Vector2d(0.3, 0.7), 1e-4));
  EXPECT_TRUE(
      projected({.at_least = 0.4, .of_negatives = true}).isApprox(Eigen::Vector2d(0.2, 0.6), 1e-4));
}

/// Each rate is r + t for one common t, so a floor lifts them all by what the lowest lacks.
TEST(RateMultipliers, NeedNoGramMatrixForManyMeans) {
  constexpr Index kMeans = 70;
  const FairTask task(2000, 1, kMeans, 1.0);
  const RateLimits limits{.at_least = 0.3};
  const RateBounds bounds(task.problem(), std::span(&limits, 1));
  const Vector rates = Vector::LinSpaced(kMeans, 0.2, 0.9);
  const Vector multipliers =
      RateMultipliers(bounds, rates, {})
          .solve(rates, Matrix::Ones(1, kMeans), Vector::Constant(kMeans, 9.0));
  EXPECT_NEAR(multipliers[0], -0.1, 1e-6);
  EXPECT_NEAR(multipliers.sum(), -0.1, 1e-6);
}

TEST(RateLimits, AreMetOrRefused) {
  const FairTask task(600, 4, 3, 1.0);
  RateLimits limits{.min_ratio = 0.95, .at_most = 0.6};
  LinearSettings settings;
  settings.rate_limits = std::span(&limits, 1);
  const LinearResult result = fit_linear(task.problem(), settings).front();
  const auto [low, high] = std::ranges::minmax(rates_above(task.problem(), result.scores, 0.0));
  EXPECT_EQ(result.certificate.status, Status::kSearched);
  EXPECT_GE(low, 0.95 * high);
  EXPECT_NEAR(high, 0.55, 0.05 + 1e-12);
  limits.at_most = std::nan("");
  EXPECT_THROW(fit_linear(task.problem(), settings), std::invalid_argument);
  const std::vector<RateLimits> too_many(2);
  settings.rate_limits = too_many;
  EXPECT_THROW(fit_linear(task.problem(), settings), std::invalid_argument);
}

}  // namespace
}  // namespace fairmargin
