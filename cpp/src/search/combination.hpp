// The search under bounds on rates, among the linear combinations of a few models' scores.
#pragma once

#include <vector>

#include "data/training_set.hpp"
#include "search/search.hpp"

namespace fairmargin {

// The first scores are the unconstrained model's: one, or one for each of the problem's classes. A
// combination has, for each of those outputs in turn, a weight for each score and an intercept.

/// The combination that is the unconstrained model.
Vector first_scores_alone(const Problem& problem, Index scores);

/// The columns of `data` are the scores. The settings' ridge is replaced.
SearchResult search_combinations(const Problem& problem, const TrainingSet& data,
                                 const RateBounds& bounds, const Vector& start,
                                 SearchSettings settings, Team& team);

/// Whether one model's scores on the problem's rows are within the bounds as they are.
bool keeps_bounds(const Problem& problem, const Matrix& scores, const RateBounds& bounds,
                  Team& team);

/// `fitted` has the same models' scores as `held_out`, in sample.
Vector combine_within(const Problem& problem, const RateBounds& bounds, const Matrix& held_out,
                      const Matrix& fitted, Team& team);

/// One output's scores.
std::vector<double> combined(const Matrix& columns, const Vector& weights);

}  // namespace fairmargin
