#pragma once

#include "base/bands.hpp"
#include "rates/rates.hpp"

namespace fairmargin {

/// How far the rates move if a caller adds them up in another order, with room to spare.
constexpr double kRateRounding = 1e-12;

/// In each band of rates, the largest may exceed the smallest by at most max_gap.
class RateBounds {
 public:
  /// Takes the runs of `bands`, but not their width, which is for scores.
  RateBounds(const Bands& bands, double max_gap)
      : bands_{.starts = bands.starts, .epsilon = max_gap} {}

  [[nodiscard]] Index rate_count() const { return bands_.means(); }
  [[nodiscard]] double max_gap() const { return bands_.epsilon; }

  /// That of the widest band. The rates are outside by as much as it exceeds max_gap.
  [[nodiscard]] double gap(const Rates& rates) const { return bands_.widest(rates.values.data()); }

  /// The same runs with another width, as the target of a search's step.
  [[nodiscard]] Bands bands_of_width(double width) const {
    return {.starts = bands_.starts, .epsilon = width};
  }

 private:
  Bands bands_;
};

}  // namespace fairmargin
