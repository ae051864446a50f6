#pragma once

#include <vector>

#include "linear/linear_solver.hpp"

namespace fairmargin {

/// Estimates how much lower each of the problem's rows would score, had a sparse model been fitted
/// without it. The model is the settings' warm start, and must be their optimum. The result is
/// empty where the estimate is not to be trusted, or would cost as much as folds.
std::vector<double> sparse_own_parts(const TrainingSet& data, const LinearSettings& settings,
                                     MarginLoss loss, Team& team);

}  // namespace fairmargin
