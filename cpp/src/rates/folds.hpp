#pragma once

#include <vector>

#include "base/team.hpp"
#include "fairmargin/problem.hpp"

namespace fairmargin {

constexpr Index kFolds = 5;

/// Each row's fold, or -1 for a row that is ignored. Rows are dealt out in turn, cell by cell, so
/// that folds share every class and group evenly. The problem must have been checked.
///
/// With `has_features`, copies of a row can be found, and share its fold. A precomputed kernel has
/// none.
std::vector<Index> deal_folds(const Problem& problem, bool has_features, Team& team);

}  // namespace fairmargin
