// The arithmetic of one SMO step, which moves an amount from a falling variable to a rising one.
#pragma once

#include "base/host_device.hpp"

namespace fairmargin {

/// Curvature is a difference of kernel values; below their rounding error it is noise.
template <class Real>
FAIRMARGIN_HOST_DEVICE Real least_curvature(Real diagonal) {
  constexpr auto kNoise = static_cast<Real>(sizeof(Real) == 4 ? 1e-7 : 2e-16);
  constexpr auto kTiny = static_cast<Real>(sizeof(Real) == 4 ? 1e-20 : 1e-150);
  return kNoise * (diagonal > 0 ? diagonal : 0) + kTiny;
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
