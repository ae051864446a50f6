// The work of a round that grows with the rows, or with the square of the working set. The solver
// decides everything else, in the same code for the CPU and the GPU.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/host_device.hpp"
#include "base/sparse_vector.hpp"
#include "kernel/kernel_matrix.hpp"
#include "svm/active_set.hpp"
#include "svm/smo.hpp"

namespace fairmargin {

struct Measurement {
  Violation violation;
  Index free_count = 0;
  double total = 0.0;  ///< of the residuals: finite only if they all are

  FAIRMARGIN_HOST_DEVICE void include(const Measurement& other) {
    auto& [highest, lowest] = violation;
    if (other.violation.highest_rising > highest) highest = other.violation.highest_rising;
    if (other.violation.lowest_falling < lowest) lowest = other.violation.lowest_falling;
    free_count += other.free_count;
    total += other.total;
  }
};

/// Positions in the active set: of variables that would rise, and of those that would fall.
using Violators = std::array<std::vector<Index>, 2>;

/// Up to a thousandth of the violation, to add to a row's urgency. Residuals start out tied, and
/// breaking ties by a hash spreads a working set over the data, which is often sorted.
FAIRMARGIN_HOST_DEVICE double tie_breaker(Index row, double violation_width) {
  return 0x1p-32 * 1e-3 * violation_width * row_hash(row);
}

/// How many violators one side gives to `count`: half, or more if the other has too few.
inline Index share_of_side(Index count, Index opposite) {
  return count - opposite > count / 2 ? count - opposite : count / 2;
}

/// Keeps the active rows' scores and residuals. Where it keeps them in memory of its own, those in
/// DualState and ActiveSet are current only as each function says.
class RowBackend {
 public:
  RowBackend() = default;
  RowBackend(const RowBackend&) = delete;
  RowBackend& operator=(const RowBackend&) = delete;
  virtual ~RowBackend() = default;

  /// T = KA, a column after another. It must outlive this.
  virtual void set_mean_products(std::span<const double> mean_products) = 0;

  /// Goes on from the state and the active set, after either has been changed.
  virtual void take_over(const ActiveSet& active) = 0;

  /// Makes all scores and residuals current, as of the last measure().
  virtual void hand_back(ActiveSet& active) = 0;

  /// Finds the residuals y - Kβ + Tρ. The active set's sample of them becomes current.
  virtual Measurement measure(ActiveSet& active, std::span<const double> multipliers) = 0;

  /// Up to about `count` of the worst violators that are not among `kept`. The scores and
  /// residuals at all those positions become current.
  virtual Violators worst_violators(ActiveSet& active, const Violation& violation, Indices kept,
                                    Index count) = 0;

  /// Follows changes that were made to β, at these positions.
  virtual void update_scores(Indices positions, const SparseVector& changes) = 0;
};

template <class Real>
class KernelCache;

/// Adds the kernel, and a working set's dense tile of it, in one precision.
template <class Real>
class Backend : public RowBackend {
 public:
  virtual KernelMatrix<Real>& kernel() = 0;

  /// Its cache, while that keeps whole columns.
  [[nodiscard]] virtual const KernelCache<Real>* whole_cache() const { return nullptr; }

  /// Makes the tile K - U Uᵀ on `rows`. `factors` is U, in columns of `stride` values.
  virtual void load_tile(Indices rows, std::span<const Real> factors, Index stride) = 0;

  /// SmoKernels::run on the tile, which supplies the problem's kernel and diagonal.
  virtual Index pair_steps(SmoProblem<Real> problem, double tolerance, Index max_steps) = 0;

  /// Valid after pair_steps().
  [[nodiscard]] virtual double tile_diagonal(Index k) const = 0;

  /// The tile in the host's memory, in rows of `stride` values.
  virtual const Real* tile_values() = 0;
};

}  // namespace fairmargin
