#pragma once

#include <iterator>

#include "fairmargin/problem.hpp"

namespace fairmargin {

/// Calls visit(mean, row, coefficient) for each entry of the constraints.
template <class Visit>
void for_each_entry(const Constraints& constraints, const Visit& visit) {
  for (Index mean = 0; mean + 1 < std::ssize(constraints.starts); ++mean) {
    for (Index k = constraints.starts[mean]; k < constraints.starts[mean + 1]; ++k) {
      visit(mean, constraints.rows[k], constraints.coefficients[k]);
    }
  }
}

}  // namespace fairmargin
