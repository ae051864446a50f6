#include "rates/rates.hpp"

#include <gtest/gtest.h>

#include <vector>

#include "rates/incumbent.hpp"
#include "samples.hpp"

namespace fairmargin {
namespace {

Rates rates_with(double gap, double error_cost) {
  return {.values = Eigen::Vector2d(0.0, gap), .error_cost = error_cost};
}

TEST(Rates, AreTheSameOnMergedRows) {
  const std::vector<double> features{1, 1, 2, 3};
  const std::vector<std::int8_t> signs{1, 1, 1, -1};
  const std::vector<double> costs{1, 2, 4, 8};
  const std::vector<Index> starts{0, 2, 4};
  const std::vector<Index> rows{0, 2, 1, 3};
  const std::vector<double> coefficients{0.25, 0.75, 0.5, 0.5};
  const std::vector<Index> band_starts{0, 2};
  const Problem problem{
      .features =
          DenseView<double>{.values = features.data(), .rows = 4, .columns = 1, .row_stride = 1},
      .signs = signs,
      .costs = costs,
      .constraints = {.starts = starts,
                      .rows = rows,
                      .coefficients = coefficients,
                      .band_starts = band_starts}};
  const std::vector<double> scores{0.5, 0.5, 0.0, 2.0};  // zero predicts the negative class
  Team team(samples::running_on(1));
  const TrainingSet data(problem, Preparation::kUnshifted, team);
  ASSERT_EQ(data.size(), 3);
  std::vector<double> merged_scores;
  for (const Index row : data.original_row) merged_scores.push_back(scores[row]);
  for (const Rates& rates : {measure_rates(problem, scores), measure_rates(data, merged_scores)}) {
    EXPECT_EQ(rates.values[0], 0.25);
    EXPECT_EQ(rates.values[1], 1.0);
    EXPECT_EQ(rates.error_cost, 12.0);
  }
}

TEST(Incumbent, RanksByTheBoundsAndThenByErrors) {
  const RateBounds bounds({.starts = {0, 2}}, 0.1);
  Incumbent<int> best(bounds);
  EXPECT_FALSE(best.offer(1, rates_with(0.5, 1.0)));
  EXPECT_FALSE(best.offer(2, rates_with(0.2, 5.0)));
  EXPECT_EQ(best.candidate(), 2);
  EXPECT_FALSE(best.is_within());
  EXPECT_TRUE(best.offer(3, rates_with(0.0, 9.0)));
  EXPECT_TRUE(best.offer(4, rates_with(0.09, 8.0)));
  EXPECT_TRUE(best.offer(5, rates_with(0.01, 8.0)));
  EXPECT_FALSE(best.offer(6, rates_with(0.1, 0.0)));  // no room for rounding
  EXPECT_EQ(best.candidate(), 4);
  EXPECT_TRUE(best.is_within());
}

TEST(Incumbent, DecidesCloseCallsAsTold) {
  const RateBounds bounds({.starts = {0, 2}}, 0.0);
  Incumbent<int> best(bounds, {.negligible_gap = 1e-13, .later_wins_ties = true});
  best.offer(1, rates_with(0.0, 1.0));
  EXPECT_TRUE(best.offer(2, rates_with(1e-15, 1.0)));
  EXPECT_EQ(best.candidate(), 2);
}

}  // namespace
}  // namespace fairmargin
