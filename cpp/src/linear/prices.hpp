#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>

#include "base/algebra.hpp"
#include "fairmargin/linear.hpp"

namespace fairmargin {

/// The part of a penalty that has a corner at zero: what a unit of each weight costs above zero,
/// and below. A sign that is not allowed costs infinity. The last weight is the intercept.
struct Prices {
  Prices() = default;

  Prices(Index width, double lasso, std::span<const WeightSign> signs, bool has_intercept)
      : above(Vector::Constant(width, lasso)), below(above) {
    constexpr double kForbidden = std::numeric_limits<double>::infinity();
    for (Index j = 0; j < std::ssize(signs); ++j) {
      if (signs[j] == WeightSign::kNegative || signs[j] == WeightSign::kZero) above[j] = kForbidden;
      if (signs[j] == WeightSign::kPositive || signs[j] == WeightSign::kZero) below[j] = kForbidden;
    }
    above[width - 1] = below[width - 1] = has_intercept ? 0.0 : kForbidden;
  }

  [[nodiscard]] bool empty() const { return above.size() == 0; }
  [[nodiscard]] bool is_free(Index j) const { return above[j] == 0.0 && below[j] == 0.0; }
  [[nodiscard]] double of(Index j, double side) const { return side > 0.0 ? above[j] : below[j]; }

  /// By how much each weight's descent outweighs its price. A weight at zero stays unless it does.
  [[nodiscard]] Vector excess(const Vector& descent) const {
    return (descent - above).cwiseMax(-descent - below);
  }

  /// Soft thresholding.
  [[nodiscard]] double shrunk(Index j, double descent) const {
    return std::max(0.0, descent - above[j]) + std::min(0.0, descent + below[j]);
  }

  Vector above;
  Vector below;
};

}  // namespace fairmargin
