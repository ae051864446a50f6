// What the caller of a fit in blocks carries between the solver and the blocks.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "fairmargin/problem.hpp"

namespace fairmargin {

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

}  // namespace fairmargin
