#pragma once

#include <memory>

#include "kernel/kernel_form.hpp"
#include "kernel/kernel_matrix.hpp"
#include "loss/kernels.hpp"
#include "svm/device_backends.hpp"

namespace fairmargin {

/// A GPU, and the stream to queue work on. The core is built without CUDA and the CUDA module
/// without the core, so everything that passes between them is plain data or a virtual call.
class Accelerator : public DeviceBackends {
 public:
  [[nodiscard]] virtual std::unique_ptr<KernelMatrix<double>> kernel(const KernelForm<double>& form,
                                                                     Poll poll) const = 0;

  /// The inputs and outputs are in the device's memory. Returns the sum of the losses.
  virtual double evaluate_loss(const LossInputs& inputs, const loss::Settings<float>& settings,
                               const LossOutputs<float>& outputs, loss::Faults& faults) const = 0;
  virtual double evaluate_loss(const LossInputs& inputs, const loss::Settings<double>& settings,
                               const LossOutputs<double>& outputs, loss::Faults& faults) const = 0;
};

}  // namespace fairmargin
