#pragma once

#include <functional>
#include <memory>

#include "kernel/kernel_form.hpp"
#include "svm/backend.hpp"

namespace fairmargin {

/// Lets a long computation be interrupted, by throwing.
using Poll = std::function<void()>;

/// What the exact solver needs of a GPU.
class DeviceBackends {
 public:
  DeviceBackends() = default;
  DeviceBackends(const DeviceBackends&) = delete;
  DeviceBackends& operator=(const DeviceBackends&) = delete;
  virtual ~DeviceBackends() = default;

  [[nodiscard]] virtual std::unique_ptr<Backend<float>> backend(const KernelForm<float>& form,
                                                                DualState& state,
                                                                Poll poll) const = 0;
  [[nodiscard]] virtual std::unique_ptr<Backend<double>> backend(const KernelForm<double>& form,
                                                                 DualState& state,
                                                                 Poll poll) const = 0;
};

}  // namespace fairmargin
