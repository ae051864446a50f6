#pragma once

#include <limits>

#include "base/simd/vector.hpp"

namespace fairmargin::simd {
inline namespace FAIRMARGIN_SIMD_SET {

/// 2^x = scale (1 + r series), where scale is a power of two, held as its exponent's bits.
template <class V>
struct Exp2Parts {
  Words<LaneOf<V>> exponent;
  V r;
  V series;
};

/// x = n + r with n whole and |r| ≤ ½. A Chebyshev fit gives 2^r.
template <class V>
FAIRMARGIN_INLINE Exp2Parts<V> exp2_parts(V x) {
  using Real = LaneOf<V>;
  constexpr int kMantissaBits = std::numeric_limits<Real>::digits - 1;
  // Adding 1.5 · 2^mantissa rounds x to a whole number, which lands in the low bits.
  constexpr auto kRounder = static_cast<Real>(Word<Real>{3} << (kMantissaBits - 1));
  const V rounded = x + kRounder;
  const V r = x - (rounded - kRounder);
  V series;
  if constexpr (sizeof(Real) == 4) {
    series = r * 1.545316295e-4F + 1.339086336e-3F;
    series = series * r + 9.618082557e-3F;
    series = series * r + 5.550357114e-2F;
    series = series * r + 2.402265076e-1F;
    series = series * r + 6.931471880e-1F;
  } else {
    series = r * 4.45496059818651839e-10 + 7.0725859492692237e-9;
    series = series * r + 1.01780624458457735e-7;
    series = series * r + 1.32154425879216897e-6;
    series = series * r + 1.52527338298361184e-5;
    series = series * r + 1.54035304417360502e-4;
    series = series * r + 1.33335581464169353e-3;
    series = series * r + 9.61812910760688853e-3;
    series = series * r + 5.55041086648215943e-2;
    series = series * r + 2.40226506959100982e-1;
    series = series * r + 6.93147180559945309e-1;
  }
  return {.exponent = bit_cast<Words<Real>>(rounded) << kMantissaBits, .r = r, .series = series};
}

/// 2^x to about one unit in the last place, where the result is a normal number. The caller clamps.
template <class V>
FAIRMARGIN_INLINE V exp2(V x) {
  const auto [exponent, r, series] = exp2_parts(x);
  return bit_cast<V>(bit_cast<Words<LaneOf<V>>>(series * r + LaneOf<V>{1}) + exponent);
}

/// 2^x - centre, with an error that is small beside the difference where both are near one.
template <class V>
FAIRMARGIN_INLINE V exp2_less(V x, V centre) {
  using Real = LaneOf<V>;
  const auto [exponent, r, series] = exp2_parts(x);
  const V scale = bit_cast<V>(bit_cast<Word<Real>>(Real{1}) + exponent);
  return (scale * r) * series + (scale - centre);
}

}  // namespace FAIRMARGIN_SIMD_SET
}  // namespace fairmargin::simd
