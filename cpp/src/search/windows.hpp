// A *coarse* group has so few rows that its rate moves in steps about as wide as the bounds.
// Several such groups can meet a gap or a ratio only at the few levels where their steps coincide,
// which a descent would not find by itself.
#pragma once

#include <vector>

#include "rates/rate_bounds.hpp"
#include "rates/rates.hpp"

namespace fairmargin {

/// Where one rate should lie, as its band's limits count it.
struct Window {
  double low;
  double high;
};

/// For each band, a window for each of its rates, or none. Rates within them meet the band's
/// limits.
using Windows = std::vector<std::vector<Window>>;

/// Windows at a level that the coarse groups can reach: the nearest to the present rates for a
/// `rank` of 0, the next for 1, and so on. Empty if no band has a level of that rank.
Windows reachable_windows(const RateBounds& bounds, const ScoreHistogram& histogram, Index rank);

}  // namespace fairmargin
