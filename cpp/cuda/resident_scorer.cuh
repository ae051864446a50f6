#pragma once

#include <mutex>
#include <optional>

#include "device_kernel.cuh"

namespace fairmargin::cuda {

class ResidentScorer final : public DeviceScorer {
 public:
  ResidentScorer(int device, cudaStream_t stream) : device_(device), stream_(stream) {}

  void multiply_each(const KernelForm<double>& form, Indices targets, Indices sources,
                     std::span<const double> weights, Index models, double* sums,
                     Poll poll) override {
    const std::scoped_lock lock(mutex_);
    const DeviceScope scope(device_);
    try {
      if (kernel_) {
        kernel_->replace_targets(form, std::move(poll));
      } else {
        kernel_.emplace(form, Stream(stream_), std::move(poll));
      }
      for (Index model = 0; model < models; ++model) {
        kernel_->multiply(targets, sources, weights.subspan(model * sources.size(), sources.size()),
                          sums + model * targets.size());
      }
    } catch (...) {
      kernel_.reset();  // Work may still be queued, and the next call may be another thread's.
      throw;
    }
  }

 private:
  int device_;
  cudaStream_t stream_;
  std::mutex mutex_;
  std::optional<DeviceKernel<double>> kernel_;
};

}  // namespace fairmargin::cuda
