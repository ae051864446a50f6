#pragma once

#include "linear/linear_fit.hpp"
#include "rates/rate_bounds.hpp"

namespace fairmargin {

/// Moves an unconstrained fit's model until its rates are within `bounds`, and
/// returns its status. The unconstrained lower bound stays valid, so the duality gap says how
/// much a better model within the bounds could gain at most.
Status bound_rates(LinearFit& fit, LossPasses& rows, RatePasses& rates, const RateBounds& bounds,
                   MarginLoss loss, Curvature curvature);

}  // namespace fairmargin
