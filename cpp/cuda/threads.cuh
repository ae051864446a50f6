// Where a thread is, and what the threads of a warp or a block do together.
#pragma once

#include <cstdint>

#include "runtime.cuh"

namespace fairmargin::cuda {

constexpr int kWarpSize = 32;
constexpr int kBlockSize = 256;
constexpr int kBlockWarps = kBlockSize / kWarpSize;
constexpr unsigned kWholeWarp = 0xFFFFFFFFU;

__device__ inline int thread_index() {
  return static_cast<int>(threadIdx.x);
}
__device__ inline int lane_index() {
  return thread_index() % kWarpSize;
}
__device__ inline int warp_index() {
  return thread_index() / kWarpSize;
}
__device__ inline Index index_in_grid() {
  return Index{blockIdx.x} * blockDim.x + threadIdx.x;
}
__device__ inline Index grid_size() {
  return Index{gridDim.x} * blockDim.x;
}

/// A thread for each of `count` things.
inline Grid grid_for(Index count) {
  return {.blocks = divide_up(count, kBlockSize), .threads = kBlockSize};
}

/// Four values that are loaded and stored 16 bytes at a time.
template <class T>
struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Quad {
  T at[4];
};

template <class T>
__device__ inline Quad<T> load_quad(const T* aligned) {
  return *reinterpret_cast<const Quad<T>*>(aligned);
}

template <class T>
__device__ inline T smaller(T a, T b) {
  return a < b ? a : b;
}

/// In a fixed order, so that every run gives the same bits.
__device__ inline double warp_sum(double value) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  }
  return value;
}

__device__ inline std::uint32_t warp_max(std::uint32_t key) {
  return __reduce_max_sync(kWholeWarp, key);
}

/// The instruction takes 32 bits, so the lanes with the largest upper half compare their lower.
__device__ inline std::uint64_t warp_max(std::uint64_t key) {
  const auto own_upper = static_cast<std::uint32_t>(key >> 32U);
  const std::uint32_t upper = warp_max(own_upper);
  return (std::uint64_t{upper} << 32U) |
         warp_max(own_upper == upper ? static_cast<std::uint32_t>(key) : 0U);
}

/// Merges the parts of a block of kBlockSize threads, with Part::include, into one part a block.
template <class Part>
__device__ inline void merge_block(const Part& own, Part* scratch, Part* parts) {
  scratch[thread_index()] = own;
  for (int half = kBlockSize / 2; half > 0; half /= 2) {
    __syncthreads();
    if (thread_index() < half) scratch[thread_index()].include(scratch[thread_index() + half]);
  }
  if (thread_index() == 0) parts[blockIdx.x] = scratch[0];
}

/// Room for merge_block. Shared memory cannot hold a type that has a constructor.
template <class Part>
struct alignas(Part) MergeScratch {
  __device__ Part* parts() { return reinterpret_cast<Part*>(bytes); }

  unsigned char bytes[kBlockSize * sizeof(Part)];
};

template <class Part>
Part merge_parts(const Part* parts, Index count, const Stream& stream) {
  Part whole;
  for (const Part& part : stream.download(parts, count)) whole.include(part);
  return whole;
}

}  // namespace fairmargin::cuda
