#pragma once

#include <algorithm>
#include <limits>
#include <utility>

#include "rates/rate_bounds.hpp"

namespace fairmargin {

/// How an Incumbent decides what the bounds and the errors leave open.
struct CloseCalls {
  double negligible_gap = 0.0;  ///< counts as within the bounds even where max_gap is smaller
  bool later_wins_ties = false;
};

/// The best candidate that a search has seen. Of those within the bounds, it is the one whose
/// errors cost least. Until there is one, it is the nearest to them.
template <class Candidate>
class Incumbent {
 public:
  /// The bounds must outlive this.
  explicit Incumbent(const RateBounds& bounds, CloseCalls close_calls = {})
      : bounds_(&bounds),
        widest_within_(std::max(bounds.max_gap() - kRateRounding, close_calls.negligible_gap)),
        later_wins_ties_(close_calls.later_wins_ties) {}

  /// Keeps the candidate if it is the best so far. Returns whether it is within the bounds.
  bool offer(const Candidate& candidate, const Rates& rates) {
    const double offered_gap = bounds_->gap(rates);
    const auto offered = rank(offered_gap, rates.error_cost);
    const auto held = rank(gap_, error_cost_);
    if (offered < held || (later_wins_ties_ && offered == held)) {
      candidate_ = candidate;
      gap_ = offered_gap;
      error_cost_ = rates.error_cost;
    }
    return offered_gap <= widest_within_;
  }

  // These describe the best, once anything has been offered.
  [[nodiscard]] const Candidate& candidate() const { return candidate_; }
  [[nodiscard]] double gap() const { return gap_; }
  [[nodiscard]] bool is_within() const { return gap_ <= widest_within_; }

 private:
  /// Lower is better.
  [[nodiscard]] std::pair<double, double> rank(double its_gap, double error_cost) const {
    return {std::max(its_gap, widest_within_), error_cost};
  }

  const RateBounds* bounds_;
  double widest_within_;
  bool later_wins_ties_;
  Candidate candidate_{};
  double gap_ = std::numeric_limits<double>::infinity();
  double error_cost_ = std::numeric_limits<double>::infinity();
};

}  // namespace fairmargin
