// The widest vectors of the instruction set being compiled, as GCC and Clang vector extensions.
// Only *.simd.cpp files include this.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "fairmargin/execution.hpp"

#define FAIRMARGIN_INLINE [[gnu::always_inline]] inline

namespace fairmargin::simd {
inline namespace FAIRMARGIN_SIMD_SET {

constexpr InstructionSet kCompiledSet = InstructionSet::FAIRMARGIN_SIMD_SET;

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class Lane, int kBytes>
struct VectorOf {
  using Type [[gnu::vector_size(kBytes)]] = Lane;
};

template <class Real>
using Vector = typename VectorOf<Real, kVectorBytes>::Type;

template <class Real>
constexpr Index kLanes = kVectorBytes / sizeof(Real);

template <class V>
using LaneOf = std::remove_cvref_t<decltype(V{}[0])>;

/// The unsigned integer as wide as Real, and a vector of them.
template <class Real>
using Word = std::conditional_t<sizeof(Real) == 4, std::uint32_t, std::uint64_t>;
template <class Real>
using Words = Vector<Word<Real>>;

template <class Real>
FAIRMARGIN_INLINE Vector<Real> load(const Real* source) {
  Vector<Real> vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class Real>
FAIRMARGIN_INLINE void store(Real* destination, Vector<Real> vector) {
  std::memcpy(destination, &vector, sizeof vector);
}

template <class Real>
FAIRMARGIN_INLINE Vector<Real> broadcast(Real value) {
  return value - Vector<Real>{};  // x - 0 is x for every x, so no arithmetic is emitted
}

template <class To, class From>
FAIRMARGIN_INLINE To bit_cast(From value) {
  return __builtin_bit_cast(To, value);
}

/// Both return `b` where either argument is NaN, which makes them single x86 instructions.
template <class V>
FAIRMARGIN_INLINE V max(V a, V b) {
  return a > b ? a : b;
}

template <class V>
FAIRMARGIN_INLINE V min(V a, V b) {
  return a < b ? a : b;
}

/// Combines all lanes by halving.
template <class V, class Combine>
FAIRMARGIN_INLINE LaneOf<V> reduce(V vector, Combine combine) {
  if constexpr (sizeof(V) == 2 * sizeof(LaneOf<V>)) {
    return combine(vector[0], vector[1]);
  } else {
    typename VectorOf<LaneOf<V>, sizeof(V) / 2>::Type halves[2];
    std::memcpy(halves, &vector, sizeof vector);
    return reduce(combine(halves[0], halves[1]), combine);
  }
}

template <class V>
FAIRMARGIN_INLINE LaneOf<V> sum_lanes(V vector) {
  return reduce(vector, [](auto a, auto b) { return a + b; });
}

template <class V>
FAIRMARGIN_INLINE LaneOf<V> max_lane(V vector) {
  return reduce(vector, [](auto a, auto b) { return max(a, b); });
}

/// Swaps the blocks of kBlock lanes that lie off the diagonal of two rows of blocks.
template <int kBlock, class V, int... kLane>
FAIRMARGIN_INLINE void swap_blocks(V& upper, V& lower, std::integer_sequence<int, kLane...>) {
  const V a = upper;
  const V b = lower;
  upper = V{(kLane & kBlock ? b[kLane & ~kBlock] : a[kLane])...};
  lower = V{(kLane & kBlock ? b[kLane] : a[kLane | kBlock])...};
}

template <class Real, int kBlock = 1>
FAIRMARGIN_INLINE void transpose_in_place(Vector<Real> (&rows)[kLanes<Real>]) {
  if constexpr (kBlock < kLanes<Real>) {
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<Real>; ++i) {
      if (i & kBlock) continue;
      swap_blocks<kBlock>(rows[i], rows[i | kBlock],
                          std::make_integer_sequence<int, kLanes<Real>>{});
    }
    transpose_in_place<Real, 2 * kBlock>(rows);
  }
}

/// Copies a square of kLanes rows, which are so many values apart, into the columns of another.
template <class Real>
FAIRMARGIN_INLINE void transpose_square(const Real* in, Index in_stride, Real* out,
                                        Index out_stride) {
  Vector<Real> rows[kLanes<Real>];
#pragma GCC unroll 16
  for (Index i = 0; i < kLanes<Real>; ++i) rows[i] = load(in + i * in_stride);
  transpose_in_place<Real>(rows);
#pragma GCC unroll 16
  for (Index i = 0; i < kLanes<Real>; ++i) store(out + i * out_stride, rows[i]);
}

}  // namespace FAIRMARGIN_SIMD_SET
}  // namespace fairmargin::simd
