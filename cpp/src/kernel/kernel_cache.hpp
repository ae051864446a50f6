#pragma once

#include <algorithm>
#include <vector>

#include "base/simd/aligned.hpp"
#include "base/team.hpp"
#include "data/training_set.hpp"
#include "kernel/kernel_matrix.hpp"
#include "kernel/tile_kernels.hpp"

namespace fairmargin {

/// Keeps columns of a square kernel matrix, restricted to the active rows, within a byte budget.
///
/// A solver revisits its free variables in cycles, and least-recently-used eviction never hits on
/// a cycle longer than the cache. So a column stays for as long as the solver expects to reuse it,
/// and while the cache is full, newcomers are not stored.
///
/// Where values are costly and a fair share of the matrix fits, it is better to make each column
/// once, for all rows. Such *whole* columns all stay until their room is needed.
template <class Real>
class KernelCache {
 public:
  KernelCache(KernelMatrix<Real>& kernel, Index rows, double megabytes, Team& team);

  [[nodiscard]] bool holds(Index row) const { return slot_of_[row] != kAbsent; }
  [[nodiscard]] Index spare_columns() const {
    return capacity_ / std::max<Index>(1, std::ssize(active_)) - std::ssize(owners_) +
           std::ssize(free_slots_);
  }
  /// How many it can hold. Zero unless they pay, and all rows are active.
  [[nodiscard]] Index whole_columns() const;
  [[nodiscard]] Indices active() const { return active_; }
  [[nodiscard]] Index position_of(Index row) const { return position_of_[row]; }

  /// `active` is sorted. Columns survive, and get shorter, if it is a subset of the last one.
  void set_active(Indices active);

  /// sums[t] += Σₛ K(active[t], sources[s]) weights[s]. Sources marked `reused` are kept if there
  /// is room, and the others are dropped, or if they are whole, are the first to give way.
  void multiply(Indices sources, std::span<const double> weights, const std::vector<bool>& reused,
                double* sums);

  /// From whole columns: completes the products K·mean, which hold those among the other rows.
  void complete_products(const ScoreMean& mean, double* products) const;

  /// tile[i * stride + j] = K(rows[i], rows[j]), for active rows.
  void fill_tile(Indices rows, Real* tile, Index stride);

 private:
  static constexpr Index kAbsent = -1;

  [[nodiscard]] Real* column(Index slot) const { return pool_.data() + slot * std::ssize(active_); }
  Index claim_slot(Index row);
  void release(Index row);
  void make_room_for(Indices sources);

  KernelMatrix<Real>* kernel_;
  Team* team_;
  TileKernels<Real> loops_;
  Index capacity_ = 0;  ///< in values
  simd::AlignedBuffer<Real> pool_;
  std::vector<Index> active_;
  std::vector<Index> position_of_;  ///< each row's place in active_, or kAbsent
  std::vector<Index> slot_of_;      ///< each row's slot, or kAbsent
  std::vector<Index> owners_;       ///< each slot's row, or kAbsent
  std::vector<Index> free_slots_;
  Index calls_ = 0;
  std::vector<Index> dropped_at_;  ///< the call after which a row's whole column may go, or zero
};

}  // namespace fairmargin
