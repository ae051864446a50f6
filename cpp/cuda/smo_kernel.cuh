// SMO on the working set's tile, in one block: the same steps as SmoKernels::run.
//
// The variables stay in registers, up to eight in a thread. A step is two searches, and a search
// costs one barrier: each warp's winner publishes all that the step needs of its variable, and
// every thread then picks the best of those offers.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "svm/pair_step.hpp"
#include "svm/smo.hpp"
#include "threads.cuh"

namespace fairmargin::cuda {

constexpr int kHeldVariables = kLargestTile / kBlockSize;

template <class Real>
struct SmoVariable {
  double lower;
  double upper;
  double beta;
  Real residual;
  Real diagonal;  ///< an output
};

/// A value's leading bits above a position, ordered as the values are. Zero is no candidate.
template <class Real>
using SmoKey = std::conditional_t<sizeof(Real) == 4, std::uint32_t, std::uint64_t>;

template <class Real>
__device__ inline SmoKey<Real> better_key(SmoKey<Real> best, Real value, int position) {
  using Key = SmoKey<Real>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  Key bits = 0;
  memcpy(&bits, &value, sizeof bits);
  const Key ordered = (bits & kSign) != 0 ? ~bits : bits | kSign;
  const Key own = (ordered & ~Key{kLargestTile - 1}) | static_cast<Key>(position);
  return own > best ? own : best;
}

template <class Key>
__device__ inline int position_in(Key key) {
  return static_cast<int>(key & Key{kLargestTile - 1});
}

template <class Real>
struct Offer {
  SmoKey<Real> key;
  Real residual;
  Real curvature;  ///< the diagonal of a rising variable; the pair's curvature for a falling one
  double room;
};

/// A thread's variables: those at its index, and at every kBlockSize-th position after it. The
/// loops are unrolled, since a register cannot be chosen by a run-time index.
template <class Real>
class HeldVariables {
 public:
  using Key = SmoKey<Real>;
  using Values = Real[kHeldVariables];

  __device__ __forceinline__ HeldVariables(const SmoVariable<Real>* variables, int size)
      : held_((size - thread_index() + kBlockSize - 1) / kBlockSize) {
    for_each([&](int h, int position) {
      own_[h] = variables[position];
      note_bounds(h);
    });
  }

  /// Calls visit(h, position).
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll
    for (int h = 0; h < kHeldVariables; ++h) {
      if (h >= held_) break;
      visit(h, h * kBlockSize + thread_index());
    }
  }

  /// Not for_each, so that all the loads are in flight together.
  __device__ __forceinline__ void load(const Real* row, Values& values) const {
#pragma unroll
    for (int h = 0; h < kHeldVariables; ++h) {
      values[h] = h < held_ ? row[h * kBlockSize + thread_index()] : 0;
    }
  }

  __device__ __forceinline__ SmoVariable<Real>& operator[](int h) { return own_[h]; }
  [[nodiscard]] __device__ bool can_rise(int h) const { return ((rising_ >> h) & 1U) != 0; }
  [[nodiscard]] __device__ bool can_fall(int h) const { return ((falling_ >> h) & 1U) != 0; }

  __device__ __forceinline__ void note_bounds(int h) {
    const unsigned bit = 1U << h;
    rising_ = own_[h].beta < own_[h].upper ? rising_ | bit : rising_ & ~bit;
    falling_ = own_[h].beta > own_[h].lower ? falling_ | bit : falling_ & ~bit;
  }

  /// If `key` is the warp's best, stores describe(h) of its variable as the warp's offer.
  template <class Describe>
  __device__ __forceinline__ void offer(Key key, Offer<Real>* offers, Describe describe) const {
    const Key best = warp_max(key);
    if (best == 0 && lane_index() == 0) offers[warp_index()] = {};
    if (best == 0 || best != key) return;
    for_each([&](int h, int position) {
      if (position == position_in(key)) offers[warp_index()] = describe(h);
    });
  }

 private:
  int held_;
  SmoVariable<Real> own_[kHeldVariables] = {};
  unsigned rising_ = 0;
  unsigned falling_ = 0;
};

template <class Real>
__device__ inline Offer<Real> best_offer(const Offer<Real>* offers) {
  int winner = 0;
  SmoKey<Real> best = 0;
#pragma unroll
  for (int warp = 0; warp < kBlockWarps; ++warp) {
    if (warp * kWarpSize < static_cast<int>(blockDim.x) && offers[warp].key > best) {
      best = offers[warp].key;
      winner = warp;
    }
  }
  return offers[winner];
}

/// The block has kBlockSize threads, or enough whole warps to give each variable a thread.
template <class Real>
static __global__ void __launch_bounds__(kBlockSize, 1)
    run_pair_steps(const Real* __restrict__ tile, int size, int stride,
                   SmoVariable<Real>* variables, double tolerance, Index max_steps, Index* steps) {
  // A search's offers are read before the other search's barrier, and written only after it.
  __shared__ Offer<Real> rising_offers[kBlockWarps];
  __shared__ Offer<Real> falling_offers[kBlockWarps];
  HeldVariables<Real> own(variables, size);
  own.for_each([&](int h, int position) { own[h].diagonal = tile[position * stride + position]; });

  Index step = 0;
  for (; step < max_steps; ++step) {
    SmoKey<Real> key = 0;
    own.for_each([&](int h, int position) {
      if (own.can_rise(h)) key = better_key(key, own[h].residual, position);
    });
    own.offer(key, rising_offers, [&](int h) {
      return Offer<Real>{key, own[h].residual, own[h].diagonal, own[h].upper - own[h].beta};
    });
    __syncthreads();
    const Offer<Real> rises = best_offer(rising_offers);
    if (rises.key == 0) break;
    const int i = position_in(rises.key);
    Real row_i[kHeldVariables];
    own.load(tile + i * stride, row_i);

    const auto curvature_with = [&](int h) {
      const Real curvature = own[h].diagonal + rises.curvature - 2 * row_i[h];
      const Real least = least_curvature(rises.curvature);
      return curvature > least ? curvature : least;
    };
    Real widest = 0;
    key = 0;
    own.for_each([&](int h, int position) {
      const Real gap = rises.residual - own[h].residual;
      if (!own.can_fall(h) || !(gap > 0)) return;
      widest = gap > widest ? gap : widest;
      key = better_key(key, gap * gap * rough_reciprocal<Real>(curvature_with(h)), position);
    });
    own.offer(key, falling_offers, [&](int h) {
      return Offer<Real>{key, own[h].residual, curvature_with(h), own[h].beta - own[h].lower};
    });
    if (__syncthreads_or(widest > tolerance ? 1 : 0) == 0) break;
    const Offer<Real> falls = best_offer(falling_offers);
    const int j = position_in(falls.key);
    Real row_j[kHeldVariables];
    own.load(tile + j * stride, row_j);

    const double amount =
        pair_amount(rises.residual - falls.residual, falls.curvature, rises.room, falls.room);
    const auto moved = static_cast<Real>(amount);
    own.for_each([&](int h, int position) {
      SmoVariable<Real>& variable = own[h];
      variable.residual -= moved * (row_i[h] - row_j[h]);
      if (position != i && position != j) return;
      if (position == i) {
        variable.beta = leaves_room(amount, rises.room) ? variable.beta + amount : variable.upper;
      } else {
        variable.beta = leaves_room(amount, falls.room) ? variable.beta - amount : variable.lower;
      }
      own.note_bounds(h);
    });
  }
  own.for_each([&](int h, int position) { variables[position] = own[h]; });
  if (thread_index() == 0) *steps = step;
}

}  // namespace fairmargin::cuda
