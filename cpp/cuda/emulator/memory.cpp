// The emulated device's memory: exact heap blocks, so that AddressSanitizer sees any overrun.
#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <new>
#include <vector>

#include "cuda_runtime.h"

namespace {

constexpr std::align_val_t kAlignment{256};

std::mutex mutex;
// Never destroyed: a daemon thread may still be fitting as the process exits.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
auto& allocations = *new std::map<const char*, std::size_t>;

struct Upload {
  const char* source;
  std::vector<char> contents;
};
thread_local std::vector<Upload> uploads;  // since the last wait

bool is_on_device(const void* memory, std::size_t bytes) {
  const auto* first = static_cast<const char*>(memory);
  auto block = allocations.upper_bound(first);
  if (block == allocations.begin()) return false;
  --block;
  return first + bytes <= block->first + block->second;
}

}  // namespace

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  const std::scoped_lock lock(mutex);
  if (bytes > emulator::machine.free_bytes) return cudaErrorMemoryAllocation;
  *memory = ::operator new(bytes, kAlignment);
  std::memset(*memory, 0xFF, bytes);  // NaN or -1, to spoil whatever reads it unwritten
  allocations[static_cast<const char*>(*memory)] = bytes;
  emulator::machine.free_bytes -= bytes;
  ++emulator::machine.allocations;
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  if (!memory) return cudaSuccess;
  const std::scoped_lock lock(mutex);
  const auto block = allocations.extract(static_cast<const char*>(memory));
  if (!block) return cudaErrorInvalidValue;
  emulator::machine.free_bytes += block.mapped();
  ::operator delete(memory, kAlignment);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t /*stream*/) {
  const std::scoped_lock lock(mutex);
  if (!is_on_device(memory, bytes)) return cudaErrorInvalidValue;
  std::memset(memory, value, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* destination, const void* source, std::size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t /*stream*/) {
  const std::scoped_lock lock(mutex);
  const bool is_download = kind == cudaMemcpyDeviceToHost;
  if (is_on_device(source, bytes) != is_download ||
      is_on_device(destination, bytes) == is_download) {
    return cudaErrorInvalidValue;
  }
  std::memcpy(destination, source, bytes);
  if (is_download) {
    emulator::machine.downloaded_bytes += bytes;
  } else {
    emulator::machine.uploaded_bytes += bytes;
    const auto* first = static_cast<const char*>(source);
    uploads.push_back({.source = first, .contents = {first, first + bytes}});
  }
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) {
  const std::scoped_lock lock(mutex);
  ++emulator::machine.waits;
  const auto is_intact = [](const Upload& upload) {
    return std::equal(upload.contents.begin(), upload.contents.end(), upload.source);
  };
  const bool all_intact = std::ranges::all_of(uploads, is_intact);
  uploads.clear();
  return all_intact ? cudaSuccess : cudaErrorIllegalState;
}
