#include <gtest/gtest.h>

#include "kernel/feature_kernel.hpp"
#include "kernel/kernel_cache.hpp"
#include "samples.hpp"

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

TEST(FeatureKernel, KeepsNearPairsAccurateFarFromTheOrigin) {
  Features features(30, 3);
  for (double& value : features.values) value += 1e6;
  Team team(running_on(1));
  expect_formula<double>({.gamma = 0.5}, features, team);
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
