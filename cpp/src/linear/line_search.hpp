#pragma once

#include <functional>

#include "linear/passes/sums.hpp"

namespace fairmargin {

/// A step along `direction` at which the objective is lower and its slope has nearly vanished, or
/// `longest` if it is still falling there. Zero if none is found. `along` gives the rows' kLoss and
/// kSlope at a step; `start_slope` includes the regulariser's.
double line_search(const std::function<Sums(double)>& along, const ModelForm& form,
                   const Vector& model, const Vector& direction, double start_loss,
                   double start_slope, double longest);

}  // namespace fairmargin
