// Exponentials and logarithms of vectors, to a few units in the last place, with no branches.
#pragma once

#include <limits>
#include <numbers>

#include "base/simd/exp2.hpp"
#include "base/simd/vector.hpp"

namespace fairmargin::simd {
inline namespace FAIRMARGIN_SIMD_SET {

/// e^x and e^-x are both normal numbers up to this x.
template <class Real>
constexpr Real kLargestExponent = sizeof(Real) == 4 ? 87 : 708;

template <class V>
FAIRMARGIN_INLINE V abs(V x) {
  using Real = LaneOf<V>;
  return bit_cast<V>(bit_cast<Words<Real>>(x) & (~Word<Real>{0} >> 1U));
}

/// e^x for |x| ≤ kLargestExponent. The error grows with |x| as if x had been rounded once more.
template <class V>
FAIRMARGIN_INLINE V exp_in_range(V x) {
  return exp2(x * std::numbers::log2e_v<LaneOf<V>>);
}

/// e^x for any x ≤ 0, -inf included. What would be subnormal, and slow to use, becomes zero.
template <class V>
FAIRMARGIN_INLINE V exp_nonpositive(V x) {
  return x < -kLargestExponent<LaneOf<V>> ? V{} : exp_in_range(x);
}

/// ln((1 + s) / (1 - s)) for |s| ≤ ⅓, as s (2 + s² P(s²)), where P is a Chebyshev fit.
template <class V>
FAIRMARGIN_INLINE V twice_atanh(V s) {
  const V z = s * s;
  V series;
  if constexpr (sizeof(LaneOf<V>) == 4) {
    series = z * 0.2685149802F + 0.2823661981F;
    series = series * z + 0.4000756064F;
    series = series * z + 0.6666664034F;
  } else {
    series = z * 0.161640456119435322 + 0.0880073848614467388;
    series = series * z + 0.120010728095907125;
    series = series * z + 0.133141442096549362;
    series = series * z + 0.153855700649586231;
    series = series * z + 0.181817894361328582;
    series = series * z + 0.22222222717427863;
    series = series * z + 0.285714285671087572;
    series = series * z + 0.400000000000145827;
    series = series * z + 0.666666666666666586;
  }
  return s * (series * z + LaneOf<V>{2});
}

/// ln(1 + x) for -½ ≤ x ≤ 1. It never forms 1 + x, so a tiny x keeps its digits.
template <class V>
FAIRMARGIN_INLINE V log1p_near_zero(V x) {
  return twice_atanh(x / (x + LaneOf<V>{2}));
}

/// ln(x) for a positive normal x, split as 2^n f with √½ ≤ f < √2.
template <class V>
FAIRMARGIN_INLINE V log(V x) {
  using Real = LaneOf<V>;
  using Bits = Word<Real>;
  constexpr unsigned kMantissaBits = std::numeric_limits<Real>::digits - 1;
  constexpr Bits kMantissaMask = (Bits{1} << kMantissaBits) - 1;
  constexpr auto kOne = __builtin_bit_cast(Bits, Real{1});
  constexpr auto kRootHalf = __builtin_bit_cast(Bits, std::numbers::sqrt2_v<Real> / 2);
  // The offset carries into the exponent exactly when the mantissa is at least √2.
  const Words<Real> shifted = bit_cast<Words<Real>>(x) + (kOne - kRootHalf);
  const V fraction = bit_cast<V>((shifted & kMantissaMask) + kRootHalf);
  // AVX2 cannot convert 64-bit integers, but 2^mantissa + k is the float whose low bits are k.
  constexpr auto kCarrier = static_cast<Real>(Bits{1} << kMantissaBits);
  constexpr auto kBias = static_cast<Real>(kOne >> kMantissaBits);
  const V carried = bit_cast<V>((shifted >> kMantissaBits) | __builtin_bit_cast(Bits, kCarrier));
  const V exponent = carried - (kCarrier + kBias);
  return exponent * std::numbers::ln2_v<Real> +
         twice_atanh((fraction - Real{1}) / (fraction + Real{1}));
}

}  // namespace FAIRMARGIN_SIMD_SET
}  // namespace fairmargin::simd
