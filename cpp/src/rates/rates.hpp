#pragma once

#include <span>

#include "base/algebra.hpp"
#include "data/training_set.hpp"
#include "fairmargin/problem.hpp"

namespace fairmargin {

/// What a model's predictions come to. A row's prediction is 1 if its score is above zero, and
/// otherwise 0. The rates of disjoint blocks of rows add up.
struct Rates {
  Vector values;            ///< each of the constraints' weighted means, taken of the predictions
  double error_cost = 0.0;  ///< the total cost of the rows whose prediction is wrong
};

/// From a score for each of the problem's rows.
Rates measure_rates(const Problem& problem, std::span<const double> scores);

/// From a score for each merged row.
Rates measure_rates(const TrainingSet& data, std::span<const double> scores);

}  // namespace fairmargin
