#include "linear/line_search.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace fairmargin {

double line_search(const std::function<Sums(double)>& along, const ModelForm& form,
                   const Vector& model, const Vector& direction, double start_loss,
                   double start_slope, double longest) {
  const double squared_norm = form.product(model, model);
  const double cross = form.product(model, direction);
  const double squared_step = form.product(direction, direction);
  const double start_value = 0.5 * squared_norm + start_loss;

  double low = 0.0;
  double low_slope = start_slope;
  double high = std::numeric_limits<double>::infinity();
  double high_slope = 0.0;
  double length = 1.0;
  for (int trial = 0; trial < 60; ++trial) {
    const Sums sums = along(length);
    const double value = 0.5 * squared_norm + length * (cross + 0.5 * length * squared_step) +
                         sums.scalars[Sums::kLoss];
    const double slope = cross + length * squared_step + sums.scalars[Sums::kSlope];
    const bool lower = value < start_value;
    if (lower && (std::abs(slope) <= -0.1 * start_slope || (slope < 0.0 && length >= longest))) {
      return length;
    }
    (lower && slope < 0.0 ? low : high) = length;
    (lower && slope < 0.0 ? low_slope : high_slope) = slope;
    if (std::isinf(high)) {
      length = std::min(longest, 2.0 * length);
    } else {
      // The secant's root, kept clear of the ends so that the bracket always narrows.
      const double share = high_slope > 0.0 ? low_slope / (low_slope - high_slope) : 0.5;
      length = low + (high - low) * std::clamp(share, 0.15, 0.85);
    }
  }
  return low;
}

}  // namespace fairmargin
