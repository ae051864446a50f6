// The search under bounds on rates, for models that were fitted elsewhere.
#pragma once

#include <span>
#include <vector>

#include "fairmargin/execution.hpp"
#include "fairmargin/problem.hpp"

namespace fairmargin {

/// The problem's features are a few models' scores, each of about unit scale, and the first is the
/// unconstrained model's. `limits` holds any number of sets, each with an entry for each band.
/// Returns, set by set, a weight for each model and an intercept: the best found within the limits,
/// or else the nearest. With many classes, the unconstrained model's scores are the first features,
/// and a set's result has those numbers for one class after another.
std::vector<double> combine_scores(const Problem& problem, std::span<const RateLimits> limits,
                                   const Execution& execution = {});

}  // namespace fairmargin
