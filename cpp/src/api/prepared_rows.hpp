// Rows that are read once for several linear fits, as for the folds of a cross-validation.
#pragma once

#include <optional>
#include <vector>

#include "data/training_set.hpp"
#include "data/used_columns.hpp"
#include "fairmargin/linear.hpp"

namespace fairmargin {

/// The problems that its methods take have the same rows as the first, and may differ in their
/// costs and constraints and in the classes' order. Their results have a score for each row that
/// mattered in the first.
class PreparedRows {
 public:
  PreparedRows(const Problem& problem, const LinearSettings& settings, const Execution& execution);

  /// As fit_linear. `is_first` says that the problem is the first itself.
  [[nodiscard]] std::vector<LinearResult> fit(const Problem& problem, LinearSettings settings,
                                              const Execution& execution,
                                              bool is_first = false) const;

  /// See linear/group_models.hpp. `rows` is how many there are. Given a sparse model's weights and
  /// intercept, they have its zeros.
  [[nodiscard]] std::vector<LinearResult> group_models(const Problem& problem, double rows,
                                                       std::span<const double> sparse_model,
                                                       const Execution& execution) const;

  /// As resampled_copies, in rates/folds.hpp.
  [[nodiscard]] std::vector<Index> copies(const Execution& execution) const;

 private:
  [[nodiscard]] std::vector<LinearResult> on_all_columns(std::vector<LinearResult> results) const;

  std::optional<UsedColumns> used_;
  TrainingSet data_;
};

}  // namespace fairmargin
