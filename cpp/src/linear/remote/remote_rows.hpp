#pragma once

#include "data/row_reader.hpp"
#include "linear/passes/passes.hpp"
#include "linear/remote/block_pass.hpp"

namespace fairmargin {

/// The passes over blocks of rows that lie elsewhere. `run` must outlive them.
///
/// A pass may have to read its block from a disk, so passes are what costs, and arithmetic within
/// one is cheap. Hence a call that builds on earlier ones has the blocks replay those, and the only
/// state that blocks hand from pass to pass is the interior point.
RowPasses remote_passes(const PassRunner& run, Index width, Index means, Shift shift);

}  // namespace fairmargin
