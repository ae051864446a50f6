#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "fairmargin/kernel_svm.hpp"
#include "kernel/kernel_form.hpp"
#include "kernel/panels.hpp"

namespace fairmargin {

/// Throws unless the parameters are in range.
void check_kernel(const Kernel& kernel);

/// Throws unless a GPU can compute this kernel.
void check_device_kernel(const Kernel& kernel);

/// What a kernel value costs with one of these rows as the target, in sparse multiply-adds.
template <class Real>
Index cost_per_value(const Rows<Real>& rows) {
  return 8 + rows.mean_size() / (rows.dense() ? 2 : 1);
}

/// Sources that are packed once, for all targets to come. Those must be stored as they are, dense
/// or sparse.
template <class Real>
struct PackedSources {
  PackedSources(const Kernel& kernel, const std::shared_ptr<const Rows<Real>>& rows, Team& team);

  KernelForm<Real> form;  ///< without targets
  Index batch_size;
  /// Empty where they would take too much memory, as those of wide sparse rows do.
  std::vector<Panels<Real>> batches;
};

/// An RBF, linear or polynomial kernel between two sets of rows, which may be the same. For
/// the RBF kernel both may be from rounded_rows, if none is beyond kFarOffset.
///
/// Each has a KernelForm, so one product loop serves them all.
/// Sources are packed into panels and targets stream past them, so any list of targets is as cheap
/// as a contiguous one. Values go from products to weighted sums without leaving the cache.
template <class Real>
class FeatureKernel final : public KernelMatrix<Real> {
 public:
  using SharedRows = std::shared_ptr<const Rows<Real>>;

  FeatureKernel(const Kernel& kernel, SharedRows targets, SharedRows sources, Team& team);

  FeatureKernel(KernelForm<Real> form, Team& team)
      : FeatureKernel(std::move(form), nullptr, team) {}

  /// `packed` must outlive this, and `multiply` must get all of its sources, in order.
  FeatureKernel(const PackedSources<Real>& packed, SharedRows targets, Team& team);

  /// Makes CodedRows of the targets, where that pays. It suits targets that are used many times.
  void code_targets();

  using KernelMatrix<Real>::multiply;
  void multiply(Indices targets, Indices sources, std::span<const double> weights, double* sums,
                std::span<Real* const> columns) override;
  void multiply_both_ways(const Side& first, const Side& second) override;

  /// For several models at once, which share the kernel values. `weights` and `sums` hold one
  /// model's after another.
  void multiply_each(Indices targets, Indices sources, std::span<const double> weights,
                     Index models, double* sums);

  void fill(Indices targets, Indices sources, Real* const* out) override;
  [[nodiscard]] WorthCaching worth_caching() const override;

 private:
  struct TargetRun;

  FeatureKernel(KernelForm<Real> form, const PackedSources<Real>* packed, Team& team);

  [[nodiscard]] Index targets_per_task(Index targets, Index sources) const;
  [[nodiscard]] Real typical_value() const;
  /// The targets' weights and the sources' sums are optional, and come together.
  void sum_products(const Side& targets, const Side& sources, std::span<Real* const> columns,
                    Index models = 1);
  void pack(Panels<Real>& panels, Indices sources, Team* team) const;
  void evaluate(const TargetRun& run, Index first, const Panel<Real>& panel, Indices sources,
                const WeightedSums<Real>& sums, Real* block, bool keeps_block) const;
  void recompute_near_pairs(const Row<Real>& target, Real offset, Indices sources,
                            Real* exponents) const;

  KernelForm<Real> form_;
  const PackedSources<Real>* packed_;
  std::optional<CodedRows<Real>> coded_;
  Team* team_;
  TileKernels<Real> loops_;
  typename TileKernels<Real>::Products products_;
  Real centre_ = 0;
  Index cost_per_value_;
  Index longest_run_;                 ///< of targets
  Index batch_size_;                  ///< sources packed at a time
  std::vector<Panels<Real>> panels_;  ///< one for each worker
};

}  // namespace fairmargin
