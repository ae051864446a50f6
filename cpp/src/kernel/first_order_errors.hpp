#pragma once

#include "base/algebra.hpp"
#include "data/rows.hpp"

namespace fairmargin {

/// Most of what rounding the dense `rows` to 16 bits adds to each one's RBF score under these
/// coefficients. It takes two passes over the rows, and no kernel value.
///
/// K(x, z) = o(x) o(z) exp(2γ x·z), with o(x) = exp(-γ ‖x‖²). Wide centred rows are about
/// orthogonal, so the exponential is near 1 + 2γ x·z, and the sum over z is then a single vector.
/// Of a difference of means on text embeddings, taking this off leaves a tenth of the error.
Vector first_order_errors(double gamma, const Rows<double>& rows, const Rows<float>& rounded,
                          std::span<const double> coefficients, Team& team);

}  // namespace fairmargin
