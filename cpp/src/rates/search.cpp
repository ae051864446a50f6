// Chooses the starts. One descent does for large groups and bounds that cost little, so the others
// are made only where there is a sign that it fell short.
#include "rates/search.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "rates/descent.hpp"
#include "rates/windows.hpp"

namespace fairmargin {
namespace {

// Narrow smoothing is nearest to the true errors. Wide smoothing finds a boundary far from the free
// model's, but leans towards the commoner class.
constexpr Smoothing kNarrow{.first_crowd = 0.35, .last_crowd = 0.08};
constexpr Smoothing kWide{.first_crowd = 0.7, .last_crowd = 0.06};
constexpr Smoothing kForCoarseGroups{.first_crowd = 0.6, .last_crowd = 0.12};

// As shares of all costs.
constexpr double kDearBounds = 0.02;
constexpr double kCloseErrors = 0.002;

/// A free model with less lift has its boundary outside the data, so starts are moved into it.
constexpr double kLeastLift = 0.1;

/// The levels that are tried for coarse groups, after some steps have shown which are near.
constexpr Index kRanks = 6;
constexpr int kStepsBeforePinning = 3;
constexpr int kPolishes = 2;

/// The last starts select more rows or fewer: these times the odds of the positive class.
constexpr std::array kOtherOdds{2.0, 0.5, 5.0, 0.2};

const Candidate& choice_of(const Incumbent& best, bool prefers_useful) {
  const bool takes_miss = !best.within().exists() || (prefers_useful && best.is_hollow());
  return takes_miss && best.nearest().exists() ? best.nearest() : best.within();
}

}  // namespace

SearchResult search_within(const RateBounds& bounds, RatePasses& rows, const Vector& start,
                           const SearchSettings& settings, Team& team) {
  const ScoreHistogram histogram = histogram_of(rows, start, 1.0);
  Rates free;
  histogram.read(ScoreHistogram::kZeroEdge, free);
  if (bounds.excess(free.values) <= 0.0)
    return {
        .model = start, .errors = free.errors(), .is_useful_and_within = true, .is_start = true};

  Descents descents(bounds, rows, free, start.size(), settings, team);
  const Incumbent& best = descents.best();
  const auto costs_over = [&](double errors, double more) {
    return !descents.is_done() && (best.is_hollow() || best.within().errors > errors + more);
  };
  const double positives = free.costs[1] / free.costs.sum();
  const auto selected = free.lift() > kLeastLift ? std::nullopt : std::optional(positives);
  // What would be possible if rates moved smoothly.
  double hoped = std::numeric_limits<double>::infinity();
  const auto descend_from = [&](Smoothing smoothing, std::optional<double> share) {
    const auto errors = descents.descend(descents.start_at(start, histogram, smoothing, share));
    hoped = std::min(hoped, errors.value_or(hoped));
  };

  descend_from(kNarrow, selected);
  if (costs_over(free.errors(), kDearBounds)) descend_from(kWide, selected);
  if (costs_over(free.errors(), kCloseErrors) && !reachable_windows(bounds, histogram, 0).empty()) {
    const Start unpinned = descents.start_at(start, histogram, kForCoarseGroups, selected);
    for (Index rank = 0; rank < kRanks && costs_over(free.errors(), kCloseErrors); ++rank) {
      if (!descents.descend(unpinned, Pinning{.step = kStepsBeforePinning, .rank = rank})) break;
    }
    for (int turn = 0; turn < kPolishes && !descents.is_done(); ++turn) {
      const Candidate& polished = best.within().exists() ? best.within() : best.nearest();
      if (polished.lift <= 0.0) break;
      const Vector model = polished.model;
      const ScoreHistogram own = histogram_of(rows, model, unpinned.bandwidth);
      descents.descend(descents.start_at(model, own, kNarrow), Pinning{.step = 0, .rank = 0});
    }
  }
  for (const double odds : kOtherOdds) {
    if (!costs_over(hoped, kCloseErrors)) break;
    descend_from(kWide, odds * positives / (1.0 + (odds - 1.0) * positives));
  }
  const Candidate& chosen = choice_of(best, settings.prefers_useful);
  return {.model = chosen.exists() ? chosen.model : start,
          .errors = chosen.errors,
          .is_useful_and_within = best.within().exists() && !best.is_hollow(),
          .ran_out = descents.ran_out(),
          .steps = descents.steps()};
}

}  // namespace fairmargin
