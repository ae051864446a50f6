#include "base/simd/aligned.hpp"

#include <algorithm>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace fairmargin::simd {

AlignedMemory allocate_aligned(std::size_t bytes) {
  std::size_t alignment = 64;
#ifdef __linux__
  // A fresh huge page costs far less than half its worth of small ones.
  constexpr std::size_t kHugePage = std::size_t{2} << 20U;
  const bool is_large = kHugePage / 2 <= bytes;
  if (is_large) {
    alignment = kHugePage;
    bytes = std::max(bytes, kHugePage);
  }
#endif
  const FreeAligned release{std::align_val_t{alignment}};
  AlignedMemory memory(::operator new(bytes, release.alignment), release);
#ifdef __linux__
  if (is_large) madvise(memory.get(), bytes, MADV_HUGEPAGE);  // A refusal changes nothing.
#endif
  return memory;
}

}  // namespace fairmargin::simd
