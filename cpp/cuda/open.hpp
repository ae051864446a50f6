#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>

#include "api/accelerator.hpp"

namespace fairmargin::cuda {

/// There is no driver, or no device that the kernels run on.
class Unavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// `stream` is a cudaStream_t of that device.
std::unique_ptr<Accelerator> open(int device, std::uintptr_t stream);

}  // namespace fairmargin::cuda
