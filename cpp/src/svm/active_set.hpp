#pragma once

#include <span>
#include <vector>

#include "base/host_device.hpp"
#include "base/sparse_vector.hpp"
#include "kernel/kernel_matrix.hpp"
#include "svm/dual_state.hpp"

namespace fairmargin {

/// Spreads neighbouring rows evenly over 32 bits.
FAIRMARGIN_HOST_DEVICE std::uint32_t row_hash(Index row) {
  return static_cast<std::uint32_t>(row) * 0x9E3779B1U;
}

/// The rows whose scores are kept up to date, with their residuals.
///
/// Shrinking sets aside rows that sit firmly on a bound, with a snapshot of β. Bringing them back
/// then costs one kernel value for each variable that has changed since, however often it moved.
class ActiveSet {
 public:
  /// The residuals at the multiples of this are a sample, which tells whether to shrink.
  static constexpr Index kSampleStride = 17;

  explicit ActiveSet(DualState& state);

  [[nodiscard]] const std::vector<Index>& rows() const { return rows_; }
  [[nodiscard]] Index size() const { return std::ssize(rows_); }
  [[nodiscard]] bool complete() const { return set_aside_.empty(); }

  /// In the order of rows(). A RowBackend writes them.
  [[nodiscard]] const std::vector<double>& residuals() const { return residuals_; }
  std::span<double> residuals() { return residuals_; }

  /// Whether enough of the sample is far from `violation`. Each batch costs a snapshot.
  [[nodiscard]] bool is_worth_shrinking(const Violation& violation) const;

  /// The active rows whose scores are at most `reach` from letting their variables move.
  [[nodiscard]] std::vector<Index> near_margin(const Violation& violation, double reach) const;

  /// Sets aside the rows that are far from `violation`.
  void shrink(const Violation& violation);

  /// Sets aside all rows, in so many batches, each of which is spread over the data.
  void deal(Index batches);

  /// Sets aside all rows that are on a bound.
  void keep_only_free();

  /// Brings back the batch that was set aside first, with current scores.
  template <class Real>
  void admit_oldest(KernelMatrix<Real>& kernel) {
    catch_up(set_aside_.front(), kernel);
    merge_oldest();
  }

  /// Brings all rows back, with current scores.
  template <class Real>
  void restore(KernelMatrix<Real>& kernel) {
    for (const Batch& batch : set_aside_) catch_up(batch, kernel);
    reset();
  }

 private:
  struct Batch {
    std::vector<Index> rows;
    SparseVector beta;
  };

  template <class Real>
  void catch_up(const Batch& batch, KernelMatrix<Real>& kernel) {
    const SparseVector changes = changes_since(batch.beta);
    std::vector<double> sums(batch.rows.size());
    kernel.multiply(batch.rows, changes.rows, changes.values, sums.data());
    for (std::size_t k = 0; k < sums.size(); ++k) state_->scores[batch.rows[k]] += sums[k];
  }

  /// Sets aside the rows at the other positions.
  template <class Stays>
  void keep_if(const Stays& stays_at);
  void merge_oldest();
  [[nodiscard]] SparseVector changes_since(const SparseVector& beta) const;
  [[nodiscard]] bool stays(Index position, const Violation& violation, double margin = 0.0) const;
  void reset();

  DualState* state_;
  std::vector<Index> rows_;
  std::vector<double> residuals_;
  std::vector<Batch> set_aside_;
};

}  // namespace fairmargin
