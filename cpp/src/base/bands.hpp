#pragma once

#include <algorithm>
#include <vector>

#include "fairmargin/execution.hpp"

namespace fairmargin {

/// Runs of consecutive means, in each of which max - min may be at most epsilon.
struct Bands {
  std::vector<Index> starts{0};
  double epsilon = 0.0;

  [[nodiscard]] Index count() const { return std::ssize(starts) - 1; }
  [[nodiscard]] Index means() const { return starts.back(); }

  /// The largest max - min of any band.
  [[nodiscard]] double widest(const double* values) const {
    double width = 0.0;
    for (Index band = 0; band < count(); ++band) {
      const auto [low, high] =
          std::minmax_element(values + starts[band], values + starts[band + 1]);
      width = std::max(width, *high - *low);
    }
    return width;
  }

  /// What the bands' width takes from the dual, given the multipliers' ‖ρ‖₁: (ε/2) ‖ρ‖₁
  [[nodiscard]] double penalty(double norm) const { return 0.5 * epsilon * norm; }

  [[nodiscard]] double excess(const double* values) const {
    return std::max(0.0, widest(values) - epsilon);
  }
};

}  // namespace fairmargin
