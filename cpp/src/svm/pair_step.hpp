// The arithmetic of one SMO step, which moves an amount from a falling variable to a rising one.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/host_device.hpp"

namespace fairmargin {

/// Curvature is a difference of kernel values; below their rounding error it is noise.
template <class Real>
FAIRMARGIN_HOST_DEVICE Real least_curvature(Real diagonal) {
  constexpr auto kNoise = static_cast<Real>(sizeof(Real) == 4 ? 1e-7 : 2e-16);
  constexpr auto kTiny = static_cast<Real>(sizeof(Real) == 4 ? 1e-20 : 1e-150);
  return kNoise * (diagonal > 0 ? diagonal : 0) + kTiny;
}

template <class Real>
using BitsOf = std::conditional_t<sizeof(Real) == 4, std::uint32_t, std::uint64_t>;

/// Within 6% of 1 / x, which is enough for a greedy choice, and far quicker than a division. The
/// bits of a number are nearly its logarithm. `x` is a Real or a vector of them, as wide as `Bits`.
template <class Real, class Bits = BitsOf<Real>, class Value>
FAIRMARGIN_HOST_DEVICE Value rough_reciprocal(Value x) {
  // The bits of 1 plus those of 0.95.
  constexpr auto kOffset =
      static_cast<BitsOf<Real>>(sizeof(Real) == 4 ? 0x7EF33333 : 0x7FDE666666666666);
  Bits bits;
  memcpy(&bits, &x, sizeof bits);
  bits = kOffset - bits;
  memcpy(&x, &bits, sizeof bits);
  return x;
}

/// Moving t gains t·gap - ½ t²·curvature. This is the best t that both variables have room for.
FAIRMARGIN_HOST_DEVICE double pair_amount(double gap, double curvature, double room_to_rise,
                                          double room_to_fall) {
  const double room = room_to_rise < room_to_fall ? room_to_rise : room_to_fall;
  const double unbounded = gap / curvature;
  return unbounded < room ? unbounded : room;
}

/// Room that only rounding leaves over counts as none, or the variable would look free.
FAIRMARGIN_HOST_DEVICE bool leaves_room(double amount, double room) {
  return amount * (1.0 + 1e-13) < room;
}

}  // namespace fairmargin
