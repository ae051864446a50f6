// Passes over the active rows: their residuals, and the choice of the worst violators.
#pragma once

#include <cstdint>

#include "svm/backend.hpp"
#include "threads.cuh"

namespace fairmargin::cuda {

/// All that the passes need of a row's label, β and bounds.
struct alignas(4) RowStatus {
  std::int8_t sign;
  bool can_rise;
  bool can_fall;
  bool is_kept;  ///< already in the next working set; cleared once that is chosen
};

/// Each array is in the order of the active set, so that passes are coalesced.
struct ActiveRows {
  Index size;
  const Index* rows;
  RowStatus* statuses;
  double* scores;
  double* residuals;
};

struct ConstraintColumns {
  const double* mean_products;  ///< T, as count x length
  const double* multipliers;
  Index count;
  Index length;
};

struct StatusChange {
  Index position;
  RowStatus status;
};

static __global__ void change_statuses(ActiveRows active, const StatusChange* changes,
                                       Index count) {
  const Index k = index_in_grid();
  if (k < count) active.statuses[changes[k].position] = changes[k].status;
}

static __global__ void __launch_bounds__(kBlockSize)
    measure_residuals(ActiveRows active, ConstraintColumns constraints, double* sample,
                      Measurement* parts) {
  __shared__ MergeScratch<Measurement> scratch;
  Measurement part;
  for (Index k = index_in_grid(); k < active.size; k += grid_size()) {
    const RowStatus status = active.statuses[k];
    const Index row = active.rows[k];
    double residual = status.sign - active.scores[k];
    for (Index c = 0; c < constraints.count; ++c) {
      const double multiplier = constraints.multipliers[c];
      if (multiplier == 0.0) continue;
      residual += multiplier * constraints.mean_products[c * constraints.length + row];
    }
    active.residuals[k] = residual;
    if (k % ActiveSet::kSampleStride == 0) sample[k / ActiveSet::kSampleStride] = residual;
    Measurement own;
    if (status.can_rise) own.violation.highest_rising = residual;
    if (status.can_fall) own.violation.lowest_falling = residual;
    own.free_count = status.can_rise && status.can_fall ? 1 : 0;
    own.total = residual;
    part.include(own);
  }
  merge_block(part, scratch.parts(), parts);
}

// Violators are chosen without a sort. The rows are dealt into buckets, each bucket keeps its worst
// violator of each side, and these are ranked. The very worst is always among them, which is all
// that convergence needs, and of the worst 256 about 15 lose to another in their bucket.
constexpr int kBuckets = 2048;

/// An urgency above a position, so that a plain maximum carries the answer. Zero is no candidate.
using Candidate = unsigned long long;  // the type that atomicMax takes
constexpr unsigned kPositionBits = 40;

/// What the host needs to know of a row in the working set.
struct Member {
  Index position;  ///< negative for none
  double score;
  double residual;
};

__device__ inline Member member_at(const ActiveRows& active, Index position) {
  return {.position = position,
          .score = active.scores[position],
          .residual = active.residuals[position]};
}

/// `lead` is by how much a residual passes the other side's extreme: at most about `width`.
__device__ inline Candidate better_candidate(Candidate best, double lead, double width,
                                             Index position) {
  if (!(lead >= 0.0)) return best;
  const Candidate urgency = 1 + static_cast<Candidate>(lead / width * 0x1p23);
  const Candidate own = (urgency << kPositionBits) | static_cast<Candidate>(position);
  return own > best ? own : best;
}

static __global__ void mark_kept(ActiveRows active, const Index* kept, Index count,
                                 Member* members) {
  const Index k = index_in_grid();
  if (k >= count) return;
  active.statuses[kept[k]].is_kept = true;
  members[k] = member_at(active, kept[k]);
}

/// The grid's size is a multiple of kBuckets, so all of a thread's rows are in one bucket.
static __global__ void fill_buckets(ActiveRows active, Violation violation, Candidate* buckets) {
  const double width = violation.highest_rising - violation.lowest_falling;
  Candidate rising = 0;
  Candidate falling = 0;
  for (Index k = index_in_grid(); k < active.size; k += grid_size()) {
    const RowStatus status = active.statuses[k];
    if (status.is_kept) {
      active.statuses[k].is_kept = false;
      continue;
    }
    const double noise = tie_breaker(active.rows[k], width);
    const double residual = active.residuals[k];
    if (status.can_rise) {
      rising = better_candidate(rising, residual - violation.lowest_falling + noise, width, k);
    }
    if (status.can_fall) {
      falling = better_candidate(falling, violation.highest_rising - residual + noise, width, k);
    }
  }
  const Index bucket = index_in_grid() % kBuckets;
  if (rising != 0) atomicMax(buckets + bucket, rising);
  if (falling != 0) atomicMax(buckets + kBuckets + bucket, falling);
}

/// A thread for each bucket, and a layer for each side. A candidate's rank is the number of better
/// ones, and empty buckets rank last, in order. So each of a side's `count` members is written.
static __global__ void __launch_bounds__(kBlockSize)
    rank_buckets(ActiveRows active, const Candidate* buckets, Index count, Member* members) {
  __shared__ Candidate candidates[kBuckets];
  for (int b = thread_index(); b < kBuckets; b += kBlockSize) {
    const Candidate candidate = buckets[blockIdx.y * kBuckets + b];
    candidates[b] = candidate != 0 ? candidate : static_cast<Candidate>(b);
  }
  __syncthreads();
  const Candidate own = candidates[index_in_grid()];
  int rank = 0;
#pragma unroll 8
  for (const Candidate other : candidates) rank += other > own ? 1 : 0;
  if (rank >= count) return;
  const auto position = static_cast<Index>(own & ((Candidate{1} << kPositionBits) - 1));
  members[blockIdx.y * count + rank] = own >> kPositionBits != 0
                                           ? member_at(active, position)
                                           : Member{.position = -1, .score = 0.0, .residual = 0.0};
}

}  // namespace fairmargin::cuda
