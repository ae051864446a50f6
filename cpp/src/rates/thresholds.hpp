// Other thresholds to try, as offsets to a model's scores. They need no refit, and bring other rows
// into play where a small group's row, or a lump of equal rows, is wider than the bounds.
#pragma once

#include <array>
#include <vector>

namespace fairmargin {

/// The scores of the two constant models, whose rates have no gap.
inline constexpr std::array<double, 2> kConstantScores{-1.0, 1.0};

/// Four offsets that are small beside `scale`, and further out at each attempt, counted from 0.
std::vector<double> nearby_offsets(double scale, int attempt);

/// Both ways, from a small part of the scores' `spread` until nearly all rows are on one side.
std::vector<double> widening_offsets(double spread);

/// Evenly spaced within an SVM's margin of ±1, in rising order.
std::vector<double> offsets_within_margin();

std::vector<double> with_offset(std::vector<double> scores, double offset);

}  // namespace fairmargin
