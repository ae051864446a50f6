#pragma once

#include <cstdint>

namespace fairmargin {

/// The solvers' view of LinearLoss.
enum class MarginLoss : std::uint8_t {
  kHinge,      ///< for its value only
  kSoftHinge,  ///< softplus(2 (1 - m)) / 2: the hinge with its corner rounded
  kSquaredHinge,
  kLogistic,
  kSquared,          ///< of the score less the target
  kFbi,              ///< with a curvature that is never negative
  kFbiExactHessian,  ///< for the last steps, near a minimum
  kLast = kFbiExactHessian,
};

}  // namespace fairmargin
