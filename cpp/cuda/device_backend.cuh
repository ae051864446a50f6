#pragma once

#include <algorithm>
#include <vector>

#include "device_kernel.cuh"
#include "row_kernels.cuh"
#include "smo_kernel.cuh"

namespace fairmargin::cuda {

/// The solver's back end on a GPU. A round waits for the device three times: for the violation,
/// for the working set, and for the pair steps. All rows cross only when the active set changes.
template <class Real>
class DeviceBackend final : public Backend<Real> {
 public:
  DeviceBackend(const KernelForm<Real>& form, DualState& state, int device, const Stream& stream,
                Poll poll)
      : scope_(device), kernel_(form, stream, std::move(poll)), state_(&state), stream_(stream) {}

  KernelMatrix<Real>& kernel() override { return kernel_; }

  void set_mean_products(std::span<const double> mean_products) override {
    mean_products_.assign(mean_products, stream_);
  }

  void take_over(const ActiveSet& active) override {
    std::vector<RowStatus> statuses;
    std::vector<double> scores;
    for (const Index row : active.rows()) {
      statuses.push_back(status_of(row));
      scores.push_back(state_->scores[row]);
    }
    active_ = {.size = active.size(),
               .rows = rows_.assign(active.rows(), stream_),
               .statuses = statuses_.assign(statuses, stream_),
               .scores = scores_.assign(scores, stream_),
               .residuals = residuals_.assign(active.residuals(), stream_)};
  }

  void hand_back(ActiveSet& active) override {
    const std::vector<double> scores = stream_.download(active_.scores, active_.size);
    for (Index k = 0; k < active_.size; ++k) state_->scores[active.rows()[k]] = scores[k];
    stream_.download(active_.residuals, active_.size, active.residuals().data());
  }

  Measurement measure(ActiveSet& active, std::span<const double> multipliers) override {
    const ConstraintColumns constraints{.mean_products = mean_products_.data(),
                                        .multipliers = multipliers_.assign(multipliers, stream_),
                                        .count = std::ssize(multipliers),
                                        .length = state_->size()};
    const Index blocks = pass_blocks();
    const Index sampled = divide_up(active_.size, ActiveSet::kSampleStride);
    stream_.launch(measure_residuals, {.blocks = blocks, .threads = kBlockSize}, active_,
                   constraints, sample_.reserve(sampled), parts_.reserve(blocks));
    const std::vector<double> sample = stream_.download(sample_.data(), sampled);
    for (Index k = 0; k < sampled; ++k)
      active.residuals()[k * ActiveSet::kSampleStride] = sample[k];
    return merge_parts(parts_.data(), blocks, stream_);
  }

  Violators worst_violators(ActiveSet& active, const Violation& violation, Indices kept,
                            Index count) override {
    static_assert(kLargestTile <= kBuckets);
    const Index total = 2 * count + std::ssize(kept);
    Member* members = members_.reserve(total);  // rising, falling, kept
    if (!kept.empty()) {
      stream_.launch(mark_kept, grid_for(std::ssize(kept)), active_, kept_.assign(kept, stream_),
                     std::ssize(kept), members + 2 * count);
    }
    constexpr Index kBucketBlocks = kBuckets / kBlockSize;
    Candidate* buckets = buckets_.assign_zeros(2 * kBuckets, stream_);
    const Index blocks = divide_up(pass_blocks(), kBucketBlocks) * kBucketBlocks;
    stream_.launch(fill_buckets, {.blocks = blocks, .threads = kBlockSize}, active_, violation,
                   buckets);
    stream_.launch(rank_buckets, {.blocks = kBucketBlocks, .threads = kBlockSize, .layers = 2},
                   active_, buckets, count, members);

    const std::vector<Member> found = stream_.download(members, total);
    Violators violators;
    for (Index k = 0; k < total; ++k) {
      const auto [position, score, residual] = found[k];
      if (position < 0) continue;
      state_->scores[active.rows()[position]] = score;
      active.residuals()[position] = residual;
      if (k < 2 * count) violators[k / count].push_back(position);
    }
    auto& [rising, falling] = violators;
    const Index rising_share = share_of_side(count, std::ssize(falling));
    falling.resize(std::min(std::ssize(falling), share_of_side(count, std::ssize(rising))));
    rising.resize(std::min(std::ssize(rising), rising_share));
    return violators;
  }

