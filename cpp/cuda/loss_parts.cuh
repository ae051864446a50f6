// How the loss kernels' blocks report their sums and what was wrong with their rows.
#pragma once

#include <limits>
#include <map>
#include <span>

#include "loss/kernels.hpp"
#include "threads.cuh"

namespace fairmargin::cuda {

template <class Real>
constexpr Real kInvalid = std::numeric_limits<Real>::quiet_NaN();

struct LossPart {
  double sum = 0.0;
  loss::Faults faults;

  __host__ __device__ void include(const LossPart& other) {
    sum += other.sum;
    faults.include(other.faults);
  }
};
static_assert(sizeof(LossPart) == 2 * sizeof(double));

/// Calls launch(grid, parts) with a thread for each of `threads`, or fewer. It then waits for the
/// sum and the faults, unless the caller has given memory of its own for the parts.
template <class Launch>
double sum_losses(Index threads, std::span<double> given, loss::Faults& faults, int device,
                  const Stream& stream, const Launch& launch) {
  if (threads == 0) return 0.0;
  const DeviceScope scope(device);
  int multiprocessors = 0;
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device),
        "read the device's properties");
  // Whole waves of resident blocks, so that none runs alone at the end.
  const Index most_blocks = Index{8} * multiprocessors;
  Grid grid{.blocks = std::min(divide_up(threads, kBlockSize), most_blocks), .threads = kBlockSize};
  if (!given.empty()) {
    grid.blocks = std::min<Index>(grid.blocks, std::ssize(given) / 2);
    launch(grid, reinterpret_cast<LossPart*>(given.data()));
    return 0.0;
  }
  // Allocating would cost more than a small batch. A thread's calls cannot overlap, as each waits.
  thread_local std::map<int, Buffer<LossPart>> parts_by_device;
  LossPart* parts = parts_by_device[device].reserve(most_blocks);
  launch(grid, parts);
  const LossPart whole = merge_parts(parts, grid.blocks, stream);
  faults = whole.faults;
  return whole.sum;
}

}  // namespace fairmargin::cuda
