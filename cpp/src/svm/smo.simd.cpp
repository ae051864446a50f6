#include "svm/smo.hpp"

#include "base/simd/vector.hpp"
#include "svm/pair_step.hpp"

namespace fairmargin {
namespace {

using simd::bit_cast;
using simd::broadcast;
using simd::kLanes;
using simd::load;
using simd::Vector;
using simd::Word;
using simd::Words;

/// The position of the largest key(first lane). Each key's low bits are replaced by its position,
/// so that a plain maximum carries the answer; the digits lost matter little to a greedy choice.
template <class Real, class Key>
FAIRMARGIN_INLINE Index argmax(Index size, Key key) {
  constexpr Word<Real> kMask = kLargestTile - 1;
  Words<Real> positions{};
  for (Index lane = 0; lane < kLanes<Real>; ++lane) positions[lane] = lane;
  const auto tagged = [&](Index first) {
    const Words<Real> bits = (bit_cast<Words<Real>>(key(first)) & ~kMask) | positions;
    positions += static_cast<Word<Real>>(kLanes<Real>);
    return bit_cast<Vector<Real>>(bits);
  };
  Vector<Real> best = broadcast(-4 * kPenaltyAtBound<Real>);
  for (Index first = 0; first < size; first += 2 * kLanes<Real>) {
    const Vector<Real> even = tagged(first);
    best = simd::max(simd::max(even, tagged(first + kLanes<Real>)), best);
  }
  return static_cast<Index>(bit_cast<Word<Real>>(simd::max_lane(best)) & kMask);
}

template <class Real>
Index run(const SmoProblem<Real>& problem, double tolerance, Index max_steps) {
  const SmoProblem<Real> p = problem;  // a copy that the stores below cannot alias
  Index i = argmax<Real>(
      p.size, [&](Index k) { return load(p.residuals + k) - load(p.rise_penalties + k); });

  for (Index step = 0; step < max_steps; ++step) {
    if (p.rise_penalties[i] != 0) return step;
    const Real* row_i = p.kernel + i * p.size;
    const Real top = p.residuals[i];
    const Real diagonal_i = p.diagonal[i];
    const Real least = least_curvature(diagonal_i);

    // Moving t from j to i gains t·gap - ½ t²·curvature, which is at most gap² / (2 curvature).
    Vector<Real> widest{};
    const Index j = argmax<Real>(p.size, [&](Index k) {
      const Vector<Real> gap =
          simd::max(top - load(p.residuals + k) - load(p.fall_penalties + k), Vector<Real>{});
      const Vector<Real> curvature = load(p.diagonal + k) + diagonal_i - 2 * load(row_i + k);
      widest = simd::max(gap, widest);
      return gap * gap *
             rough_reciprocal<Real, Words<Real>>(simd::max(curvature, broadcast(least)));
    });
    if (simd::max_lane(widest) <= tolerance || p.fall_penalties[j] != 0 ||
        !(p.residuals[j] < top)) {
      return step;
    }

    const double curvature = simd::max(p.diagonal[j] + diagonal_i - 2 * row_i[j], least);
    const double room_i = p.upper[i] - p.beta[i];
    const double room_j = p.beta[j] - p.lower[j];
    const double amount = pair_amount(top - p.residuals[j], curvature, room_i, room_j);
    p.beta[i] = leaves_room(amount, room_i) ? p.beta[i] + amount : p.upper[i];
    p.beta[j] = leaves_room(amount, room_j) ? p.beta[j] - amount : p.lower[j];
    p.rise_penalties[i] = p.beta[i] < p.upper[i] ? 0 : kPenaltyAtBound<Real>;
    p.fall_penalties[i] = p.beta[i] > p.lower[i] ? 0 : kPenaltyAtBound<Real>;
    p.rise_penalties[j] = p.beta[j] < p.upper[j] ? 0 : kPenaltyAtBound<Real>;
    p.fall_penalties[j] = p.beta[j] > p.lower[j] ? 0 : kPenaltyAtBound<Real>;

    const Real* row_j = p.kernel + j * p.size;
    const auto moved = static_cast<Real>(amount);
    i = argmax<Real>(p.size, [&](Index k) {
      const Vector<Real> residual =
          load(p.residuals + k) - moved * (load(row_i + k) - load(row_j + k));
      simd::store(p.residuals + k, residual);
      return residual - load(p.rise_penalties + k);
    });
  }
  return max_steps;
}

template <class Real>
void subtract_products(Real* row, const Real* factors, Index stride, Index rank, Index own) {
  for (const Real* factor = factors; factor != factors + rank * stride; factor += stride) {
    const Real weight = factor[own];
    for (Index k = 0; k < stride; k += kLanes<Real>) {
      simd::store(row + k, load(row + k) - weight * load(factor + k));
    }
  }
}

}  // namespace

template <class Real>
template <InstructionSet>
SmoKernels<Real> SmoKernels<Real>::compiled_for() {
  return {.run = fairmargin::run<Real>, .subtract_products = fairmargin::subtract_products<Real>};
}

template SmoKernels<float> SmoKernels<float>::compiled_for<simd::kCompiledSet>();
template SmoKernels<double> SmoKernels<double>::compiled_for<simd::kCompiledSet>();

}  // namespace fairmargin