  void update_scores(Indices positions, const SparseVector& changes) override {
    const Index count = std::ssize(positions);
    if (count == 0) return;
    std::vector<StatusChange> statuses;
    for (Index k = 0; k < count; ++k) {
      statuses.push_back({.position = positions[k], .status = status_of(changes.rows[k])});
    }
    stream_.launch(change_statuses, grid_for(count), active_,
                   status_changes_.assign(statuses, stream_), count);
    kernel_.add_products(active_.rows, active_.size, changes.rows, changes.values, active_.scores);
  }

  void load_tile(Indices rows, std::span<const Real> factors, Index stride) override {
    variables_.resize(rows.size());
    stride_ = stride;
    host_tile_.clear();
    kernel_.write_tile(rows, rows,
                       {.values = tile_.reserve(std::ssize(rows) * stride),
                        .stride = stride,
                        .factors = factors_.assign(factors, stream_),
                        .rank = std::ssize(factors) / stride});
  }

  Index pair_steps(SmoProblem<Real> problem, double tolerance, Index max_steps) override {
    const auto size = static_cast<int>(variables_.size());
    for (int k = 0; k < size; ++k) {
      variables_[k] = {.lower = problem.lower[k],
                       .upper = problem.upper[k],
                       .beta = problem.beta[k],
                       .residual = problem.residuals[k],
                       .diagonal = 0};
    }
    const auto warps = static_cast<int>(std::min<Index>(divide_up(size, kWarpSize), kBlockWarps));
    stream_.launch(run_pair_steps<Real>, {.blocks = 1, .threads = warps * kWarpSize}, tile_.data(),
                   size, static_cast<int>(stride_), device_variables_.assign(variables_, stream_),
                   tolerance, max_steps, steps_.reserve(1));
    stream_.download(device_variables_.data(), size, variables_.data());
    for (int k = 0; k < size; ++k) {
      problem.beta[k] = variables_[k].beta;
      problem.residuals[k] = variables_[k].residual;
    }
    return stream_.download(steps_.data(), 1).front();
  }

  [[nodiscard]] double tile_diagonal(Index k) const override { return variables_[k].diagonal; }

  const Real* tile_values() override {
    if (host_tile_.empty()) {
      host_tile_ = stream_.download(tile_.data(), std::ssize(variables_) * stride_);
    }
    return host_tile_.data();
  }

 private:
  [[nodiscard]] RowStatus status_of(Index row) const {
    return {.sign = static_cast<std::int8_t>(state_->signs[row]),
            .can_rise = state_->can_rise(row),
            .can_fall = state_->can_fall(row),
            .is_kept = false};
  }

  /// For a pass over the active rows. More blocks would only make more parts to merge.
  [[nodiscard]] Index pass_blocks() const {
    return std::clamp<Index>(divide_up(active_.size, 2 * kBlockSize), 1, 512);
  }

  DeviceScope scope_;  ///< first, so that the device is current for all the others
  DeviceKernel<Real> kernel_;
  DualState* state_;
  Stream stream_;

  ActiveRows active_{};
  Buffer<Index> rows_;
  Buffer<RowStatus> statuses_;
  Buffer<double> scores_;
  Buffer<double> residuals_;
  Buffer<double> mean_products_;

  Buffer<double> multipliers_;
  Buffer<double> sample_;
  Buffer<Measurement> parts_;
  Buffer<Index> kept_;
  Buffer<Candidate> buckets_;
  Buffer<Member> members_;
  Buffer<StatusChange> status_changes_;

  Index stride_ = 0;
  Buffer<Real> tile_;
  Buffer<Real> factors_;
  std::vector<Real> host_tile_;  ///< empty until a Newton step asks for it
  std::vector<SmoVariable<Real>> variables_;
  Buffer<SmoVariable<Real>> device_variables_;
  Buffer<Index> steps_;
};

}  // namespace fairmargin::cuda
