// The softmax loss. A warp shares a row whose classes lie together, and otherwise each thread takes
// one, so that neighbouring threads read neighbouring memory either way.
#pragma once

#include "loss/softmax.hpp"
#include "loss_parts.cuh"

namespace fairmargin::cuda {

/// The `Classes` of loss/softmax.hpp. Later sweeps find the row in the cache.
template <class Real, int kThreads>
struct RowOfClasses {
  static constexpr Index step = kThreads;

  [[nodiscard]] __device__ Real logit(Index k) const {
    return logits[k * batch->logits.class_stride];
  }
  [[nodiscard]] __device__ Real target(Index k) const {
    const Real given =
        shares ? shares[k * batch->shares.class_stride] : static_cast<Real>(k == label);
    return (1 - batch->smoothing) * given + spread;
  }
  [[nodiscard]] __device__ Real weight(Index k) const {
    return batch->class_weights ? batch->class_weights[k] : 1;
  }
  [[nodiscard]] __device__ Real log_ratio(Index k) const {
    return batch->class_ratios ? elementwise::detail::Math<Real>::log(batch->class_ratios[k]) : 0;
  }
  [[nodiscard]] __device__ Real exponential(Index k, Real top) const {
    return elementwise::detail::Math<Real>::exp_nonpositive(elementwise::below_top(logit(k), top));
  }
  __device__ void keep(Index /*k*/, Real /*value*/) const {}
  __device__ void write(Index k, Real slope) const {
    slopes[k * batch->gradient.class_stride] = slope;
  }

  static __device__ Real sum(Real part) {
    for (int distance = kThreads / 2; distance > 0; distance /= 2)
      part += __shfl_xor_sync(kWholeWarp, part, distance);
    return part;
  }
  static __device__ Real max(Real part) {
    for (int distance = kThreads / 2; distance > 0; distance /= 2) {
      const Real other = __shfl_xor_sync(kWholeWarp, part, distance);
      part = other > part ? other : part;
    }
    return part;
  }

  const loss::SoftmaxBatch<Real>* batch;
  Index first;
  Index end;
  Index label;
  Real spread;
  const Real* logits;
  const Real* shares;
  Real* slopes;
};

template <class Real, int kThreads>
static __global__ void __launch_bounds__(kBlockSize)
    evaluate_softmax_rows(loss::SoftmaxBatch<Real> batch, LossPart* parts) {
  using Math = elementwise::detail::Math<Real>;
  __shared__ MergeScratch<LossPart> scratch;
  LossPart part;
  for (Index row = index_in_grid() / kThreads; row < batch.rows; row += grid_size() / kThreads) {
    const RowOfClasses<Real, kThreads> classes{
        .batch = &batch,
        .first = thread_index() % kThreads,
        .end = batch.classes,
        .label = batch.class_of(row),
        .spread = batch.smoothing / static_cast<Real>(batch.classes),
        .logits = batch.logits.of_row(row, batch.inner),
        .shares = batch.labels ? nullptr : batch.shares.of_row(row, batch.inner),
        .slopes = batch.gradient.values ? batch.gradient.of_row(row, batch.inner) : nullptr};
    Real weight = batch.weight_of(row);
    elementwise::Softmax<Real> at{};
    Real strength = 0;
    if (weight != 0) {
      at = elementwise::softmax_of<Real>(classes);
      const Real ratio = batch.ratios ? batch.ratios[row] : 1;
      strength = batch.exponent * (batch.ratios ? Math::log(ratio) : at.log_ratio);
      const loss::Faults faults{.weight = !elementwise::is_valid_weight(weight),
                                .logit = !elementwise::is_valid_logit(at.logit_check),
                                .label = (batch.labels && classes.label < 0) ||
                                         !elementwise::is_valid_share_total(at.share_total),
                                .ratio = !elementwise::is_valid_ratio(ratio),
                                .overflow = !elementwise::is_valid_strength(strength)};
      part.faults.include(faults);
      if (faults.any()) weight = kInvalid<Real>;
    }
    const Real factor = Math::exp_in_range(strength * at.error);
    if (classes.slopes)
      elementwise::write_slopes(classes, at, strength, factor, weight * batch.derivative_scale);
    if (classes.first > 0) continue;
    const Real value = factor * at.entropy * weight;
    part.sum += value;
    if (batch.losses) batch.losses[row] = value;
  }
  merge_block(part, scratch.parts(), parts);
}

template <class Real>
double evaluate_on_device(const loss::SoftmaxBatch<Real>& batch, std::span<double> given,
                          loss::Faults& faults, int device, const Stream& stream) {
  const bool by_warp = batch.logits.class_stride == 1 && 2 * batch.classes > kWarpSize;
  return sum_losses(batch.rows * (by_warp ? kWarpSize : 1), given, faults, device, stream,
                    [&](Grid grid, LossPart* parts) {
                      stream.launch(by_warp ? evaluate_softmax_rows<Real, kWarpSize>
                                            : evaluate_softmax_rows<Real, 1>,
                                    grid, batch, parts);
                    });
}

}  // namespace fairmargin::cuda
