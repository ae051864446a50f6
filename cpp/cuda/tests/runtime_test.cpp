// Opening a GPU, its memory and its uploads, and that the emulator can expose their faults.
#include "runtime.cuh"

#include <algorithm>

#include "emulated_gpu.hpp"
#include "samples.hpp"

namespace fairmargin {
namespace {

using samples::FairTask;

TEST_F(Cuda, AMissingOrOldGpuIsNamed) {
  const auto reason = [](int device) -> std::string {
    try {
      cuda::open(device, 0);
    } catch (const cuda::Unavailable& error) {
      return error.what();
    }
    return {};
  };
  EXPECT_TRUE(reason(1).starts_with("There is no CUDA device 1"));
  emulator::machine.compute_capability = 7;
  EXPECT_TRUE(reason(0).starts_with("The CUDA device is older"));
  emulator::machine.driver = cudaErrorNoDevice;
  EXPECT_TRUE(reason(0).starts_with("There is no CUDA device 0"));
  emulator::machine.driver = cudaErrorInsufficientDriver;
  EXPECT_TRUE(reason(0).starts_with("There is no NVIDIA driver"));
}

TEST_F(Cuda, TooLittleMemoryIsAnErrorThatLeaksNone) {
  const FairTask task(60, 4, 2, 1.0);
  for (const std::size_t bytes : {0, 3000, 8000, 30'000}) {
    emulator::machine.free_bytes = bytes;
    try {
      fit_kernel_svm(task.problem(), {}, on_gpu());
      ADD_FAILURE() << "It fitted in " << bytes;
    } catch (const std::bad_alloc& error) {
      EXPECT_TRUE(std::string(error.what()).starts_with("The GPU has too little free memory"));
    }
    EXPECT_EQ(emulator::machine.free_bytes, bytes);
  }
}

TEST_F(Cuda, AnUploadsSourceMayChangeAtOnceAndOnlyALargeOneWaits) {
  for (const Index count : {100, 1'000'000}) {
    const cuda::Stream stream(nullptr);
    cuda::Buffer<int> buffer;
    std::vector<int> values(count, 7);
    emulator::machine.waits = 0;
    buffer.assign(values, stream);
    EXPECT_EQ(emulator::machine.waits, count == 100 ? 0U : 1U);
    std::ranges::fill(values, 8);
    EXPECT_EQ(stream.download(buffer.data(), count), std::vector<int>(count, 7));
  }
}

TEST_F(Cuda, StagedUploadsAreBoundedAndOutliveTheirCopies) {
  cuda::Buffer<char> buffer;
  const std::vector<char> values(400'000);
  {
    const cuda::Stream stream(nullptr);
    emulator::machine.waits = 0;
    for (int k = 0; k < 4; ++k) buffer.assign(values, stream);
    EXPECT_EQ(emulator::machine.waits, 1U);  // at the third, which passes a megabyte
  }
  EXPECT_EQ(emulator::machine.waits, 2U);
}

TEST(Emulator, ExposesASourceThatChangesBeforeTheWait) {
  cuda::Buffer<int> buffer;
  for (const int later : {1, 2}) {
    int value = 1;
    ASSERT_EQ(
        cudaMemcpyAsync(buffer.reserve(1), &value, sizeof value, cudaMemcpyHostToDevice, nullptr),
        cudaSuccess);
    value = later;
    EXPECT_EQ(cudaStreamSynchronize(nullptr), later == 1 ? cudaSuccess : cudaErrorIllegalState);
  }
}

TEST(Emulator, ExposesMissingAndDivergentBarriers) {
  const cudaLaunchConfig_t config{.gridDim = dim3(2), .blockDim = dim3(64)};
  const auto stale_reads = [&](bool with_barrier) {
    std::array<std::array<bool, 64>, 2> written{};
    int stale = 0;
    const auto kernel = [&] {
      written[blockIdx.x][threadIdx.x] = true;
      if (with_barrier) __syncthreads();
      stale += written[blockIdx.x][0] ? 0 : 1;
    };
    EXPECT_EQ(emulator::run_grid(config, kernel), cudaSuccess);
    return stale;
  };
  EXPECT_EQ(stale_reads(true), 0);
  EXPECT_EQ(stale_reads(false), 63);
  const auto divergent = [] {
    if (threadIdx.x < 32) __syncthreads();
  };
  EXPECT_EQ(emulator::run_grid(config, divergent), cudaErrorLaunchFailure);
}

}  // namespace
}  // namespace fairmargin
