#include "linear/rows/margin_loss_kernels.hpp"

#include "loss/elementwise.hpp"

namespace fairmargin {
namespace {

using simd::load;
using V = simd::Vector<double>;
using Terms = elementwise::Terms<V>;

FAIRMARGIN_INLINE Terms terms(V value, V slope, V curvature) {
  return {.value = value, .slope = slope, .curvature = curvature, .safe_curvature = curvature};
}

void evaluate(MarginLoss loss, const double* margins, const double* costs, const double* strengths,
              Index count, const LossTerms& out) {
  const auto for_each = [&](auto terms_at) {
    for (Index i = 0; i < count; i += simd::kLanes<double>) {
      const Terms at = terms_at(load(margins + i), i);
      const V cost = load(costs + i);
      simd::store(out.values + i, cost * at.value);
      simd::store(out.duals + i, -cost * at.slope);
      simd::store(out.curvatures + i,
                  cost * (loss == MarginLoss::kFbi ? at.safe_curvature : at.curvature));
    }
  };
  switch (loss) {
    case MarginLoss::kHinge:
      for_each([](V m, Index /*i*/) { return terms(simd::max(V{}, 1.0 - m), V{}, V{}); });
      break;
    case MarginLoss::kSoftHinge:
      for_each([](V m, Index /*i*/) {
        const Terms at = elementwise::cross_entropy(elementwise::logistic(2.0 * (m - 1.0)));
        return terms(0.5 * at.value, at.slope, 2.0 * at.curvature);
      });
      break;
    case MarginLoss::kSquaredHinge:
      for_each([](V m, Index /*i*/) {
        const V shortfall = simd::max(V{}, 1.0 - m);
        return terms(shortfall * shortfall, -2.0 * shortfall,
                     shortfall > V{} ? simd::broadcast(2.0) : V{});
      });
      break;
    case MarginLoss::kSquared:
      for_each([](V m, Index /*i*/) { return terms(m * m, 2.0 * m, simd::broadcast(2.0)); });
      break;
    case MarginLoss::kLogistic:
      for_each(
          [](V m, Index /*i*/) { return elementwise::cross_entropy(elementwise::logistic(m)); });
      break;
    case MarginLoss::kFbi:
    case MarginLoss::kFbiExactHessian:
      for_each([&](V m, Index i) {
        return elementwise::fbi(elementwise::logistic(m), load(strengths + i));
      });
      break;
  }
}

}  // namespace

template <InstructionSet>
MarginLossKernels MarginLossKernels::compiled_for() {
  return {.evaluate = fairmargin::evaluate};
}

template MarginLossKernels MarginLossKernels::compiled_for<simd::kCompiledSet>();

}  // namespace fairmargin
