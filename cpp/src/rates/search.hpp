#pragma once

#include "base/team.hpp"
#include "rates/rate_bounds.hpp"
#include "rates/survey.hpp"

namespace fairmargin {

struct SearchSettings {
  /// Of the penalty ½ ridge ‖weights‖², on the scale of the fit's own objective.
  double ridge = 1.0;
  /// Whether a useful model that misses the bounds is better than a hollow one that meets them.
  bool prefers_useful = false;
  Index most_steps = -1;  ///< negative: only the search's own limits
  /// Told the steps so far, and by how much the rates are outside their bounds.
  ProgressCallback progress;
};

struct SearchResult {
  Vector model;
  double errors = 0.0;  ///< as a share of all costs
  bool is_useful_and_within = false;
  bool is_start = false;  ///< the start was within the bounds, and is the result
  bool ran_out = false;   ///< of most_steps
  Index steps = 0;
};

/// Looks for the linear model with the fewest weighted errors among those whose rates are within
/// the bounds. `start` is the model fitted without them: weights, then the intercept.
SearchResult search_within(const RateBounds& bounds, RatePasses& rows, const Vector& start,
                           const SearchSettings& settings, Team& team);

}  // namespace fairmargin
