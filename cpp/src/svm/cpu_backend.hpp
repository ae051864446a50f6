#pragma once

#include <memory>
#include <vector>

#include "base/simd/aligned.hpp"
#include "kernel/kernel_cache.hpp"
#include "svm/backend.hpp"

namespace fairmargin {

/// The solver's back end on the CPU. It works on the state and the active set in place.
template <class Real>
class CpuBackend final : public Backend<Real> {
 public:
  CpuBackend(std::unique_ptr<KernelMatrix<Real>> kernel, DualState& state, double cache_megabytes,
             Team& team);

  KernelMatrix<Real>& kernel() override { return *kernel_; }
  [[nodiscard]] const KernelCache<Real>* whole_cache() const override {
    return cache_.whole_columns() > 0 ? &cache_ : nullptr;
  }
  void set_mean_products(std::span<const double> mean_products) override {
    mean_products_ = mean_products;
  }
  void take_over(const ActiveSet& active) override;
  void hand_back(ActiveSet& /*active*/) override {}
  Measurement measure(ActiveSet& active, std::span<const double> multipliers) override;
  Violators worst_violators(ActiveSet& active, const Violation& violation, Indices kept,
                            Index count) override;
  void update_scores(Indices positions, const SparseVector& changes) override;

  void load_tile(Indices rows, std::span<const Real> factors, Index stride) override;
  Index pair_steps(SmoProblem<Real> problem, double tolerance, Index max_steps) override;
  [[nodiscard]] double tile_diagonal(Index k) const override { return diagonal_.data()[k]; }
  const Real* tile_values() override { return tile_.data(); }

 private:
  /// Makes each face the edge of the tube that its score is nearer to.
  void turn_idle_rows(ActiveSet& active, double intercept);

  /// update_scores, for changes within the tile, which has their values on its own rows.
  void update_beside_tile(const SparseVector& changes);

  std::unique_ptr<KernelMatrix<Real>> kernel_;
  DualState* state_;
  Team* team_;
  KernelCache<Real> cache_;
  SmoKernels<Real> smo_;
  TileKernels<Real> loops_;
  std::span<const double> mean_products_;
  std::vector<double> score_changes_;  ///< by position; they join the scores at the next measure()
  std::vector<int> moves_;             ///< each row's, since rows last came back
  std::vector<Index> tile_rows_;
  std::vector<Real> factors_;
  Index stride_ = 0;
  simd::AlignedBuffer<Real> tile_;
  simd::AlignedBuffer<Real> diagonal_;
};

}  // namespace fairmargin
