// The one file that nvcc compiles. The tests also compile it as C++, against emulator/.
#include "device_backend.cuh"
#include "loss_kernel.cuh"
#include "open.hpp"
#include "resident_scorer.cuh"
#include "softmax_kernel.cuh"

namespace fairmargin::cuda {
namespace {

class Gpu final : public Accelerator {
 public:
  Gpu(int device, cudaStream_t stream) : device_(device), stream_(stream) {}

  [[nodiscard]] std::unique_ptr<DeviceScorer> scorer() const override {
    return std::make_unique<ResidentScorer>(device_, stream_);
  }

  [[nodiscard]] std::unique_ptr<Backend<float>> backend(const KernelForm<float>& form,
                                                        DualState& state,
                                                        Poll poll) const override {
    return std::make_unique<DeviceBackend<float>>(form, state, device_, Stream(stream_),
                                                  std::move(poll));
  }

  [[nodiscard]] std::unique_ptr<Backend<double>> backend(const KernelForm<double>& form,
                                                         DualState& state,
                                                         Poll poll) const override {
    return std::make_unique<DeviceBackend<double>>(form, state, device_, Stream(stream_),
                                                   std::move(poll));
  }

  double evaluate_loss(const LossInputs& inputs, const loss::Settings<float>& settings,
                       const LossOutputs<float>& outputs, std::span<double> parts,
                       loss::Faults& faults) const override {
    return evaluate_on_device(inputs, settings, outputs, parts, faults, device_, Stream(stream_));
  }

  double evaluate_loss(const LossInputs& inputs, const loss::Settings<double>& settings,
                       const LossOutputs<double>& outputs, std::span<double> parts,
                       loss::Faults& faults) const override {
    return evaluate_on_device(inputs, settings, outputs, parts, faults, device_, Stream(stream_));
  }

  double evaluate_loss(const loss::SoftmaxBatch<float>& batch, std::span<double> parts,
                       loss::Faults& faults) const override {
    return evaluate_on_device(batch, parts, faults, device_, Stream(stream_));
  }

  double evaluate_loss(const loss::SoftmaxBatch<double>& batch, std::span<double> parts,
                       loss::Faults& faults) const override {
    return evaluate_on_device(batch, parts, faults, device_, Stream(stream_));
  }

 private:
  int device_;
  cudaStream_t stream_;
};

}  // namespace

std::unique_ptr<Accelerator> open(int device, std::uintptr_t stream) {
  require_device(device);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python's libraries give streams as integers
  return std::make_unique<Gpu>(device, reinterpret_cast<cudaStream_t>(stream));
}

}  // namespace fairmargin::cuda
