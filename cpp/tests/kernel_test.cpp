#include <gtest/gtest.h>

#include "api/kernel_predictor.hpp"
#include "base/simd/dispatch.hpp"
#include "kernel/feature_kernel.hpp"
#include "kernel/first_order_errors.hpp"
#include "kernel/integer_rows.hpp"
#include "kernel/kernel_cache.hpp"
#include "samples.hpp"
#include "svm/kernel_mean_products.hpp"

namespace fairmargin {
namespace {

using samples::Features;
using samples::kernel_value;
using samples::running_on;

template <class Real>
FeatureKernel<Real> matrix_of(const Kernel& kernel, const Features& features, Team& team) {
  const auto rows = std::make_shared<const Rows<Real>>(
      Rows<Real>::read(features.view(), index_range(features.rows), {}, team));
  return {kernel, rows, rows, team};
}

template <class Real>
void expect_formula(const Kernel& kernel, const Features& features, Team& team) {
  FeatureKernel<Real> matrix = matrix_of<Real>(kernel, features, team);
  const std::vector<Index> sources = index_range(features.rows);
  const std::vector<Index> targets = index_range(features.rows - features.rows / 3);
  const std::vector<double> weights = samples::gaussian(features.rows, 2);
  std::vector<double> sums(targets.size(), 1.0);
  matrix.multiply(targets, sources, weights, sums.data());
  std::vector<Real> tile(targets.size() * sources.size());
  std::vector<Real*> out(targets.size());
  for (const Index t : targets) out[t] = &tile[t * features.rows];
  matrix.fill(targets, sources, out.data());

  const double tolerance = sizeof(Real) == 4 ? 2e-5 : 1e-13;
  for (const Index t : targets) {
    double sum = 1.0;
    double magnitude = 1.0;
    for (const Index s : sources) {
      const double value = kernel_value(kernel, features.row(t), features.row(s));
      ASSERT_NEAR(out[t][s], value, tolerance * (1.0 + std::abs(value)));
      sum += weights[s] * value;
      magnitude += std::abs(weights[s] * value);
    }
    ASSERT_NEAR(sums[t], sum, tolerance * magnitude);
  }
}

TEST(FeatureKernel, MatchesTheFormulaOnEachInstructionSet) {
  // The sizes lie on both sides of a block, a panel and a vector.
  const std::vector<Features> inputs{{1, 1},  {7, 3},        {37, 17},
                                     {65, 2}, {33, 19, 0.2}, {131, 9, 0.1}};
  const std::vector<Kernel> kernels{
      {.gamma = 0.1},
      {.kind = KernelKind::kLinear},
      {.kind = KernelKind::kPolynomial, .gamma = 0.1, .coef0 = 1.0, .degree = 5},
      {.kind = KernelKind::kPolynomial, .degree = 0}};
  for (const InstructionSet set : supported_instruction_sets()) {
    Team team(running_on(1, set));
    for (const Features& features : inputs) {
      SCOPED_TRACE(testing::Message() << "set " << static_cast<int>(set) << ", " << features.rows);
      for (const Kernel& kernel : kernels) {
        expect_formula<float>(kernel, features, team);
        expect_formula<double>(kernel, features, team);
      }
    }
  }
}

TEST(FeatureKernel, ListsRareFeaturesOnEachInstructionSet) {
  // The second's rows have more entries than are sorted at a time.
  for (const Features& features : {Features(101, 2000, 0.02), Features(70, 12000, 0.025)}) {
    for (const InstructionSet set : supported_instruction_sets()) {
      Team team(running_on(2, set));
      const auto rows = Rows<float>::read(features.view(), index_range(features.rows), {}, team);
      Panels<float> panels;
      panels.pack(rows, std::vector<float>(features.rows), index_range(64), 1.0F, false);
      ASSERT_NE(panels[0].rare, nullptr);
      expect_formula<float>({.gamma = 0.005}, features, team);
      expect_formula<double>({.gamma = 0.005}, features, team);
    }
  }
}

TEST(FeatureKernel, KeepsNearPairsAccurateFarFromTheOrigin) {
  Features features(30, 3);
  for (double& value : features.values) value += 1e6;
  Team team(running_on(1));
  expect_formula<double>({.gamma = 0.5}, features, team);
}

double worst_integer_error(Index columns, int bits, Team& team) {
  // The largest sums: equal rows, opposite ones, one lone entry, none, and a total of zero.
  Features features(77, columns);
  for (Index k = 0; k < columns; ++k) {
    features.values[k] = features.values[columns + k] = 1.0;
    features.values[2 * columns + k] = -1.0;
    features.values[3 * columns + k] = k == 5 ? -9.0 : 0.0;
    features.values[4 * columns + k] = 0.0;
    features.values[5 * columns + k] = k % 8 < 4 ? 1.0 : -1.0;
  }
  const Kernel kernel{.gamma = 0.5 / static_cast<double>(columns)};
  const std::vector<Index> all = index_range(features.rows);
  const auto rows =
      rounded_rows(Rows<double>::read(features.view(), all, {}, team), all, bits, team);
  Eigen::MatrixXf tile(features.rows, features.rows);
  std::vector<float*> out;
  for (const Index t : all) out.push_back(&tile(0, t));
  FeatureKernel<float>(kernel, rows, rows, team).fill(all, all, out.data());
  double worst = 0.0;
  for (Index k = 0; k < tile.size(); ++k) {
    const double value =
        kernel_value(kernel, features.row(k / features.rows), features.row(k % features.rows));
    worst = std::max(worst, std::abs(tile(k) - value));
  }
  return worst;
}

TEST(FeatureKernel, IntegersNeitherOverflowNorLoseMoreThanTheirUnits) {
  for (const InstructionSet set : supported_instruction_sets()) {
    Team team(running_on(2, set));
    for (const int bits : {7, 8, 16}) {
      if (integer_products(bits, set) == nullptr) continue;
      // The last is longer than one sum of either width.
      for (const Index columns : {63, 64, 201, 401}) {
        SCOPED_TRACE(testing::Message()
                     << "set " << static_cast<int>(set) << ", " << bits << " bits, " << columns);
        const double worst = worst_integer_error(columns, bits, team);
        // About half a unit, where all entries round the same way.
        EXPECT_LT(worst, bits == 16 ? 1e-4 : (bits == 8 ? 5e-3 : 2e-2));
        EXPECT_GT(worst, bits < 16 ? 1e-4 : 1e-6);  // more than the next wider arithmetic loses
      }
    }
  }
}

TEST(FirstOrderErrorsThreads, AreMostOfWhatRoundingAddsToScores) {
  const Features features(600, 201);
  const Kernel kernel{.gamma = 0.5 / 201};
  const std::vector<Index> all = index_range(features.rows);
  const std::vector<double> coefficients = samples::gaussian(features.rows, 2);
  Team team(running_on(2));
  const auto rows = Rows<double>::read(features.view(), all, {}, team);
  const auto rounded = rounded_rows(rows, all, 16, team);
  Features moved = features;
  for (Index k = 0; k < std::ssize(moved.values); ++k) {
    const double unit = unit_of(rows[k / 201], 16);
    moved.values[k] = unit * std::round(moved.values[k] / unit);
  }
  Vector errors = Vector::Zero(features.rows);
  for (const Index t : all) {
    for (const Index s : all) {
      errors[t] += coefficients[s] * (kernel_value(kernel, moved.row(t), moved.row(s)) -
                                      kernel_value(kernel, features.row(t), features.row(s)));
    }
  }
  const Vector found = first_order_errors(kernel.gamma, rows, *rounded, coefficients, team);
  // The next term is 2γ x·z times as large, which is about 1 / √201.
  EXPECT_LT((errors - found).norm(), 0.2 * errors.norm());
  Team one(running_on(1));
  EXPECT_EQ(found, first_order_errors(kernel.gamma, rows, *rounded, coefficients, one));
}

TEST(RoughScoresThreads, HaveTheTrueSignsEvenBesideTheBoundary) {
  const Features support(1100, 50);
  const Features targets(150, 50, 1.0, 1);
  const Kernel kernel{.gamma = 0.01};
  std::vector<double> weights(support.rows);
  for (Index i = 0; i < support.rows; ++i) weights[i] = support.row(i)[0] > 0.0 ? 1.0 : -1.0;
  std::vector<double> exact(targets.rows);
  for (Index t = 0; t < targets.rows; ++t) {
    for (Index s = 0; s < support.rows; ++s)
      exact[t] += weights[s] * kernel_value(kernel, targets.row(t), support.row(s));
  }
  for (const InstructionSet set : supported_instruction_sets()) {
    const Execution execution = running_on(2, set);
    const KernelPredictor predictor(kernel, support.view(), weights, execution);
    for (const double margin : {-1e-6, 1e-6}) {
      const std::array intercept{margin - exact[0]};
      const std::vector<double> rough =
          predictor.scores(weights, intercept, targets.view(), execution);
      double worst = 0.0;
      for (Index t = 0; t < targets.rows; ++t) {
        ASSERT_GT(rough[t] * (exact[t] + intercept[0]), 0.0);
        worst = std::max(worst, std::abs(rough[t] - exact[t] - intercept[0]));
      }
      const bool has_bytes = simd::has_vnni(set) || set == InstructionSet::kAvx2;
      EXPECT_GT(worst, has_bytes ? 1e-2 : 1e-7);  // so the narrow arithmetic was used
    }
  }
}

TEST(FeatureKernelThreads, CodedRowsAreShorterAndGiveTheSameValues) {
  // Two measurements, and six one-hot columns of five levels, the first two of them alike.
  Features features(4100, 32);
  for (Index i = 0; i < features.rows; ++i) {
    double* row = &features.values[i * features.columns];
    for (Index block = 5; block >= 0; --block) {
      const auto level = static_cast<Index>(2 * std::abs(row[std::max<Index>(1, block) + 1])) % 5;
      std::fill_n(row + 2 + 5 * block, 5, 0.0);
      row[2 + 5 * block + level] = block == 3 ? -0.7 : 1.0;
    }
  }
  features.values[features.columns] = 30.0;  // a row that is far from the origin
  const std::vector<Index> all = index_range(features.rows);
  const std::vector<Index> few = index_range(70);
  const std::vector<double> weights = samples::gaussian(70, 2);
  const Kernel kernel{.gamma = 0.1};
  for (const InstructionSet set : supported_instruction_sets()) {
    Team team(running_on(3, set));
    const auto coded =
        CodedRows<float>::of(Rows<float>::read(features.view(), all, {}, team), team);
    ASSERT_TRUE(coded.has_value());
    Index entries = 0;
    for (const Index i : all) entries += coded ? (*coded)[i].size : 0;
    EXPECT_LT(entries, 6 * features.rows);  // of 8 a row

    FeatureKernel<float> matrix = matrix_of<float>(kernel, features, team);
    matrix.code_targets();
    for (const Index count : {70, 3}) {  // more sources than columns, and fewer
      std::vector<double> sums(all.size());
      matrix.multiply(all, std::span(few).first(count), std::span(weights).first(count),
                      sums.data());
      for (const Index t : all) {
        for (Index s = 0; s < count; ++s)
          sums[t] -= weights[s] * kernel_value(kernel, features.row(t), features.row(s));
        ASSERT_NEAR(sums[t], 0.0, 2e-5);
      }
    }
  }
}

TEST(KernelMeanProducts, ShareValuesAndMatchTheFormulaOnAnyThreads) {
  for (const double density : {1.0, 0.1}) {
    samples::FairTask task(2400, 12, 2, 1.0, density);
    // Beside two large means: one that overlaps the first, and a small one.
    for (const Index size : {300, 7}) {
      for (Index k = 0; k < size; ++k) task.members.push_back(Index{task.members[k]});
      task.coefficients.resize(task.members.size(), 1.0 / static_cast<double>(size));
      task.starts.push_back(std::ssize(task.members));
    }
    task.band_starts.push_back(4);
    const Kernel kernel{.gamma = 0.02};
    Team one(running_on(1));
    Team three(running_on(3));
    const TrainingSet data(task.problem(), Preparation::kShifted, one);
    FeatureKernel<double> alone(kernel, data.rows, data.rows, one);
    FeatureKernel<double> together(kernel, data.rows, data.rows, three);
    const Matrix mean_products = kernel_mean_products(data, alone);
    EXPECT_EQ(mean_products, kernel_mean_products(data, together));

    Index unshared = 0;
    for (Index k = 0; k < 4; ++k) {
      unshared += data.size() * std::ssize(data.means[k].rows);
      for (Index row = 0; row < 2400; row += 37) {
        double expected = 0.0;
        for (Index entry = task.starts[k]; entry < task.starts[k + 1]; ++entry) {
          expected +=
              task.coefficients[entry] *
              kernel_value(kernel, task.features.row(row), task.features.row(task.members[entry]));
        }
        ASSERT_NEAR(mean_products(data.merged_into[row], k), expected, 1e-13);
      }
    }
    EXPECT_LT(alone.evaluations(), unshared * 9 / 10);
  }
}

class KernelCacheThreads : public testing::Test {
 protected:
  static constexpr Index kRows = 60;

