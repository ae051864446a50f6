// A linear fit on rows that lie in separate blocks, perhaps on other machines. The caller carries
// each pass to the blocks and brings their sums back; the solver is that of fit_linear.
#pragma once

#include <span>

#include "fairmargin/linear.hpp"
#include "linear/remote/block_pass.hpp"

namespace fairmargin {

/// What the solver needs to know of all blocks together.
struct ProblemSummary {
  MatrixView sample;  ///< a few typical rows, whose median is subtracted against cancellation
  /// One entry for each *cell*: any set of rows with the same sign and strength. Its cost is the
  /// total of theirs, and LinearSettings::strengths is by cell too.
  std::span<const std::int8_t> signs;
  std::span<const double> costs;
  std::span<const Index> band_starts;  ///< as in Constraints
  double epsilon = 0.0;
};

/// The result has no scores.
LinearResult fit_linear_in_blocks(const ProblemSummary& problem, const PassRunner& run,
                                  const LinearSettings& settings = {},
                                  const Execution& execution = {});

}  // namespace fairmargin
