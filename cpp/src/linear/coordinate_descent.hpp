#pragma once

#include <vector>

#include "linear/linear_fit.hpp"
#include "linear/rows/row_sweep.hpp"

namespace fairmargin {

/// Dual coordinate descent (Hsieh et al., 2008) for the hinge or the squared hinge loss. It is the
/// fastest method on wide, sparse, well-scaled rows, and stalls on others, so it gives up after
/// `max_epochs`. Returns the dual variables.
std::vector<double> run_coordinate_descent(LinearFit& fit, RowSweep& rows, MarginLoss loss,
                                           Index max_epochs);

}  // namespace fairmargin