  /// Checks a product with the first `count` rows, and returns how many values it had to make.
  Index multiply(KernelCache<double>& cache, Indices active, Index count, bool reused) {
    const Index before = matrix_.evaluations();
    const std::vector<double> weights = samples::gaussian(count, 3);
    std::vector<double> sums(active.size());
    cache.multiply(index_range(count), weights, std::vector<bool>(count, reused), sums.data());
    for (std::size_t t = 0; t < active.size(); ++t) {
      for (Index s = 0; s < count; ++s) sums[t] -= weights[s] * value(active[t], s);
      EXPECT_NEAR(sums[t], 0.0, 1e-12);
    }
    return matrix_.evaluations() - before;
  }

  [[nodiscard]] double value(Index i, Index j) const {
    return kernel_value(kernel_, features_.row(i), features_.row(j));
  }

  Kernel kernel_{.gamma = 0.01};
  Features features_{kRows, 80};  // wide enough to be worth caching
  Team team_{running_on(3)};
  FeatureKernel<double> matrix_ = matrix_of<double>(kernel_, features_, team_);
  std::vector<Index> all_ = index_range(kRows);
};

TEST_F(KernelCacheThreads, KeepsAsManyColumnsAsFitUntilTheyAreDropped) {
  KernelCache<double> cache(matrix_, kRows, 5.5 * kRows * sizeof(double) / (1 << 20), team_);
  cache.set_active(all_);
  EXPECT_EQ(multiply(cache, all_, 9, true), 9 * kRows);
  EXPECT_EQ(multiply(cache, all_, 9, true), 4 * kRows);
  EXPECT_EQ(multiply(cache, all_, 9, false), 4 * kRows);
  EXPECT_EQ(multiply(cache, all_, 9, false), 9 * kRows);
}

TEST_F(KernelCacheThreads, WholeColumnsStayUntilTheirRoomIsNeeded) {
  KernelCache<double> cache(matrix_, kRows, 9.5 * kRows * sizeof(double) / (1 << 20), team_);
  ASSERT_EQ(cache.whole_columns(), 9);
  EXPECT_EQ(multiply(cache, all_, 9, false), 9 * kRows);
  EXPECT_EQ(multiply(cache, all_, 4, true), 0);
  std::vector<double> sums(kRows);
  cache.multiply(index_range(7, 20), std::vector(7, 1.0), std::vector(7, true), sums.data());
  for (const Index row : all_) EXPECT_EQ(cache.holds(row), row < 4 || (20 <= row && row < 25));
}

TEST_F(KernelCacheThreads, WholeColumnsCompleteAMeansProducts) {
  KernelCache<double> cache(matrix_, kRows, 1e14, team_);
  multiply(cache, all_, 25, false);
  const ScoreMean mean{.rows = {3, 24, 25, 50}, .coefficients = {0.1, 0.2, 0.3, 0.4}};
  std::vector<double> products(kRows);
  for (Index i = 25; i < kRows; ++i) products[i] = 0.3 * value(i, 25) + 0.4 * value(i, 50);
  cache.complete_products(mean, products.data());
  for (const Index i : all_) {
    EXPECT_NEAR(products[i],
                0.1 * value(i, 3) + 0.2 * value(i, 24) + 0.3 * value(i, 25) + 0.4 * value(i, 50),
                1e-13);
  }
}

TEST_F(KernelCacheThreads, ColumnsSurviveShrinkingButNotGrowth) {
  KernelCache<double> cache(matrix_, kRows, 1e14, team_);
  cache.set_active(all_);
  multiply(cache, all_, 40, true);
  std::vector<Index> fewer = all_;
  std::erase_if(fewer, [](Index row) { return row > 20 && row % 3 == 0; });
  cache.set_active(fewer);
  EXPECT_EQ(multiply(cache, fewer, 20, true), 0);

  const std::vector<Index> rows{2, 22, 59};
  std::vector<double> tile(12);
  cache.fill_tile(rows, tile.data(), 4);
  for (Index k = 0; k < 9; ++k) {
    EXPECT_NEAR(tile[k / 3 * 4 + k % 3], value(rows[k / 3], rows[k % 3]), 1e-13);
  }
  cache.set_active(all_);
  EXPECT_EQ(multiply(cache, all_, 20, true), 20 * kRows);
}

}  // namespace
}  // namespace fairmargin
