#pragma once

#include <vector>

#include "fairmargin/kernel_svm.hpp"
#include "parallel/team.hpp"

namespace fairmargin {

constexpr Index kFolds = 5;

/// Calls visit(mean, row, coefficient) for each entry of the constraints.
template <class Visit>
void for_each_entry(const Constraints& constraints, const Visit& visit) {
  for (Index mean = 0; mean + 1 < std::ssize(constraints.starts); ++mean) {
    for (Index k = constraints.starts[mean]; k < constraints.starts[mean + 1]; ++k) {
      visit(mean, constraints.rows[k], constraints.coefficients[k]);
    }
  }
}

/// Each row's fold, or -1 for a row that is ignored. Rows are dealt out in turn, cell by cell, so
/// that folds share every class and group evenly. The problem must have been checked.
std::vector<Index> deal_folds(const Problem& problem, const Kernel& kernel, Team& team);

}  // namespace fairmargin
