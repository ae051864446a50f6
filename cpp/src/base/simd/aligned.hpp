#pragma once

#include <cstddef>
#include <memory>
#include <new>

#include "fairmargin/execution.hpp"

namespace fairmargin::simd {

/// Uninitialised storage that starts on a cache line. Pages that are never touched cost nothing.
template <class T>
class AlignedBuffer {
 public:
  /// Makes room for `count` values. The old ones are lost if it has to grow.
  T* reserve(Index count) {
    if (count > capacity_) {
      values_.reset();
      capacity_ = 0;
      values_.reset(static_cast<T*>(::operator new(count * sizeof(T), kAlignment)));
      capacity_ = count;
    }
    return data();
  }

  [[nodiscard]] T* data() const { return values_.get(); }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(T* values) const { ::operator delete(values, kAlignment); }
  };

  std::unique_ptr<T, Free> values_;
  Index capacity_ = 0;
};

}  // namespace fairmargin::simd
