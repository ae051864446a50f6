#include "data/training_set.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "samples.hpp"

namespace fairmargin {
namespace {

using samples::Features;

constexpr Index kRows = 300;
constexpr Index kColumns = 900;

TrainingSet prepared(const Features& features) {
  const std::vector<std::int8_t> signs(kRows, 1);
  const std::vector<double> costs(kRows, 1.0);
  Team team(samples::running_on(2));
  return {{.features = features.view(), .signs = signs, .costs = costs, .constraints = {}},
          Preparation::kCentred,
          team};
}

bool is_read_in_place(const Features& features) {
  return (*prepared(features).rows)[1].values == features.row(1).data();
}

TEST(TrainingSetThreads, ReadsOnlyCentredDenseRowsInPlace) {
  Features features(kRows, kColumns);
  EXPECT_TRUE(is_read_in_place(features));
  EXPECT_FALSE(is_read_in_place(Features(kRows, kColumns, 0.3)));
  for (Index i = 0; i < kRows; ++i) features.values[i * kColumns + 7] += 1e9;
  EXPECT_FALSE(is_read_in_place(features));
}

TEST(TrainingSet, ChecksRowsThatItReadsInPlace) {
  Features features(kRows, kColumns);
  for (const double value : {std::nan(""), -HUGE_VAL, 1e160}) {
    features.values.back() = value;  // The sample does not hold the last row.
    EXPECT_THROW(prepared(features), std::invalid_argument);
  }
}

TEST(TrainingSet, MergesRowsOnlyIfAllEntriesAreEqual) {
  Features features(kRows, kColumns);
  features.values[0] = 0.0;
  for (const Index copy : {5, 6, 7})
    std::ranges::copy(features.row(0), features.values.begin() + copy * kColumns);
  features.values[6 * kColumns - 1] += 1.0;
  features.values[7 * kColumns] = -0.0;
  ASSERT_TRUE(is_read_in_place(features));
  const TrainingSet data = prepared(features);
  EXPECT_EQ(data.size(), kRows - 2);
  EXPECT_EQ(data.costs[0], 3.0);
  EXPECT_EQ(data.merged_into[5], 5);
}

}  // namespace
}  // namespace fairmargin
