// The mathematics of one element's loss. V is float or double, on the host or in CUDA, or a
// simd::Vector inside a *.simd.cpp file. Whatever a caller leaves unread is not computed.
//
// With the margin m = (2y - 1) logit, let q = σ(-m), p = 1 - q and H = softplus(-m). Everything
// below follows from q' = -pq and H' = -q. Infinite margins give the true limits, and a NaN margin
// gives a NaN value.
#pragma once

#include <cmath>
#include <limits>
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
  const V larger = kOne / (kOne + decayed);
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
