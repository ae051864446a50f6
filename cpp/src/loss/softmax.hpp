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

template <class V>
FAIRMARGIN_HOST_DEVICE V log_total(V rest) {
  const V one = V{} + detail::RealOf<V>{1};
  return rest < one ? detail::Math<V>::log1p_near_zero(rest) : detail::Math<V>::log(one + rest);
}

template <class V, class Classes>
FAIRMARGIN_HOST_DEVICE V largest_logit(const Classes& row, V at_least) {
  for (Index k = row.first; k < row.end; k += row.step)
    at_least = row.logit(k) > at_least ? row.logit(k) : at_least;
  return row.max(at_least);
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
  const V top = at.top = largest_logit(row, V{} - kInfinity);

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
  at.entropy = row.sum(at.entropy) + at.share_weight * log_total(at.rest);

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

/// The same for a hard label, in two passes and not three. The label's logit and weight come
/// apart, and the row has -inf in its place. `log_ratio` is left to the caller.
template <class V, class Classes>
Softmax<V> softmax_of_label(Classes& row, V own_logit, V own_weight) {
  using Math = detail::Math<V>;
  constexpr detail::RealOf<V> kInfinity = std::numeric_limits<detail::RealOf<V>>::infinity();
  const V one = V{} + detail::RealOf<V>{1};
  Softmax<V> at{};
  const V top = at.top = largest_logit(row, own_logit);
  V others{};
  for (Index k = row.first; k < row.end; k += row.step) {
    const V below = below_top(row.logit(k), top);
    const V exponential = Math::exp_nonpositive(below);
    row.keep(k, exponential);
    others += exponential;
    at.logit_check += below;
  }
  others = row.sum(others);
  const V below = below_top(own_logit, top);
  const V own = Math::exp_nonpositive(below);
  at.logit_check = row.sum(at.logit_check) + below + (top == -kInfinity ? top - top : V{});
  at.rest = own_logit == top ? others : (others - one) + own;
  const V scale = Math::reciprocal(one + at.rest);
  at.share_weight = own_weight;
  at.entropy = own_weight > V{} ? own_weight * (log_total(at.rest) - below) : V{};
  at.error = at.over = others * scale;
  at.under = own * scale;
  at.share_total = one;
  return at;
}

/// Shares that were rounded to half precision add up to 1 only roughly. All zeros are padding.
template <class V>
FAIRMARGIN_HOST_DEVICE auto is_valid_share_total(V total) {
  constexpr auto kTolerance = static_cast<detail::RealOf<V>>(0.02);
  return (detail::Math<V>::abs(total - detail::RealOf<V>{1}) <= kTolerance) | (total == V{});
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

/// For a hard label, the other classes' slopes are in proportion to their pₖ, and all add up to 0.
/// Writes those, and returns the label's own.
template <class V, class Classes>
V write_slopes_of_label(Classes& row, const Softmax<V>& at, V strength, V factor, V multiple) {
  const V common_slope =
      factor * (at.share_weight + strength * (detail::finite(at.entropy) * at.under)) * multiple;
  const V scaled = common_slope * detail::Math<V>::reciprocal(detail::RealOf<V>{1} + at.rest);
  const auto is_read = multiple != V{};
  for (Index k = row.first; k < row.end; k += row.step)
    row.write(k, is_read ? scaled * row.exponential(k, at.top) : V{});
  return is_read ? -common_slope * at.error : V{};
}

}  // namespace fairmargin::elementwise
