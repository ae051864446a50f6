#pragma once

#include <memory>

#include "kernel/kernel_form.hpp"
#include "kernel/kernel_matrix.hpp"
#include "loss/softmax_batch.hpp"
#include "svm/device_backends.hpp"

namespace fairmargin {

/// Keeps one set of sources on the device, and its working memory, from call to call. Threads may
/// share it, and then take turns.
class DeviceScorer {
 public:
  DeviceScorer() = default;
  DeviceScorer(const DeviceScorer&) = delete;
  DeviceScorer& operator=(const DeviceScorer&) = delete;
  virtual ~DeviceScorer() = default;

  /// As FeatureKernel::multiply_each. Every call's form must have the same kernel and sources.
  virtual void multiply_each(const KernelForm<double>& form, Indices targets, Indices sources,
                             std::span<const double> weights, Index models, double* sums,
                             Poll poll) = 0;
};

/// A GPU, and the stream to queue work on. The core is built without CUDA and the CUDA module
/// without the core, so everything that passes between them is plain data or a virtual call.
class Accelerator : public DeviceBackends {
 public:
  [[nodiscard]] virtual std::unique_ptr<DeviceScorer> scorer() const = 0;

  /// The inputs and outputs are in the device's memory. Each returns the sum of the losses or,
  /// given `parts`, does not wait for it: see api/losses.hpp.
  virtual double evaluate_loss(const LossInputs& inputs, const loss::Settings<float>& settings,
                               const LossOutputs<float>& outputs, std::span<double> parts,
                               loss::Faults& faults) const = 0;
  virtual double evaluate_loss(const LossInputs& inputs, const loss::Settings<double>& settings,
                               const LossOutputs<double>& outputs, std::span<double> parts,
                               loss::Faults& faults) const = 0;
  virtual double evaluate_loss(const loss::SoftmaxBatch<float>& batch, std::span<double> parts,
                               loss::Faults& faults) const = 0;
  virtual double evaluate_loss(const loss::SoftmaxBatch<double>& batch, std::span<double> parts,
                               loss::Faults& faults) const = 0;
};

}  // namespace fairmargin
