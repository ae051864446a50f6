#pragma once

#include <span>
#include <vector>

#include "base/algebra.hpp"
#include "fairmargin/problem.hpp"

namespace fairmargin {

/// The limits on each band of a problem's rates.
class RateBounds {
 public:
  struct Band {
    Index first;
    Index count;
    RateLimits limits;

    /// The average of its rates by their `shares`, as its limits count them.
    [[nodiscard]] double typical_rate(const Vector& rates, const Vector& shares) const;
    [[nodiscard]] double excess(const Vector& rates) const;
  };

  /// `limits` has an entry for each band. Only the problem's costs and constraints are read, and
  /// they must have been checked.
  RateBounds(const Problem& problem, std::span<const RateLimits> limits);

  [[nodiscard]] const std::vector<Band>& bands() const { return bands_; }

  /// Each mean's rows' share of all costs.
  [[nodiscard]] const Vector& shares() const { return shares_; }

  /// How far a rate would have to move, at most, to meet a limit. Zero or less if all are met.
  [[nodiscard]] double excess(const Vector& rates) const;

  /// The same for each band that misses a limit, added up.
  [[nodiscard]] double total_excess(const Vector& rates) const;

  /// Ranks rates that are outside. A ratio counts as a ratio, or selecting nobody would be nearest.
  /// Beside a gap or a ratio, a band of one rate counts far more: a threshold alone meets it.
  [[nodiscard]] double distance(const Vector& rates) const;

 private:
  std::vector<Band> bands_;
  Vector shares_;
};

/// Whether these settings bound the rates of the problem's means, and not their scores.
template <class Settings>
bool bounds_rates(const Settings& settings) {
  return !settings.rate_limits.empty();
}

}  // namespace fairmargin
