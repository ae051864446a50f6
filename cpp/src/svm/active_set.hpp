#pragma once

#include <vector>

#include "kernel/kernel_matrix.hpp"
#include "svm/constraint_term.hpp"
#include "svm/dual_state.hpp"

namespace fairmargin {

/// The rows whose scores are kept up to date, with their residuals.
///
/// Shrinking sets aside rows that sit firmly on a bound, with a snapshot of β. Bringing them back
/// then costs one kernel value for each variable that has changed since, however often it moved.
class ActiveSet {
 public:
  ActiveSet(DualState& state, const ConstraintTerm& constraints, Team& team);

  [[nodiscard]] const std::vector<Index>& rows() const { return rows_; }
  [[nodiscard]] bool complete() const { return set_aside_.empty(); }

  /// In the order of rows(), as of the last measure().
  [[nodiscard]] const std::vector<double>& residuals() const { return residuals_; }
  [[nodiscard]] Index free_count() const { return free_count_; }

  /// Zeros, in the order of rows(). What is added to them joins the scores at the next measure().
  double* score_changes() { return score_changes_.data(); }

  Violation measure();

  /// Sets rows aside if enough of them are far from `violation`, and says whether it did.
  bool shrink(const Violation& violation);

  /// Brings all rows back, with current scores.
  template <class Real>
  void restore(KernelMatrix<Real>& kernel) {
    for (const Batch& batch : set_aside_) {
      const SparseVector changes = changes_since(batch.beta);
      std::vector<double> sums(batch.rows.size());
      kernel.multiply(batch.rows, changes.rows, changes.values, sums.data());
      for (std::size_t k = 0; k < sums.size(); ++k) state_->scores[batch.rows[k]] += sums[k];
    }
    reset();
  }

 private:
  struct Batch {
    std::vector<Index> rows;
    std::vector<double> beta;
  };

  [[nodiscard]] SparseVector changes_since(const std::vector<double>& beta) const;
  void reset();

  DualState* state_;
  const ConstraintTerm* constraints_;
  Team* team_;
  std::vector<Index> rows_;
  std::vector<double> residuals_;
  std::vector<double> score_changes_;
  Index free_count_ = 0;
  std::vector<Batch> set_aside_;
};

}  // namespace fairmargin
