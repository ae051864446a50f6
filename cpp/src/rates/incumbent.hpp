#pragma once

#include <limits>

#include "rates/rate_bounds.hpp"
#include "rates/rates.hpp"

namespace fairmargin {

struct Candidate {
  Vector model;
  double errors = std::numeric_limits<double>::infinity();
  double distance = std::numeric_limits<double>::infinity();  ///< from the bounds
  double lift = 0.0;

  [[nodiscard]] bool exists() const { return model.size() > 0; }
};

/// The best models that a search has seen: within the bounds the one that errs least, and outside
/// them the nearest that is of any use.
class Incumbent {
 public:
  /// Starts with the constant models. `free` are the rates of the model fitted without bounds.
  Incumbent(const RateBounds& bounds, const Rates& free, Index width);

  /// Offers the model at each of the histogram's thresholds. Returns the fewest errors of those
  /// within the bounds, which is infinite if none is.
  double offer(const Vector& model, const ScoreHistogram& histogram);

  [[nodiscard]] const Candidate& within() const { return within_; }
  [[nodiscard]] const Candidate& nearest() const { return nearest_; }

  /// Whether a constant is within the bounds, and nothing that is has shown itself much better.
  [[nodiscard]] bool is_hollow() const;

 private:
  double offer(const Vector& model, double threshold, const Rates& rates);

  const RateBounds* bounds_;
  double fewest_credible_errors_;
  double least_useful_lift_ = 0.0;
  double constants_errors_ = std::numeric_limits<double>::infinity();  ///< if one is within
  Candidate within_;
  Candidate nearest_;
  Rates scratch_;
};

}  // namespace fairmargin
