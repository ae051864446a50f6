#pragma once

#include <cstddef>
#include <memory>
#include <new>

#include "fairmargin/execution.hpp"

namespace fairmargin::simd {

struct FreeAligned {
  void operator()(void* memory) const { ::operator delete(memory, alignment); }

  std::align_val_t alignment{};
};
using AlignedMemory = std::unique_ptr<void, FreeAligned>;

AlignedMemory allocate_aligned(std::size_t bytes);

/// Uninitialised storage that starts on a cache line. Pages that are never touched cost nothing.
template <class T>
class AlignedBuffer {
 public:
  /// Makes room for `count` values. The old ones are lost if it has to grow.
  T* reserve(Index count) {
    if (count > capacity_) {
      values_.reset();
      capacity_ = 0;
      values_ = allocate_aligned(count * sizeof(T));
      capacity_ = count;
    }
    return data();
  }

  [[nodiscard]] T* data() const { return static_cast<T*>(values_.get()); }

 private:
  AlignedMemory values_;
  Index capacity_ = 0;
};

}  // namespace fairmargin::simd
