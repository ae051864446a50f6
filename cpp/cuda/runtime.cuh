// Checked calls of the CUDA runtime: errors, memory, copies and launches.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "fairmargin/execution.hpp"
#include "open.hpp"

namespace fairmargin::cuda {

/// A std::bad_alloc, so that Python sees a MemoryError, but with a message.
class OutOfDeviceMemory : public std::bad_alloc {
 public:
  explicit OutOfDeviceMemory(const std::string& action)
      : message_("The GPU has too little free memory to " + action +
                 ". Free some, use fewer rows, or use the CPU.") {}
  [[nodiscard]] const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // copies without throwing
};

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // clears the error, which is being reported
  if (status == cudaErrorMemoryAllocation) throw OutOfDeviceMemory(action);
  throw std::runtime_error(std::string("CUDA failed to ") + action + ": " +
                           cudaGetErrorString(status) + ".");
}

inline void require_device(int device) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
    throw Unavailable("There is no NVIDIA driver, or it is too old for this build's CUDA.");
  }
  if (status == cudaErrorNoDevice || (status == cudaSuccess && device >= count)) {
    throw Unavailable("There is no CUDA device " + std::to_string(device) +
                      ". Check nvidia-smi and CUDA_VISIBLE_DEVICES.");
  }
  if (status != cudaSuccess) {
    throw Unavailable(std::string("CUDA cannot start, as in a child forked after its use: ") +
                      cudaGetErrorString(status) + ".");
  }
  int major = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device),
        "read the device's properties");
  if (major < 8) throw Unavailable("The CUDA device is older than compute capability 8.0.");
}

/// Makes a device the thread's current one for as long as it lives.
class DeviceScope {
 public:
  explicit DeviceScope(int device) : device_(device) {
    check(cudaGetDevice(&previous_), "find the current device");
    check(cudaSetDevice(device), "select the device");
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  // A destructor cannot throw. An error that lasts is reported by the next call.
  ~DeviceScope() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }

 private:
  int device_;
  int previous_ = 0;
};

constexpr Index divide_up(Index count, Index part) {
  return (count + part - 1) / part;
}

struct Grid {
  Index blocks;
  int threads;
  Index layers = 1;  ///< gridDim.y
};

/// A stream and its copies belong to one thread.
class Stream {
 public:
  explicit Stream(cudaStream_t handle)
      : handle_(handle), staged_(std::make_shared<Staged>(handle)) {}

  template <class... Parameters>
  void launch(void (*kernel)(Parameters...), Grid grid,
              std::type_identity_t<Parameters>... arguments) const {
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(grid.blocks), static_cast<unsigned>(grid.layers));
    config.blockDim = dim3(static_cast<unsigned>(grid.threads));
    config.stream = handle_;
    check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
  }

  /// The caller may change or free the source as soon as this returns. CUDA may read it at any time
  /// until the stream is waited for, so small sources are copied aside, and large ones waited for.
  template <class T>
  void upload(const T* source, Index count, T* destination) const {
    if (count == 0) return;
    const std::size_t bytes = count * sizeof(T);
    const bool is_staged = staged_->bytes + bytes <= kMostStagedBytes;
    const auto* first = reinterpret_cast<const std::byte*>(source);
    if (is_staged) {
      first = staged_->sources.emplace_back(first, first + bytes).data();
      staged_->bytes += bytes;
    }
    check(cudaMemcpyAsync(destination, first, bytes, cudaMemcpyHostToDevice, handle_),
          "copy to the device");
    if (!is_staged) wait();
  }

  /// Waits for the copy, and so for all that was queued before it.
  template <class T>
  void download(const T* source, Index count, T* destination) const {
    if (count == 0) return;
    check(cudaMemcpyAsync(destination, source, count * sizeof(T), cudaMemcpyDeviceToHost, handle_),
          "run a kernel or copy from the device");
    wait();
  }

  template <class T>
  std::vector<T> download(const T* source, Index count) const {
    std::vector<T> values(count);
    download(source, count, values.data());
    return values;
  }

  void wait() const {
    check(cudaStreamSynchronize(handle_), "run a kernel");
    staged_->sources.clear();
    staged_->bytes = 0;
  }

  [[nodiscard]] cudaStream_t handle() const { return handle_; }

 private:
  static constexpr std::size_t kMostStagedBytes = std::size_t{1} << 20U;

  /// What has been uploaded since the last wait.
  struct Staged {
    explicit Staged(cudaStream_t stream) : handle(stream) {}
    Staged(const Staged&) = delete;
    Staged& operator=(const Staged&) = delete;
    ~Staged() {
      if (!sources.empty()) cudaStreamSynchronize(handle);  // as in ~DeviceScope
    }

    cudaStream_t handle;
    std::vector<std::vector<std::byte>> sources;
    std::size_t bytes = 0;
  };

  cudaStream_t handle_;
  std::shared_ptr<Staged> staged_;
};

/// Device memory that only grows, so that a solver's rounds seldom allocate.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { cudaFree(values_); }  // as in ~DeviceScope

  /// The old values are lost if it has to grow. Freeing waits for the kernels that use them.
  T* reserve(Index count) {
    if (count <= capacity_) return values_;
    const Index wanted = std::max(count, capacity_ + capacity_ / 2);
    capacity_ = 0;
    check(cudaFree(std::exchange(values_, nullptr)), "free memory");
    const std::size_t bytes = wanted * sizeof(T);
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes), ("allocate " + std::to_string(bytes) + " bytes").c_str());
    values_ = static_cast<T*>(memory);
    capacity_ = wanted;
    return values_;
  }

  T* assign(std::span<const T> values, const Stream& stream) {
    stream.upload(values.data(), std::ssize(values), reserve(std::ssize(values)));
    return values_;
  }

  T* assign_zeros(Index count, const Stream& stream) {
    if (count == 0) return values_;
    check(cudaMemsetAsync(reserve(count), 0, count * sizeof(T), stream.handle()), "clear memory");
    return values_;
  }

  [[nodiscard]] T* data() const { return values_; }

 private:
  T* values_ = nullptr;
  Index capacity_ = 0;
};

}  // namespace fairmargin::cuda
