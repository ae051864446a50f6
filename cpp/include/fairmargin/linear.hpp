#pragma once

#include <span>
#include <vector>

#include "fairmargin/problem.hpp"

namespace fairmargin {

/// weights·x + intercept for each row x of `features`.
std::vector<double> linear_scores(const MatrixView& features, std::span<const double> weights,
                                  double intercept, const Execution& execution = {});

}  // namespace fairmargin
