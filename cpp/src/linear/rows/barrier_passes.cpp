#include <algorithm>
#include <memory>

#include "base/simd/dispatch.hpp"
#include "linear/rows/local_rows.hpp"

namespace fairmargin {
namespace {

class LocalBarrierPasses final : public BarrierPasses {
 public:
  LocalBarrierPasses(RowSweep& sweep, BarrierPoint& point)
      : sweep_(&sweep),
        point_(&point),
        barrier_(simd::select<BarrierKernels>(sweep.team().instruction_set())) {}

  void start(const Eigen::Array2d& shares) override { point_->start(shares); }

  Sums advance(double length, Curvature curvature, bool with_dual) override {
    return sweep_->run(3, curvature, [&](const RowBlock& block, Sums& sums) {
      BlockValues duals;
      BlockValues curvatures;
      BlockValues predictor;
      const BarrierTotals totals = barrier_.advance(point_->rows_of(block), length, duals.data(),
                                                    curvatures.data(), predictor.data());
      sums.scalars[Sums::kLoss] += totals.hinge;
      sums.scalars[Sums::kComplementarity] += totals.complementarity;
      sums.scalars[Sums::kCost] += sweep_->costs().segment(block.first, block.count).sum();
      if (with_dual) {
        add_dual_terms(block, head(duals.data(), block).array(), sums);
        sweep_->kernels().add_rows(block, duals.data(), sums.vectors.data(), sweep_->width());
      }
      sweep_->kernels().add_rows(block, predictor.data(), &sums.vectors(0, 2), 0);
      sweep_->add_curvature(block, curvatures.data(), curvature, sums);
    });
  }

  Sums predict(const Vector& direction) override {
    return sweep_->run(2, Curvature::kNone, [&](const RowBlock& block, Sums& sums) {
      BlockValues changes;
      BlockValues centring;
      BlockValues correction;
      sweep_->kernels().margins(block, direction.data(), changes.data());
      const BarrierStep step = barrier_.predict(point_->rows_of(block), changes.data(),
                                                centring.data(), correction.data());
      sums.inverse_step = std::max(sums.inverse_step, step.inverse_length);
      sums.scalars[Sums::kComplementarity] += step.second_order;
      sweep_->kernels().add_rows(block, centring.data(), &sums.vectors(0, 0), 0);
      sweep_->kernels().add_rows(block, correction.data(), &sums.vectors(0, 1), 0);
    });
  }

  Sums correct(const Vector& direction, double mu) override {
    return sweep_->run(0, Curvature::kNone, [&](const RowBlock& block, Sums& sums) {
      BlockValues changes;
      sweep_->kernels().margins(block, direction.data(), changes.data());
      const BarrierStep step = barrier_.correct(point_->rows_of(block), changes.data(), mu);
      sums.inverse_step = std::max(sums.inverse_step, step.inverse_length);
    });
  }

 private:
  RowSweep* sweep_;
  BarrierPoint* point_;
  BarrierKernels barrier_;
};

}  // namespace

std::unique_ptr<BarrierPasses> local_barrier_passes(RowSweep& sweep, BarrierPoint& point) {
  return std::make_unique<LocalBarrierPasses>(sweep, point);
}

}  // namespace fairmargin
