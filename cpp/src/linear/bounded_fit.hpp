#pragma once

#include "linear/linear_fit.hpp"
#include "rates/rate_bounds.hpp"

namespace fairmargin {

/// Moves an unconstrained fit's model until its rates are within `bounds`, and returns its status.
/// The unconstrained lower bound stays valid, so the duality gap says how much the bounds cost.
Status bound_rates(LinearFit& fit, const RowPasses& passes, const RateBounds& bounds,
                   MarginLoss loss);

}  // namespace fairmargin
