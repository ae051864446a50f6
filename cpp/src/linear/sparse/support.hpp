// A sparse model's *support* is the columns whose weights are not zero.
#pragma once

#include <vector>

#include "linear/linear_solver.hpp"

namespace fairmargin {

std::vector<Index> support_of(const Vector& model);

/// The places in a model of these columns' weights, and of its intercept.
std::vector<Index> with_intercept(const std::vector<Index>& columns, Index width);

/// Gives `result` the weights and intercept of a model that has only these columns of `data`.
LinearResult on_columns(const Vector& model, const std::vector<Index>& columns,
                        const TrainingSet& data, LinearResult result = {});

/// As end_fit under bounds on rates, within a solved fit's support, and with the scores. Weights
/// that end with a sign that is not allowed become zero, and the search starts again without them.
LinearResult search_support(const LinearFit& fit, const Problem& problem, const TrainingSet& data,
                            const LinearSettings& settings, MarginLoss loss);

}  // namespace fairmargin
