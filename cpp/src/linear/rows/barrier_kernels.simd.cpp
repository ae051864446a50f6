#include "linear/rows/barrier_kernels.hpp"

#include "base/simd/vector.hpp"

namespace fairmargin {
namespace {

using simd::load;
using simd::store;
using V = simd::Vector<double>;
constexpr Index kLanes = simd::kLanes<double>;

struct Point {
  FAIRMARGIN_INLINE Point(const BarrierRows& rows, Index i)
      : cost(load(rows.costs + i)),
        u(load(rows.u + i)),
        v(load(rows.v + i)),
        s(load(rows.surplus + i)),
        xi(load(rows.loss + i)),
        scale(1.0 / (s * v + xi * u)) {}

  /// D (a/u - b/v)
  [[nodiscard]] FAIRMARGIN_INLINE V shift(V a, V b) const { return scale * (a * v - b * u); }
  [[nodiscard]] FAIRMARGIN_INLINE V curvature() const { return scale * u * v; }

  V cost, u, v, s, xi;
  V scale;  ///< D / (u v)
};

/// Stores the Newton changes for the aims (a, b), and gathers what the step's length depends on.
struct Stepper {
  FAIRMARGIN_INLINE void step(const BarrierRows& rows, Index i, const Point& p, V q, V a, V b) {
    const auto moves = p.cost > V{};
    const V relative = p.scale * (a * p.v - b * p.u - q * p.u * p.v);
    du = moves ? relative : V{};
    // Both follow from s Δu + u Δs = a, v Δξ - ξ Δu = b and Δs - Δξ = q, with no small divisor.
    const V both = a * p.xi + b * p.s;
    ds = moves ? p.scale * (both + q * p.v * p.s) : V{};
    dxi = moves ? p.scale * (both - q * p.u * p.xi) : V{};
    store(rows.u_change + i, du);
    store(rows.surplus_change + i, ds);
    store(rows.loss_change + i, dxi);
    const V dual = simd::max(du, -du) / (du < V{} ? p.u : p.v);
    const V primal = simd::max(-ds * p.xi, -dxi * p.s) / (p.s * p.xi);
    inverse_length = simd::max(simd::max(dual, primal), inverse_length);
    second_order += p.cost * du * (ds - dxi);
  }

  [[nodiscard]] FAIRMARGIN_INLINE BarrierStep result() const {
    return {.inverse_length = simd::max_lane(inverse_length),
            .second_order = simd::sum_lanes(second_order)};
  }

  V du{}, ds{}, dxi{};
  V inverse_length{};
  V second_order{};
};

BarrierTotals advance(const BarrierRows& rows, double length, double* duals, double* curvatures,
                      double* predictor) {
  V hinge{};
  V complementarity{};
  for (Index i = 0; i < rows.count; i += kLanes) {
    const V du = length * load(rows.u_change + i);
    store(rows.u + i, load(rows.u + i) + du);
    store(rows.v + i, load(rows.v + i) - du);
    store(rows.surplus + i, load(rows.surplus + i) + length * load(rows.surplus_change + i));
    store(rows.loss + i, load(rows.loss + i) + length * load(rows.loss_change + i));
    const Point p(rows, i);
    hinge += p.cost * simd::max(p.xi - p.s, V{});
    complementarity += p.cost * (p.u * p.s + p.v * p.xi);
    store(duals + i, p.cost * p.u);
    store(curvatures + i, p.cost * p.curvature());
    store(predictor + i, p.cost * (p.u + p.curvature() * (p.xi - p.s)));
  }
  return {.hinge = simd::sum_lanes(hinge), .complementarity = simd::sum_lanes(complementarity)};
}

BarrierStep predict(const BarrierRows& rows, const double* q, double* centring,
                    double* correction) {
  Stepper stepper;
  for (Index i = 0; i < rows.count; i += kLanes) {
    const Point p(rows, i);
    stepper.step(rows, i, p, load(q + i), -p.u * p.s, -p.v * p.xi);
    store(centring + i, p.cost * p.scale * (p.v - p.u));
    store(correction + i, p.cost * p.shift(-stepper.du * stepper.ds, stepper.du * stepper.dxi));
  }
  return stepper.result();
}

BarrierStep correct(const BarrierRows& rows, const double* q, double mu) {
  Stepper stepper;
  for (Index i = 0; i < rows.count; i += kLanes) {
    const Point p(rows, i);
    const V du = load(rows.u_change + i);
    stepper.step(rows, i, p, load(q + i), mu - p.u * p.s - du * load(rows.surplus_change + i),
                 mu - p.v * p.xi + du * load(rows.loss_change + i));
  }
  return stepper.result();
}

}  // namespace

template <InstructionSet>
BarrierKernels BarrierKernels::compiled_for() {
  return {.advance = fairmargin::advance,
          .predict = fairmargin::predict,
          .correct = fairmargin::correct};
}

template BarrierKernels BarrierKernels::compiled_for<simd::kCompiledSet>();

}  // namespace fairmargin
