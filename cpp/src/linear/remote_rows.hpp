#pragma once

#include <optional>
#include <vector>

#include "linear/block_program.hpp"
#include "linear/linear_blocks.hpp"

namespace fairmargin {

/// Sums over blocks of rows that lie elsewhere.
///
/// A pass may have to read its block from a disk, so passes are what costs, and arithmetic within
/// one is cheap. Hence a call that builds on earlier ones has the blocks replay those, and the only
/// state that blocks hand from pass to pass is the interior point.
class RemoteRows final : public RowSums {
 public:
  RemoteRows(const PassRunner& run, Index width, Index means, Shift shift);

  [[nodiscard]] Index width() const override { return program_.width; }
  Matrix mean_rows() override;
  Sums derivatives(MarginLoss loss, const Vector& model, Curvature curvature) override;
  Vector curvature_product(const Vector& direction) override;
  void aim(const Vector& direction) override { direction_ = direction; }
  Sums along(MarginLoss loss, double length) override;
  void barrier_start(const Eigen::Array2d& shares) override;
  Sums barrier_advance(double length, Curvature curvature, bool with_dual) override;
  Sums barrier_predict(const Vector& direction) override;
  Sums barrier_correct(const Vector& direction, double mu) override;
  double score_spread(const Vector& model) override;
  Rates rates(const Vector& model, double bandwidth) override;
  std::vector<Rates> rates_of_each(const std::vector<Vector>& models) override;

 private:
  BlockSums pass(std::vector<RowCall> asked, std::vector<RowCall> replayed = {});
  [[nodiscard]] Sums sums_of(const BlockSums& answer, Index vectors, Curvature curvature) const;
  Rates read_rates(FlatReader& reader, bool with_gradients) const;
  const Sums& derivatives_for(const RowCall& call);
  Sums barrier_step(const RowCall& call, Index vectors);

  const PassRunner* run_;
  BlockProgram program_;
  Index means_;
  RowCall line_origin_;  ///< the last derivatives()
  Vector direction_;
  std::optional<std::pair<RowCall, Sums>> latest_;  ///< of derivatives() or along()
  RowCall curvature_source_;
  std::vector<RowCall> since_advance_;
};

}  // namespace fairmargin
