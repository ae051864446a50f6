#include <gtest/gtest.h>

#include "data/rows.hpp"
#include "qp/band_solver.hpp"
#include "samples.hpp"

namespace fairmargin {
namespace {

using samples::running_on;

Vector random_vector(Index size, unsigned seed) {
  return as_vector(samples::gaussian(size, seed));
}

Matrix random_gram(Index size, Index rank) {
  const std::vector<double> values = samples::gaussian(size * rank, 0);
  const Matrix factor = Eigen::Map<const Matrix>(values.data(), rank, size);
  return transposed_product(factor, factor);
}

TEST(CholeskyThreads, SolvesBeforeAndAfterRemovingAVariable) {
  for (const InstructionSet set : supported_instruction_sets()) {
    Team team(running_on(3, set));
    for (const Index size : {1, 7, 64, 65, 150}) {
      Matrix hessian = random_gram(size, size + 5);
      Cholesky factor(hessian, Vector::Constant(size, 0.5), team);
      hessian.diagonal().array() += 0.5;
      const Vector b = random_vector(size, 1);
      EXPECT_LT((product(hessian, factor.solve(b)) - b).norm(), 1e-10);

      // (L⁻¹H)ᵀ L⁻¹H = H
      const Matrix upper = factor.solve_lower(hessian);
      EXPECT_LT((transposed_product(upper, upper) - hessian).norm(), 1e-9);

      const Index removed = size / 3;
      factor.remove(removed);
      hessian.row(removed).setZero();
      hessian.col(removed).setZero();
      hessian(removed, removed) = 1.0;
      EXPECT_LT((product(hessian, factor.solve(b)) - b).norm(), 1e-10);
    }
  }
}

TEST(Cholesky, RefusesNaN) {
  Team team(running_on(1));
  EXPECT_THROW(Cholesky(Matrix::Constant(2, 2, std::nan("")), Vector::Ones(2), team),
               std::invalid_argument);
}

TEST(Face, EndsFeasibleWithEqualSlopesOnTheFreeVariables) {
  constexpr Index kSize = 30;
  Team team(running_on(1));
  for (const Index rank : {4, 40}) {
    const Matrix hessian = random_gram(kSize, rank);
    const Vector residual = 10.0 * random_vector(kSize, 1);
    Vector x = Vector::Zero(kSize);
    descend_on_face({.hessian = &hessian,
                     .noise = 1e-14,
                     .groups = {index_range(kSize)},
                     .lower = Vector::Constant(kSize, -1.0),
                     .upper = Vector::Ones(kSize)},
                    residual, x, team);
    const Vector slopes = residual - product(hessian, x);
    EXPECT_NEAR(x.sum(), 0.0, 1e-9);
    EXPECT_EQ(x.cwiseAbs().maxCoeff(), 1.0);
    EXPECT_GT(x.dot(residual + slopes), 0.0);  // twice the gain
    std::vector<double> free;
    for (Index i = 0; i < kSize; ++i) {
      if (std::abs(x[i]) < 1.0) free.push_back(slopes[i]);
    }
    ASSERT_GT(free.size(), 1U);
    EXPECT_NEAR(std::ranges::min(free), std::ranges::max(free), 1e-7);
  }
}

/// The KKT conditions: feasible means, multipliers that sum to zero, and none off the edges.
void expect_optimal(const Bands& bands, const Vector& means, const Vector& multipliers) {
  for (Index band = 0; band < bands.count(); ++band) {
    const Index start = bands.starts[band];
    const Index size = bands.starts[band + 1] - start;
    const double low = means.segment(start, size).minCoeff();
    const double high = means.segment(start, size).maxCoeff();
    EXPECT_LE(high - low, bands.epsilon + 1e-8);
    EXPECT_NEAR(multipliers.segment(start, size).sum(), 0.0, 1e-8);
    for (Index k = start; k < start + size; ++k) {
      const double edge = multipliers[k] > 0 ? low + bands.epsilon : high - bands.epsilon;
      EXPECT_NEAR(multipliers[k] * (means[k] - edge), 0.0, 1e-8);
    }
  }
}

TEST(BandSolver, MeetsTheKktConditionsFromAnyEarlierAnswer) {
  Team team(running_on(1));
  for (const Index rank : {3, 20}) {
    for (const double epsilon : {0.0, 0.1, 5.0, 1e3}) {
      SCOPED_TRACE(testing::Message() << "rank " << rank << ", epsilon " << epsilon);
      const Bands bands{.starts = {0, 2, 12}, .epsilon = epsilon};
      const Matrix gram = random_gram(bands.means(), rank);
      BandSolver solver(bands, team);
      solver.set_gram(gram, 1e-14);
      for (unsigned seed = 1; seed < 20; ++seed) {
        // A model's means lie in the range of the Gram matrix.
        const Vector means = product(gram, random_vector(bands.means(), seed));
        const Vector& multipliers = solver.solve(means);
        expect_optimal(bands, means - product(gram, multipliers), multipliers);
      }
    }
  }
}

}  // namespace
}  // namespace fairmargin
