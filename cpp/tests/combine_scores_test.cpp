#include "api/combine_scores.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <vector>

#include "samples.hpp"

namespace fairmargin {
namespace {

/// Models' scores for two groups, whose rows alternate. The first columns are an accurate model's,
/// which favours one group, and the last tells the groups apart. A band for each output compares
/// the groups' selection rates.
struct ScoredTask {
  static constexpr Index kRows = 600;

  /// `class_count` is zero for two classes.
  explicit ScoredTask(Index class_count)
      : classes(class_count), outputs(std::max<Index>(1, classes)), scores(kRows, outputs + 1) {
    const std::vector<double> noise = samples::gaussian(kRows * outputs, 1);
    for (Index i = 0; i < kRows; ++i) {
      const double side = i % 2 == 0 ? -1.0 : 1.0;
      double* row = &scores.values[i * scores.columns];
      row[0] += 0.6 * side;
      row[outputs] = side + 0.3 * row[outputs];
      std::vector<double> truth(row, row + outputs);
      for (Index k = 0; k < outputs; ++k) truth[k] += 0.3 * noise[i * outputs + k];
      labels.push_back(class_of(truth));
      signs.push_back(classes > 0 || labels.back() == 1 ? 1 : -1);
    }
    if (classes > 0) targets.assign(labels.begin(), labels.end());
    for (Index output = 0; output < outputs; ++output) {
      for (const Index group : {0, 1}) {
        for (Index i = group; i < kRows; i += 2) members.push_back(i);
        starts.push_back(std::ssize(members));
      }
      band_starts.push_back(2 * output + 2);
      if (classes > 0) band_classes.push_back(output);
    }
    coefficients.assign(members.size(), 2.0 / kRows);
  }

  static Index class_of(const std::vector<double>& own) {
    return own.size() == 1 ? Index{own[0] > 0.0} : std::ranges::max_element(own) - own.begin();
  }

  [[nodiscard]] Problem problem() const {
    return {.features = scores.view(),
            .signs = signs,
            .costs = costs,
            .constraints = {.starts = starts,
                            .rows = members,
                            .coefficients = coefficients,
                            .band_starts = band_starts,
                            .band_classes = band_classes},
            .targets = targets,
            .classes = classes};
  }

  /// A set of limits for each gap.
  [[nodiscard]] std::vector<RateLimits> limits(std::span<const double> gaps) const {
    std::vector<RateLimits> sets;
    for (const double gap : gaps) sets.insert(sets.end(), outputs, {.max_gap = gap});
    return sets;
  }

  [[nodiscard]] Index model_size() const { return (scores.columns + 1) * outputs; }

  /// The accuracy, and the widest gap of any class.
  [[nodiscard]] std::array<double, 2> measure(const double* model) const {
    double accuracy = 0.0;
    std::vector<double> gaps(std::max<Index>(2, classes));
    for (Index i = 0; i < kRows; ++i) {
      std::vector<double> own;
      for (Index k = 0; k < outputs; ++k) {
        const double* weights = model + k * (scores.columns + 1);
        double& score = own.emplace_back(weights[scores.columns]);
        for (Index j = 0; j < scores.columns; ++j) score += weights[j] * scores.row(i)[j];
      }
      accuracy += class_of(own) == labels[i] ? 1.0 / kRows : 0.0;
      gaps[class_of(own)] += (i % 2 == 0 ? 2.0 : -2.0) / kRows;
    }
    const auto [low, high] = std::ranges::minmax(gaps);
    return {accuracy, std::max(-low, high)};
  }

  Index classes;
  Index outputs;
  samples::Features scores;
  std::vector<Index> labels;
  std::vector<std::int8_t> signs;
  std::vector<double> costs = std::vector<double>(kRows, 1.0);
  std::vector<double> targets;
  std::vector<Index> starts{0};
  std::vector<Index> members;
  std::vector<double> coefficients;
  std::vector<Index> band_starts{0};
  std::vector<Index> band_classes;
};

constexpr std::array<Index, 2> kClassCounts{0, 3};

TEST(CombineScores, MeetsEachSetOfLimitsWithAnAccurateModel) {
  constexpr std::array kGaps{1.0, 0.105, 0.025};
  for (const Index classes : kClassCounts) {
    const ScoredTask task(classes);
    const std::vector<double> models = combine_scores(task.problem(), task.limits(kGaps));
    ASSERT_EQ(std::ssize(models), std::ssize(kGaps) * task.model_size());
    // Limits that ask nothing leave the first model as it is.
    std::vector<double> first(task.model_size());
    for (Index k = 0; k < task.outputs; ++k) first[k * (task.scores.columns + 2)] = 1.0;
    EXPECT_TRUE(std::equal(first.begin(), first.end(), models.begin()));
    EXPECT_GT(task.measure(first.data())[1], 0.2);
    for (Index set = 0; set < std::ssize(kGaps); ++set) {
      const auto [accuracy, gap] = task.measure(&models[set * task.model_size()]);
      EXPECT_LE(gap, kGaps[set]);
      EXPECT_GT(accuracy, 0.7);
    }
  }
}

TEST(CombineScores, RefusesAPartOfASetAndUnknownClasses) {
  ScoredTask task(3);
  EXPECT_THROW(combine_scores(task.problem(), std::vector<RateLimits>(4)), std::invalid_argument);
  task.band_classes.back() = 3;
  EXPECT_THROW(combine_scores(task.problem(), std::vector<RateLimits>(3)), std::invalid_argument);
}

// With 2 threads each search has one, and with 6 each has a team of its own.
TEST(CombineScoresThreads, GiveTheSameModelsBitForBit) {
  constexpr std::array kGaps{0.2, 0.105, 0.025};
  for (const Index classes : kClassCounts) {
    const ScoredTask task(classes);
    const std::vector<RateLimits> limits = task.limits(kGaps);
    const std::vector<double> serial = combine_scores(task.problem(), limits);
    for (const int threads : {2, 6}) {
      EXPECT_EQ(combine_scores(task.problem(), limits, samples::running_on(threads)), serial);
    }
  }
}

TEST(CombineScoresThreads, AnInterruptStopsEverySearch) {
  struct Interrupt : std::exception {};
  const std::vector<double> gaps(5000, 0.025);
  for (const Index classes : kClassCounts) {
    const ScoredTask task(classes);
    Execution execution = samples::running_on(3);
    execution.check_interrupt = [] { throw Interrupt{}; };
    EXPECT_THROW(combine_scores(task.problem(), task.limits(gaps), execution), Interrupt);
  }
}

}  // namespace
}  // namespace fairmargin
