#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "base/simd/aligned.hpp"
#include "data/training_set.hpp"
#include "linear/rows/block_values.hpp"

namespace fairmargin {

/// Takes a pass through rows in memory. It goes one block at a time from margins through the loss
/// to gradient and curvature, while the block is in the cache.
class RowSweep {
 public:
  RowSweep(const TrainingSet& data, Team& team);

  /// Calls body(block, sums) on every block, and returns the total. The sums start at zero, with so
  /// many `vectors` and room for this curvature.
  template <class Body>
  Sums run(Index vectors, Curvature curvature, const Body& body);

  /// For a body: adds the block's curvature, and keeps the `weights` of a kDiagonal one.
  void add_curvature(const RowBlock& block, const double* weights, Curvature curvature, Sums& sums);

  /// For a body.
  void loss_terms(MarginLoss loss, const RowBlock& block, const double* margins,
                  const LossTerms& out) const;

  /// The model's score on each row.
  std::vector<double> scores(const Vector& model);

  /// The multiply-adds in a pass with this curvature.
  [[nodiscard]] double work(Curvature curvature) const;

  [[nodiscard]] Index width() const { return data_->rows->columns() + 1; }
  [[nodiscard]] const TrainingSet& data() const { return *data_; }
  [[nodiscard]] Team& team() const { return *team_; }
  [[nodiscard]] const RowKernels& kernels() const { return kernels_; }
  [[nodiscard]] const Vector& costs() const { return costs_; }
  /// The weights of the last kDiagonal curvature.
  [[nodiscard]] const Vector& curvatures() const { return curvatures_; }

 private:
  static Index part_count(double work, Index size);
  void transpose_rows();

  const TrainingSet* data_;
  Team* team_;
  RowKernels kernels_;
  MarginLossKernels losses_;
  simd::AlignedBuffer<double> transposed_;  ///< block after block, if the rows are narrow
  double entries_ = 0.0;
  double entry_pairs_ = 0.0;
  // One padded value a row:
  Vector costs_;
  Vector strengths_;
  Vector curvatures_;
  std::vector<Sums> parts_;
  std::vector<Vector> scratch_;  ///< one for each worker
};

template <class Body>
Sums RowSweep::run(Index vectors, Curvature curvature, const Body& body) {
  constexpr Index kBlocksPerPoll = 8;
  if (curvature == Curvature::kDiagonal) curvatures_.resize(costs_.size());
  const bool full = curvature == Curvature::kFull;
  const Index columns = curvature_columns(curvature, width());
  const Index parts = part_count(work(curvature), width() * (vectors + columns));
  if (std::ssize(parts_) < parts) parts_.resize(parts);
  team_->for_each(parts, [&](Index part, int worker) {
    // Summed on this thread's stack, since neighbours in parts_ share cache lines.
    Sums sums{.vectors = std::move(parts_[part].vectors), .curvature = {}};
    sums.vectors.setZero(width(), vectors);
    sums.curvature.setZero(width(), columns);
    if (full && data_->rows->dense()) scratch_[worker].resize(scratch_size(width()));
    // Rows are sorted by length, so each part takes blocks from all along them.
    for (Index first = part * kRowsInBlock; first < data_->size(); first += parts * kRowsInBlock) {
      if (first / (parts * kRowsInBlock) % kBlocksPerPoll == kBlocksPerPoll - 1)
        team_->poll(worker);
      body(RowBlock{.rows = data_->rows->data() + first,
                    .signs = data_->signs.data() + first,
                    .first = first,
                    .count = std::min(kRowsInBlock, data_->size() - first),
                    .width = width(),
                    .dense = data_->rows->dense(),
                    .transposed = transposed_.data() != nullptr
                                      ? transposed_.data() + first * width()
                                      : nullptr,
                    .scratch = scratch_[worker].data()},
           sums);
    }
    parts_[part] = std::move(sums);
  });
  Sums total = std::move(parts_.front());
  for (Index part = 1; part < parts; ++part) total.add(parts_[part]);
  return total;
}

}  // namespace fairmargin
