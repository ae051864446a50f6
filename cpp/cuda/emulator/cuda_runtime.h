// For tests only: the part of CUDA that the back end uses, on the CPU. It stands in for the
// toolkit's header, so the kernels' source compiles unchanged.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names

#define __global__
#define __host__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
// The standard library spells GCC's attribute like this too, where it must expand to nothing.
#define __noinline__
// Blocks run one at a time, so they can take turns with one copy, which AddressSanitizer guards.
#define __shared__ static

struct dim3 {
  dim3(unsigned along_x = 1, unsigned along_y = 1) noexcept : x(along_x), y(along_y) {}
  unsigned x;
  unsigned y;
};

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t : std::uint8_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorInvalidConfiguration,
  cudaErrorLaunchFailure,
  cudaErrorMemoryAllocation,
  cudaErrorInsufficientDriver,
  cudaErrorStubLibrary,
  cudaErrorNoDevice,
  cudaErrorIllegalState,
};
enum cudaMemcpyKind : std::uint8_t { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaDeviceAttr : std::uint8_t {
  cudaDevAttrComputeCapabilityMajor,
  cudaDevAttrMultiProcessorCount
};
using cudaStream_t = struct CUstream_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream = nullptr;
};

namespace emulator {

/// What tests may change about the machine, and learn from it.
struct Machine {
  cudaError_t driver = cudaSuccess;
  int compute_capability = 9;
  std::size_t free_bytes = std::size_t{4} << 30U;
  std::size_t downloaded_bytes = 0;
  std::size_t uploaded_bytes = 0;
  std::size_t allocations = 0;
  std::size_t waits = 0;
};
inline Machine machine;

/// Fails if the threads of a block or a warp do not all reach the same kind of barrier.
cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& kernel);

/// Waits for the block, and says whether any thread voted.
bool block_barrier(bool vote);

/// Waits for the warp, and returns the words of its 32 lanes.
const std::uint64_t* exchange_in_warp(std::uint64_t word);

}  // namespace emulator

cudaError_t cudaMalloc(void** memory, std::size_t bytes);
cudaError_t cudaFree(void* memory);
cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* destination, const void* source, std::size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream);
/// Fails if the source of an upload has changed since it was queued, as CUDA may read it until now.
/// AddressSanitizer reports one that has been freed. Each thread has one stream.
cudaError_t cudaStreamSynchronize(cudaStream_t stream);

inline const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorLaunchFailure) return "threads diverged at a barrier";
  if (status == cudaErrorIllegalState) return "the source of an upload changed before a wait";
  return status == cudaErrorInvalidConfiguration ? "invalid configuration" : "invalid argument";
}
/// A single multiprocessor, so that small inputs make grids loop.
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = attribute == cudaDevAttrMultiProcessorCount ? 1 : emulator::machine.compute_capability;
  return cudaSuccess;
}
inline cudaError_t cudaGetLastError() {
  return cudaSuccess;
}
inline cudaError_t cudaSetDevice(int device) {
  return device == 0 ? cudaSuccess : cudaErrorInvalidValue;
}
inline cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}
inline cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return emulator::machine.driver;
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  return emulator::run_grid(*config, [&] { kernel(arguments...); });
}

inline void __syncthreads() {
  emulator::block_barrier(false);
}
inline int __syncthreads_or(int vote) {
  return emulator::block_barrier(vote != 0) ? 1 : 0;
}
inline void __syncwarp() {
  emulator::exchange_in_warp(0);
}

template <class Real>
Real __shfl_xor_sync(unsigned /*whole_warp*/, Real value, int distance) {
  std::uint64_t word = 0;
  std::memcpy(&word, &value, sizeof value);
  const std::uint64_t* words = emulator::exchange_in_warp(word);
  std::memcpy(&value, words + ((threadIdx.x % 32) ^ distance), sizeof value);
  return value;
}

inline unsigned __reduce_max_sync(unsigned /*whole_warp*/, unsigned value) {
  const std::uint64_t* words = emulator::exchange_in_warp(value);
  for (int lane = 0; lane < 32; ++lane) value = words[lane] > value ? words[lane] : value;
  return value;
}

// Threads only take turns at barriers, so plain operations are atomic.
inline int atomicExch(int* address, int value) {
  return std::exchange(*address, value);
}
inline int atomicAdd(int* address, int value) {
  return std::exchange(*address, *address + value);
}
inline int atomicCAS(int* address, int expected, int value) {
  return std::exchange(*address, *address == expected ? value : *address);
}
inline unsigned long long atomicMax(unsigned long long* address, unsigned long long value) {
  return std::exchange(*address, value > *address ? value : *address);
}

// NOLINTEND(bugprone-reserved-identifier)
