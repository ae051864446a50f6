#include "fairmargin/loss.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "loss/elementwise.hpp"

namespace fairmargin {
namespace {

template <class Real>
struct Batch {
  static constexpr auto kType = sizeof(Real) == 4 ? NumberType::kFloat32 : NumberType::kFloat64;

  explicit Batch(Index size) : losses(size), gradient(size), hessian(size) {
    std::mt19937 generator(0);  // NOLINT(bugprone-random-generator-seed): tests are repeatable
    std::uniform_real_distribution<Real> uniform;
    for (Index i = 0; i < size; ++i) {
      logits.push_back((40 * uniform(generator)) - 20);
      labels.push_back(uniform(generator) < 0.5 ? 1 : 0);
      ratios.push_back(0.5 + (50 * uniform(generator)));
    }
  }

  double evaluate(const LossOptions& options = {}, const Execution& execution = {}) {
    const LossInputs inputs{.size = std::ssize(logits),
                            .logits = {.values = logits.data(), .type = kType},
                            .labels = {.values = labels.data(), .type = NumberType::kUint8},
                            .ratios = {.values = ratios.data(), .type = kType},
                            .weights = {}};
    const LossOutputs<Real> outputs{
        .losses = losses.data(), .gradient = gradient.data(), .hessian = hessian.data()};
    return evaluate_loss(inputs, options, outputs, execution);
  }

  std::vector<Real> logits, ratios, losses, gradient, hessian;
  std::vector<std::uint8_t> labels;
};

elementwise::Terms<double> scalar_terms(LossKind kind, double margin, double ratio, double power) {
  const auto at = elementwise::logistic(margin);
  if (kind == LossKind::kFbi) return elementwise::fbi(at, power * std::log(ratio));
  const auto terms =
      kind == LossKind::kFocal ? elementwise::focal(at, power) : elementwise::cross_entropy(at);
  return {.value = ratio * terms.value,
          .slope = ratio * terms.slope,
          .curvature = ratio * terms.curvature,
          .safe_curvature = ratio * terms.safe_curvature};
}

constexpr auto kKinds = {LossKind::kFbi, LossKind::kCrossEntropy, LossKind::kFocal};

TEST(Elementwise, FbiAtZeroMarginIsRootRatioTimesLogTwo) {
  EXPECT_DOUBLE_EQ(scalar_terms(LossKind::kFbi, 0, 9, 1).value, 3 * std::log(2.0));
}

TEST(Elementwise, DerivativesMatchDifferences) {
  constexpr double kStep = 1e-5;
  for (const LossKind kind : kKinds) {
    for (const double margin : {-6.0, -1.0, 0.0, 0.3, 4.0}) {
      const auto at = [&](double shift) { return scalar_terms(kind, margin + shift, 7, 0.6); };
      EXPECT_NEAR(at(0).slope, (at(kStep).value - at(-kStep).value) / (2 * kStep), 1e-8);
      EXPECT_NEAR(at(0).curvature, (at(kStep).slope - at(-kStep).slope) / (2 * kStep), 1e-8);
    }
  }
}

TEST(Elementwise, NanMarginGivesNanValue) {
  for (const LossKind kind : kKinds) {
    EXPECT_TRUE(std::isnan(scalar_terms(kind, std::nan(""), 2, 1).value));
  }
}

template <class Real>
class Loss : public testing::Test {};
using Reals = testing::Types<float, double>;
TYPED_TEST_SUITE(Loss, Reals);

TYPED_TEST(Loss, EveryInstructionSetMatchesTheScalarForm) {
  constexpr double kTolerance = sizeof(TypeParam) == 4 ? 1e-5 : 1e-10;
  Batch<TypeParam> batch(1001);
  for (const InstructionSet set : supported_instruction_sets()) {
    for (const LossKind kind : kKinds) {
      Execution execution;
      execution.instruction_set = set;
      const double total = batch.evaluate({.kind = kind, .exponent = 1.5}, execution);
      double expected_total = 0;
      for (std::size_t i = 0; i < batch.logits.size(); ++i) {
        const double sign = batch.labels[i] ? 1 : -1;
        const auto terms = scalar_terms(kind, sign * batch.logits[i], batch.ratios[i], 1.5);
        ASSERT_NEAR(batch.losses[i], terms.value, kTolerance * terms.value);
        ASSERT_NEAR(batch.gradient[i], sign * terms.slope, kTolerance * std::abs(terms.slope));
        ASSERT_NEAR(batch.hessian[i], terms.curvature,
                    kTolerance * (std::abs(terms.curvature) + terms.safe_curvature));
        expected_total += terms.value;
      }
      EXPECT_NEAR(total, expected_total, kTolerance * expected_total);
    }
  }
}

TYPED_TEST(Loss, ThreadsDoNotChangeABit) {
  Batch<TypeParam> batch(400'003);
  const double total = batch.evaluate();
  const auto gradient = batch.gradient;
  Execution execution;
  execution.threads = 3;
  EXPECT_EQ(batch.evaluate({}, execution), total);
  EXPECT_TRUE(batch.gradient == gradient);
}

TYPED_TEST(Loss, RefusesBadInput) {
  using Rows = Batch<TypeParam>;
  Rows bad_label(9);
  bad_label.labels.back() = 2;
  EXPECT_THROW(bad_label.evaluate(), LabelError);
  Rows bad_logit(9);
  bad_logit.logits.back() = std::numeric_limits<TypeParam>::quiet_NaN();
  EXPECT_THROW(bad_logit.evaluate(), std::invalid_argument);
  Rows bad_ratio(9);
  bad_ratio.ratios.back() = 0;
  EXPECT_THROW(bad_ratio.evaluate(), std::invalid_argument);
  EXPECT_THROW(Rows(9).evaluate({.exponent = -1}), std::invalid_argument);
  EXPECT_THROW(Rows(9).evaluate({.exponent = 1e4}), std::invalid_argument);
}

TYPED_TEST(Loss, EmptyBatchSumsToZero) {
  EXPECT_EQ(Batch<TypeParam>(0).evaluate(), 0);
}

}  // namespace
}  // namespace fairmargin
