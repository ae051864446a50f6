// The FBI-loss of one row's softmax, for the CPU's vectors and for CUDA's threads alike.
//
// With probabilities p, target shares y, class weights w and tₖ = wₖyₖ, let H = -Σ tₖ ln pₖ. The
// error q = Σ max(pₖ - yₖ, 0) is the total variation distance: 1 - p of the label for a hard label,
// and |y - p| for two classes. For the strength a, and P the sum of the pₖ that exceed their yₖ:
//
//     L      = e^(aq) H
//     ∂L/∂zₖ = e^(aq) (pₖ Σt - tₖ + a H pₖ ([pₖ > yₖ] - P))
#pragma once

#include "loss/elementwise.hpp"
#include "loss/softmax_batch.hpp"

namespace fairmargin::elementwise {

/// What a row's classes come to.
template <class V>
struct Softmax {
  V top;           ///< the largest logit
  V rest;          ///< Σ e^(z - top), without one largest
  V share_weight;  ///< Σt
  V entropy;       ///< H
  V error;         ///< q
  V over;          ///< P
  V under;         ///< 1 - P, summed by itself
  V log_ratio;     ///< Σ yₖ ln(class ratio)
  V logit_check;   ///< NaN if a logit is, or if all are -inf
  V share_total;   ///< Σy; negative if any y is
};

template <class V>
FAIRMARGIN_HOST_DEVICE V below_top(V logit, V top) {
  return logit == top ? V{} : logit - top;  // which is right where top is infinite too
}

/// `Classes` is one share of a row's classes, or all those of several rows side by side. It has
///   first, end, step                 for a loop over k
///   logit(k), target(k), weight(k), log_ratio(k)
///   keep(k, e), exponential(k, top)  to store e^(z - top), or else to make it again
///   sum(v), max(v)                   over all shares of the row
///   write(k, slope)
template <class V, class Classes>
FAIRMARGIN_HOST_DEVICE Softmax<V> softmax_of(Classes& row) {
  using Math = detail::Math<V>;
  constexpr detail::RealOf<V> kInfinity = std::numeric_limits<detail::RealOf<V>>::infinity();
  const V one = V{} + detail::RealOf<V>{1};
  Softmax<V> at{};
  V top = V{} - kInfinity;
  for (Index k = row.first; k < row.end; k += row.step)
    top = row.logit(k) > top ? row.logit(k) : top;
  at.top = top = row.max(top);

  V ties{};
  for (Index k = row.first; k < row.end; k += row.step) {
    const V logit = row.logit(k);
    const V below = below_top(logit, top);
    const V exponential = Math::exp_nonpositive(below);
    row.keep(k, exponential);
    at.rest += logit == top ? V{} : exponential;
    ties += logit == top ? one : V{};
    at.logit_check += below;
    const V share = row.target(k) * row.weight(k);
    at.share_weight += share;
    at.entropy -= share > V{} ? share * below : V{};
  }
  at.rest = row.sum(at.rest) + (row.sum(ties) - one);
  at.share_weight = row.sum(at.share_weight);
  at.logit_check = row.sum(at.logit_check) + (top == -kInfinity ? top - top : V{});
  const V log_total = at.rest < one ? Math::log1p_near_zero(at.rest) : Math::log(one + at.rest);
  at.entropy = row.sum(at.entropy) + at.share_weight * log_total;

  const V scale = Math::reciprocal(one + at.rest);
  for (Index k = row.first; k < row.end; k += row.step) {
    const V p = row.exponential(k, top) * scale;
    const V y = row.target(k);
    at.error += p > y ? p - y : V{};
    at.over += p > y ? p : V{};
    at.under += p > y ? V{} : p;
    at.log_ratio += y * row.log_ratio(k);
    at.share_total += y < V{} ? V{} - kInfinity : y;
  }
  at.error = row.sum(at.error);
  at.over = row.sum(at.over);
  at.under = row.sum(at.under);
  at.log_ratio = row.sum(at.log_ratio);
  at.share_total = row.sum(at.share_total);
  return at;
}

/// Shares that were rounded to half precision add up to 1 only roughly. All zeros are padding.
template <class V>
FAIRMARGIN_HOST_DEVICE auto is_valid_share_total(V total) {
  constexpr auto kLeeway = static_cast<detail::RealOf<V>>(0.02);
  return (detail::Math<V>::abs(total - detail::RealOf<V>{1}) <= kLeeway) | (total == V{});
}

/// Writes `multiple` times the slopes, where `factor` is e^(aq). A multiple of 0 gives zeros.
template <class V, class Classes>
FAIRMARGIN_HOST_DEVICE void write_slopes(Classes& row, const Softmax<V>& at, V strength, V factor,
                                         V multiple) {
  const V scale = detail::Math<V>::reciprocal(detail::RealOf<V>{1} + at.rest);
  const V entropy = detail::finite(at.entropy);
  for (Index k = row.first; k < row.end; k += row.step) {
    const V exponential = row.exponential(k, at.top);
    const V p = exponential * scale;
    const V y = row.target(k);
    const V share = y * row.weight(k);
    // In this order, a nearly certain class keeps its digits.
    const V plain = ((at.share_weight * exponential - share) - share * at.rest) * scale;
    const V slope = plain + strength * (entropy * (p * (p > y ? at.under : -at.over)));
    row.write(k, multiple == V{} ? V{} : factor * slope * multiple);
  }
}

}  // namespace fairmargin::elementwise
