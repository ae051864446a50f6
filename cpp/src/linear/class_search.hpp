#pragma once

#include "linear/class_rates.hpp"
#include "rates/search.hpp"

namespace fairmargin {

struct ClassSearchResult {
  Matrix model;
  double errors = 0.0;  ///< as a share of all costs
  bool is_within = false;
  bool ran_out = false;  ///< of most_steps
  Index steps = 0;       ///< zero if the start is the result
};

/// search_within, for a model with a column for each class. Its rates are those of the predicted
/// class. The ridge holds the weights near the start's.
ClassSearchResult search_classes(const ClassRules& rules, const Matrix& start,
                                 const SearchSettings& settings);

}  // namespace fairmargin
