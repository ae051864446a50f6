#pragma once

#include "linear/linear_fit.hpp"

namespace fairmargin {

/// Moves an unconstrained fit's model until the means of its predictions lie in `bands`, and
/// returns its status. The unconstrained lower bound stays valid, so the duality gap says how
/// much a better model within the bands could gain at most.
Status bound_rates(LinearFit& fit, const Bands& bands, MarginLoss loss, Curvature curvature);

}  // namespace fairmargin
