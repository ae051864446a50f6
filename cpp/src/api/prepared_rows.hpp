// Rows that are read once for several linear fits, as for the folds of a cross-validation.
#pragma once

#include <optional>
#include <vector>

#include "data/training_set.hpp"
#include "data/used_columns.hpp"
#include "fairmargin/linear.hpp"

namespace fairmargin {

struct FitJob {
  Problem problem;
  LinearSettings settings;
};

struct GroupModelJob {
  Problem problem;
  /// Given a sparse model's weights and intercept, the group models have its zeros.
  std::span<const double> sparse_model;
  /// Their scores are only these rows', since there may be many models.
  std::span<const Index> scored;
};

/// The problems that its methods take have the same rows as the first, and may differ in their
/// costs and constraints and in the classes' order. Their results have a score for each row that
/// mattered in the first, whose features must outlive this.
class PreparedRows {
 public:
  PreparedRows(const Problem& problem, const LinearSettings& settings, const Execution& execution);

  /// As fit_linear, for the first problem itself.
  [[nodiscard]] std::vector<LinearResult> fit_first(const Problem& problem,
                                                    const LinearSettings& settings,
                                                    const Execution& execution) const;

  /// As fit_linear, for each job.
  [[nodiscard]] std::vector<std::vector<LinearResult>> fit(std::span<const FitJob> jobs,
                                                           const Execution& execution) const;

  /// See linear/group_models.hpp. `rows` is how many there are.
  [[nodiscard]] std::vector<std::vector<LinearResult>> group_models(
      std::span<const GroupModelJob> jobs, double rows, const Execution& execution) const;

  /// As sparse_own_parts, in linear/sparse/own_parts.hpp.
  [[nodiscard]] std::vector<double> own_parts(const FitJob& job, const Execution& execution) const;

  /// As resampled_copies, in rates/folds.hpp.
  [[nodiscard]] std::vector<Index> copies(const Execution& execution) const;

 private:
  template <class Job, class Run>
  std::vector<std::vector<LinearResult>> run_each(std::span<const Job> jobs,
                                                  const Execution& execution, const Run& run) const;
  std::vector<LinearResult> fit_on(const TrainingSet& data, const FitJob& job, Team& team) const;
  std::vector<LinearResult> group_models_of(const GroupModelJob& job, double rows,
                                            Team& team) const;
  [[nodiscard]] std::vector<LinearResult> on_all_columns(std::vector<LinearResult> results) const;

  std::optional<UsedColumns> used_;
  TrainingSet data_;
};

}  // namespace fairmargin
