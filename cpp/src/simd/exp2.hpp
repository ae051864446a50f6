#pragma once

#include <limits>

#include "simd/vector.hpp"

namespace fairmargin::simd {
inline namespace FAIRMARGIN_SIMD_SET {

/// 2^x to about one unit in the last place, where the result is a normal number. The caller clamps.
///
/// x = n + r with n whole and |r| ≤ ½. A Chebyshev fit gives 2^r, and n is added to its exponent.
template <class V>
FAIRMARGIN_INLINE V exp2(V x) {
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
  const V power = series * r + Real{1};
  return bit_cast<V>(bit_cast<Words<Real>>(power) +
                     (bit_cast<Words<Real>>(rounded) << kMantissaBits));
}

}  // namespace FAIRMARGIN_SIMD_SET
}  // namespace fairmargin::simd
