// Errors and rates are step functions of the model, so the problem is neither smooth nor convex. A
// *descent* is sequential quadratic programming: each step goes down the smoothed errors, under the
// true rates plus the gradients of smoothed ones, while the smoothing narrows. The iterates dither
// around the bounds as single rows cross the boundary, so each is offered at many thresholds.
#pragma once

#include <optional>

#include "rates/incumbent.hpp"
#include "rates/search.hpp"

namespace fairmargin {

/// The smoothing is set by how many rows lie within its bandwidth of the boundary, and so does not
/// depend on the scores' scale. That *crowd* is given in units of twice the rarer class's cost.
struct Smoothing {
  double first_crowd;
  double last_crowd;
};

/// A model, with the bandwidth of its smoothing's first crowd.
struct Start {
  Vector model;
  double bandwidth;
  Smoothing smoothing;
};

/// At `step`, hold the coarse groups to their reachable_windows of this rank.
struct Pinning {
  int step;
  Index rank;
};

/// Makes descents, which share an incumbent and a budget.
class Descents {
 public:
  /// `free` are the rates of the model fitted without bounds.
  Descents(const RateBounds& bounds, RatePasses& rows, const Rates& free, Index width,
           const SearchSettings& settings, Team& team);

  /// From a model and any histogram of it. Its intercept is first moved to select this share of the
  /// costs, if one is given.
  Start start_at(Vector model, ScoreHistogram histogram, Smoothing smoothing,
                 std::optional<double> selected = {});

  /// Returns the last iterate's errors, whether or not it is within the bounds. Returns nothing if
  /// there are no windows of the pinning's rank.
  std::optional<double> descend(const Start& start, std::optional<Pinning> pinning = {});

  /// Whether the budget is spent, or the bounds are met at next to no cost.
  [[nodiscard]] bool is_done() const;
  [[nodiscard]] bool ran_out() const { return steps_ == settings_->most_steps; }
  [[nodiscard]] Index steps() const { return steps_; }
  [[nodiscard]] const Incumbent& best() const { return best_; }

 private:
  [[nodiscard]] double bandwidth_of(const ScoreHistogram& histogram, double crowd) const;

  const RateBounds* bounds_;
  RatePasses* rows_;
  const SearchSettings* settings_;
  Team* team_;
  Incumbent best_;
  double free_errors_;
  double rarer_share_;
  Index steps_ = 0;
};

/// One pass, without gradients.
ScoreHistogram histogram_of(RatePasses& rows, const Vector& model, double bandwidth);

}  // namespace fairmargin
