// The fixture of tests that run the CUDA kernels' own source on the emulator.
#pragma once

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <cmath>
#include <memory>

#include "open.hpp"

namespace fairmargin {

template <class Values>
void expect_near(const Values& values, const Values& expected, double tolerance) {
  ASSERT_EQ(values.size(), expected.size());
  for (std::size_t k = 0; k < values.size(); ++k) {
    ASSERT_NEAR(values[k], expected[k], tolerance * (1.0 + std::abs(expected[k]))) << k;
  }
}

class Cuda : public testing::Test {
 protected:
  void TearDown() override { emulator::machine = {}; }

  [[nodiscard]] Execution on_gpu() const {
    Execution execution;
    execution.accelerator = gpu.get();
    return execution;
  }

  std::unique_ptr<Accelerator> gpu = cuda::open(0, 0);
};

}  // namespace fairmargin
