// The search under bounds on rates, among the linear combinations of a few models' scores.
#pragma once

#include <vector>

#include "base/team.hpp"
#include "data/classes.hpp"
#include "data/training_set.hpp"
#include "linear/class_search.hpp"
#include "rates/search.hpp"

namespace fairmargin {

/// The columns of `data` are the models' scores. The settings' ridge is replaced.
SearchResult search_combinations(const TrainingSet& data, const RateBounds& bounds,
                                 const Vector& start, SearchSettings settings, Team& team);

/// Whether one model's scores on the problem's rows are within the bounds as they are.
bool keeps_bounds(const Problem& problem, const std::vector<double>& scores,
                  const RateBounds& bounds, Team& team);

/// Returns a weight for each model, and an intercept. `held_out` has a column of scores for each,
/// of which the first is the free model's. `fitted` has the same models' scores in sample.
Vector combine_within(const Problem& problem, const RateBounds& bounds, const Matrix& held_out,
                      const Matrix& fitted, Team& team);

// The same for many classes. The first columns are then the free model's, one for each class, and
// there is a column of weights for each.

ClassSearchResult search_class_combinations(const TrainingSet& data, const RateBounds& bounds,
                                            std::vector<Index> mean_classes, const Matrix& start,
                                            Team& team);

bool keeps_class_bounds(const Problem& problem, const Matrix& scores, const RateBounds& bounds,
                        Team& team);

Matrix combine_classes_within(const Problem& problem, const RateBounds& bounds,
                              const Matrix& held_out, const Matrix& fitted, Team& team);

std::vector<double> combined(const Matrix& columns, const Vector& weights);

}  // namespace fairmargin
