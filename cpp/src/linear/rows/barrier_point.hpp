#pragma once

#include <span>
#include <vector>

#include "linear/rows/barrier_kernels.hpp"
#include "linear/rows/row_sweep.hpp"

namespace fairmargin {

/// The interior-point method's variables for each row, and the changes that are planned to them.
/// It holds nothing until it is started or restored.
class BarrierPoint {
 public:
  explicit BarrierPoint(const RowSweep& sweep) : sweep_(&sweep) {}

  /// At the zero model, with each class's u at its share.
  void start(const Eigen::Array2d& shares);

  /// The point without the planned changes.
  [[nodiscard]] std::vector<double> saved() const;
  void restore(std::span<const double> point);

  /// The αᵢ, each moved on to a bound that it is converging to.
  [[nodiscard]] std::vector<double> vertex() const;

  BarrierRows rows_of(const RowBlock& block) {
    const auto column = [&](Index k) { return &state_(block.first, k); };
    return {.count = block.count,
            .costs = &sweep_->costs()[block.first],
            .u = column(0),
            .v = column(1),
            .surplus = column(2),
            .loss = column(3),
            .u_change = column(4),
            .surplus_change = column(5),
            .loss_change = column(6)};
  }

 private:
  const RowSweep* sweep_;
  Matrix state_;  ///< a padded column for each array of BarrierRows
};

}  // namespace fairmargin
