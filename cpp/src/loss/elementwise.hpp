// The mathematics of one element's loss. V is float or double, on the host or in CUDA, or a
// simd::Vector inside a *.simd.cpp file. Whatever a caller leaves unread is not computed.
//
// With the margin m = (2y - 1) logit, let q = σ(-m), p = 1 - q and H = softplus(-m). Everything
// below follows from q' = -pq and H' = -q. Infinite margins give the true limits, and a NaN margin
// gives a NaN value.
//
// A soft label's margin is that of the nearer class, and its *slack* s is how far it is from that
// class. Its error is then q - s, and its cross-entropy H + sm.
#pragma once

#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>

#include "base/host_device.hpp"

#ifdef FAIRMARGIN_SIMD_SET
#include "base/simd/math.hpp"
#endif

namespace fairmargin::elementwise {
namespace detail {

/// The functions in which scalars and vectors differ.
template <class V>
struct Math {
  using Real = V;
  FAIRMARGIN_HOST_DEVICE static V abs(V x) { return std::fabs(x); }
  FAIRMARGIN_HOST_DEVICE static V exp_in_range(V x) { return std::exp(x); }
  FAIRMARGIN_HOST_DEVICE static V exp_nonpositive(V x) { return std::exp(x); }
  FAIRMARGIN_HOST_DEVICE static V log1p_near_zero(V x) { return std::log1p(x); }
  FAIRMARGIN_HOST_DEVICE static V log(V x) { return std::log(x); }
  FAIRMARGIN_HOST_DEVICE static V reciprocal(V x) { return 1 / x; }
};

/// Only the CUDA kernels use single floats. A GPU has one instruction for each of 2^x, log2 and
/// 1/x, good to about two units in the last place, where its library takes ten or more.
template <>
struct Math<float> {
  using Real = float;
#ifdef __CUDA_ARCH__
  __device__ static float exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
  __device__ static float log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
  __device__ static float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
#else
  FAIRMARGIN_HOST_DEVICE static float exp2(float x) { return std::exp2(x); }
  FAIRMARGIN_HOST_DEVICE static float log2(float x) { return std::log2(x); }
  FAIRMARGIN_HOST_DEVICE static float reciprocal(float x) { return 1 / x; }
#endif
  FAIRMARGIN_HOST_DEVICE static float abs(float x) { return std::fabs(x); }
  FAIRMARGIN_HOST_DEVICE static float exp_in_range(float x) {
    return exp2(x * std::numbers::log2e_v<float>);
  }
  FAIRMARGIN_HOST_DEVICE static float exp_nonpositive(float x) { return exp_in_range(x); }
  FAIRMARGIN_HOST_DEVICE static float log(float x) { return log2(x) * std::numbers::ln2_v<float>; }
  /// For x from 0 to 1, by a least-squares fit of the relative error.
  FAIRMARGIN_HOST_DEVICE static float log1p_near_zero(float x) {
    float series = 5.218657130e-03F;
    series = series * x - 2.947680423e-02F;
    series = series * x + 7.824002316e-02F;
    series = series * x - 1.367157150e-01F;
    series = series * x + 1.911487765e-01F;
    series = series * x - 2.484728908e-01F;
    series = series * x + 3.332011147e-01F;
    series = series * x - 4.999959620e-01F;
    return (series * x + 1) * x;
  }
};

#ifdef FAIRMARGIN_SIMD_SET
template <class V>
  requires(!std::is_floating_point_v<V>)
struct Math<V> {
  using Real = simd::LaneOf<V>;
  FAIRMARGIN_HOST_DEVICE static V abs(V x) { return simd::abs(x); }
  FAIRMARGIN_HOST_DEVICE static V exp_in_range(V x) { return simd::exp_in_range(x); }
  FAIRMARGIN_HOST_DEVICE static V exp_nonpositive(V x) { return simd::exp_nonpositive(x); }
  FAIRMARGIN_HOST_DEVICE static V log1p_near_zero(V x) { return simd::log1p_near_zero(x); }
  FAIRMARGIN_HOST_DEVICE static V log(V x) { return simd::log(x); }
  FAIRMARGIN_HOST_DEVICE static V reciprocal(V x) { return Real{1} / x; }
};
#endif

template <class V>
using RealOf = typename Math<V>::Real;

template <class Real>
constexpr Real kLargest = std::numeric_limits<Real>::max();

/// Stands in for +inf in products with zero, whose limits are all zero here.
template <class V>
FAIRMARGIN_HOST_DEVICE V finite(V x) {
  constexpr RealOf<V> kLimit = kLargest<RealOf<V>>;
  const V limit = V{} + kLimit;
  return x < limit ? x : limit;
}

template <class V>
FAIRMARGIN_HOST_DEVICE V positive_part(V x) {
  return V{} > x ? V{} : x;
}

}  // namespace detail

/// The largest |strength| that `fbi` takes: beyond it, the derivatives overflow.
template <class Real>
constexpr Real kLargestStrength = sizeof(Real) == 4 ? 80 : 690;

// Each check gives a truth value for a scalar, and a mask for a vector. NaN fails them all.

template <class V>
FAIRMARGIN_HOST_DEVICE auto is_valid_logit(V logit) {
  return logit == logit;  // NOLINT(misc-redundant-expression)
}

template <class V>
FAIRMARGIN_HOST_DEVICE auto is_valid_label(V label) {
  return (label >= V{}) & (label <= detail::RealOf<V>{1});
}

template <class V>
FAIRMARGIN_HOST_DEVICE auto is_hard_label(V label) {
  return (label == V{}) | (label == detail::RealOf<V>{1});
}

template <class V>
FAIRMARGIN_HOST_DEVICE auto is_valid_weight(V weight) {
  constexpr auto kHighest = detail::kLargest<detail::RealOf<V>>;
  return (weight >= V{}) & (weight <= kHighest);
}

template <class V>
FAIRMARGIN_HOST_DEVICE auto is_valid_ratio(V ratio) {
  constexpr auto kLowest = std::numeric_limits<detail::RealOf<V>>::min();
  constexpr auto kHighest = detail::kLargest<detail::RealOf<V>>;
  return (ratio >= kLowest) & (ratio <= kHighest);
}

template <class V>
FAIRMARGIN_HOST_DEVICE auto is_valid_strength(V strength) {
  constexpr auto kHighest = kLargestStrength<detail::RealOf<V>>;
  return detail::Math<V>::abs(strength) <= kHighest;
}

/// The margin over the logit.
template <class V>
FAIRMARGIN_HOST_DEVICE V side_of(V label) {
  const V one = V{} + detail::RealOf<V>{1};
  return label + label < one ? -one : one;
}

template <class V>
FAIRMARGIN_HOST_DEVICE V slack_of(V label) {
  const V to_one = detail::RealOf<V>{1} - label;
  return label < to_one ? label : to_one;
}

/// Exactly one of the two at a hard label.
template <class V>
FAIRMARGIN_HOST_DEVICE V by_label(V label, V negative, V positive) {
  return label * positive + (detail::RealOf<V>{1} - label) * negative;
}

/// A loss and its derivatives with respect to the margin.
template <class V>
struct Terms {
  V value;
  V slope;
  V curvature;       ///< exact, and negative on some badly misclassified rows
  V safe_curvature;  ///< |slope| p: never negative, and exact for cross-entropy
};

/// What all the losses are made of. Each is accurate by itself: p is not computed as 1 - q.
template <class V>
struct Logistic {
  V wrong;            ///< q
  V right;            ///< p
  V entropy;          ///< H = -ln p
  V flipped_entropy;  ///< -ln q
};

/// e^-|m|. A loop may compute this, `logistic` and the loss in separate sweeps over a small tile:
/// the short chains of dependent instructions then overlap, which one long chain does not.
template <class V>
FAIRMARGIN_HOST_DEVICE V decay(V margin) {
  return detail::Math<V>::exp_nonpositive(-detail::Math<V>::abs(margin));
}

template <class V>
FAIRMARGIN_HOST_DEVICE Logistic<V> logistic(V margin, V decayed) {
  constexpr detail::RealOf<V> kOne = 1;
  const V larger = detail::Math<V>::reciprocal(kOne + decayed);
  const V smaller = decayed * larger;
  const V excess = detail::Math<V>::log1p_near_zero(decayed);
  return {.wrong = margin < V{} ? larger : smaller,
          .right = margin < V{} ? smaller : larger,
          .entropy = detail::positive_part(-margin) + excess,
          .flipped_entropy = detail::positive_part(margin) + excess};
}

template <class V>
FAIRMARGIN_HOST_DEVICE Logistic<V> logistic(V margin) {
  return logistic(margin, decay(margin));
}

/// L = H: `fbi` at strength zero, for one exponential less.
template <class V>
FAIRMARGIN_HOST_DEVICE Terms<V> cross_entropy(const Logistic<V>& at) {
  const V curvature = at.wrong * at.right;
  return {
      .value = at.entropy, .slope = -at.wrong, .curvature = curvature, .safe_curvature = curvature};
}

/// L = e^(aq) H, for the strength a = ξ ln(ratio), with |a| ≤ kLargestStrength.
///
///     L'  = -e^(aq) q (1 + apH)
///     L'' =  e^(aq) q (p (1 + 2aq) + apH (apq + p - q))
template <class V>
FAIRMARGIN_HOST_DEVICE Terms<V> fbi(const Logistic<V>& at, V strength) {
  constexpr detail::RealOf<V> kOne = 1;
  const V q = at.wrong;
  const V p = at.right;
  const V aq = strength * q;
  const V aph = strength * (p * detail::finite(at.entropy));
  const V factor = detail::Math<V>::exp_in_range(aq);
  const V descent = factor * (q * (kOne + aph));
  return {.value = factor * at.entropy,
          .slope = -descent,
          .curvature = factor * q * (p * (kOne + aq + aq) + aph * (aq * p + (p - q))),
          .safe_curvature = detail::Math<V>::abs(descent) * p};
}

/// (1 - s) H - s ln q, which is H + sm.
template <class V>
FAIRMARGIN_HOST_DEVICE V soft_entropy(const Logistic<V>& at, V slack) {
  const V mixed = (detail::RealOf<V>{1} - slack) * at.entropy + slack * at.flipped_entropy;
  return slack > V{} ? mixed : at.entropy;
}

template <class V>
FAIRMARGIN_HOST_DEVICE Terms<V> soft_cross_entropy(const Logistic<V>& at, V slack) {
  Terms<V> terms = cross_entropy(at);
  terms.value = soft_entropy(at, slack);
  terms.slope += slack;
  return terms;
}

/// `fbi` for a soft label: L = e^(be) H, with the error e = q - s and b = a sign(e). It has a kink
/// at e = 0, where b = 0.
///
///     L'  = -e^(be) (e + bpqH)
///     L'' =  e^(be) q (p (1 + 2be) + bpH (bpq + p - q))
template <class V>
FAIRMARGIN_HOST_DEVICE Terms<V> soft_fbi(const Logistic<V>& at, V strength, V slack) {
  constexpr detail::RealOf<V> kOne = 1;
  constexpr detail::RealOf<V> kSaturated = 1000;  // Where H is larger, p or q is 0.
  const V q = at.wrong;
  const V p = at.right;
  const V error = q - slack;
  const V b = error > V{} ? strength : (error < V{} ? -strength : V{});
  const V entropy = soft_entropy(at, slack);
  const V ph = p * (entropy < kSaturated ? entropy : V{} + kSaturated);
  const V be = b * error;
  const V bph = b * ph;
  const V factor = detail::Math<V>::exp_in_range(be);
  return {.value = factor * entropy,
          .slope = -(factor * (q * (kOne + bph) - slack)),
          .curvature = factor * q * (p * (kOne + be + be) + bph * (b * q * p + (p - q))),
          .safe_curvature = detail::Math<V>::abs(factor * (q * (kOne + strength * ph))) * p};
}

/// L = q^α H, for α ≥ 0. No derivative is written with q^(α - 1), which is infinite at q = 0.
///
///     L'  = -q^α (q + αpH)
///     L'' =  q^α (αpH (αp - q) + (2α + 1) pq)
template <class V>
FAIRMARGIN_HOST_DEVICE Terms<V> focal(const Logistic<V>& at, V alpha) {
  constexpr detail::RealOf<V> kOne = 1;
  const V q = at.wrong;
  const V p = at.right;
  const V aph = alpha * (p * detail::finite(at.entropy));
  const V factor = detail::Math<V>::exp_nonpositive(-alpha * detail::finite(at.flipped_entropy));
  const V descent = factor * (q + aph);
  return {.value = factor * at.entropy,
          .slope = -descent,
          .curvature = factor * aph * (alpha * p - q) + factor * (alpha + alpha + kOne) * (p * q),
          .safe_curvature = descent * p};
}

}  // namespace fairmargin::elementwise
