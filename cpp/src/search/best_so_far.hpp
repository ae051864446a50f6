#pragma once

#include <limits>

#include "base/algebra.hpp"

namespace fairmargin {

/// What a model is ranked by.
struct Quality {
  bool is_within = false;
  double errors = std::numeric_limits<double>::infinity();
  double distance = std::numeric_limits<double>::infinity();  ///< ranks models outside the bounds
  double lift = 0.0;  ///< zero for a constant, and at most 1
};

struct Candidate : Quality {
  Vector model;

  [[nodiscard]] bool exists() const { return model.size() > 0; }
};

/// The best models that a search has seen: within the bounds the one that errs least, and outside
/// them the nearest that is of any use.
class BestSoFar {
 public:
  explicit BestSoFar(double unconstrained_errors);

  /// Offers the model, with `threshold` taken off its last intercept. Returns its errors as they
  /// count here, which are infinite if it is outside the bounds.
  double offer(const Vector& model, Quality quality, double threshold = 0.0);

  /// Says that the models offered so far were the constant ones.
  void mark_constants(double unconstrained_lift);

  [[nodiscard]] const Candidate& within() const { return within_; }
  [[nodiscard]] const Candidate& nearest() const { return nearest_; }

  /// Whether a constant is within the bounds, and nothing that is has shown itself much better.
  [[nodiscard]] bool is_near_constant() const;

  [[nodiscard]] bool is_useful_and_within() const {
    return within_.exists() && !is_near_constant();
  }

 private:
  double fewest_credible_errors_;
  double least_useful_lift_ = 0.0;
  bool is_constant_within_ = false;
  Candidate within_;
  Candidate nearest_;
};

}  // namespace fairmargin
