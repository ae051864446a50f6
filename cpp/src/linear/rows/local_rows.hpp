#pragma once

#include <memory>
#include <vector>

#include "linear/passes/passes.hpp"
#include "linear/rows/barrier_point.hpp"
#include "linear/rows/row_sweep.hpp"

namespace fairmargin {

/// The method of multipliers for the hinge loss, which is cost × the largest u (1 - margin) for u
/// from 0 to 1. Taking (u - centre)² / (2 sharpness) off that rounds its corner, so that Newton's
/// method applies. Where each row's u is its centre, the optimum is that of the hinge itself.
///
/// Passes that are given one take only kHinge. The kLoss of their derivatives() is the hinge's own.
struct HingeRounding {
  Vector centres;
  Vector shares;  ///< each row's u, at the last derivatives()
  double sharpness = 1.0;
};

// Each is in a file of its own. The arguments must outlive the result.
std::unique_ptr<NewtonPasses> local_newton_passes(RowSweep& sweep,
                                                  HingeRounding* rounding = nullptr);
std::unique_ptr<BarrierPasses> local_barrier_passes(RowSweep& sweep, BarrierPoint& point);
std::unique_ptr<RatePasses> local_rate_passes(RowSweep& sweep);

/// The passes over rows in memory, and the state that they share.
struct LocalRows {
  LocalRows(const TrainingSet& data, Team& team)
      : sweep(data, team),
        barrier_point(sweep),
        passes{.newton = local_newton_passes(sweep),
               .barrier = local_barrier_passes(sweep, barrier_point),
               .rates = local_rate_passes(sweep)} {}
  LocalRows(const LocalRows&) = delete;
  LocalRows& operator=(const LocalRows&) = delete;

  RowSweep sweep;
  BarrierPoint barrier_point;
  RowPasses passes;
};

}  // namespace fairmargin
