// A linear fit on rows that lie in separate blocks, perhaps on other machines. The caller carries
// each pass to the blocks and brings their sums back; the solver is that of fit_linear.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "fairmargin/linear.hpp"

namespace fairmargin {

/// What the solver needs to know of all blocks together.
struct BlockedProblem {
  MatrixView sample;  ///< a few typical rows, whose median is subtracted against cancellation
  /// One entry for each *cell*: any set of rows with the same sign and strength. Its cost is the
  /// total of theirs, and LinearSettings::strengths is by cell too.
  std::span<const std::int8_t> signs;
  std::span<const double> costs;
  std::span<const Index> band_starts;  ///< as in Constraints
  double epsilon = 0.0;
};

/// One pass over all blocks. A block's *state* is a few values a row, which only the hinge needs.
struct BlockPass {
  std::vector<double> program;  ///< opaque, and valid for this build of the library only
  bool reads_state = false;     ///< the one that the last pass with writes_state left
  bool writes_state = false;
};

/// Those of several blocks combine entry by entry, in an order that should be fixed.
struct BlockSums {
  std::vector<double> totals;
  std::vector<double> maxima;
};

struct BlockOutput {
  BlockSums sums;
  std::vector<double> state;  ///< empty unless the pass writes it
};

/// Runs a pass on one block. It is a pure function, so a lost output can be made again.
///
/// `block` has all of the problem's means, with the coefficients that its own rows have in them.
/// It may lack a class, or any row at all.
BlockOutput run_block_pass(const Problem& block, std::span<const double> strengths,
                           std::span<const double> program, std::span<const double> state,
                           const Execution& execution = {});

/// Calls run_block_pass on every block, and combines the sums.
using PassRunner = std::function<BlockSums(const BlockPass&)>;

/// The result has no scores.
LinearResult fit_linear_in_blocks(const BlockedProblem& problem, const PassRunner& run,
                                  const LinearSettings& settings = {},
                                  const Execution& execution = {});

}  // namespace fairmargin
