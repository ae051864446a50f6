#pragma once

#include <memory>
#include <optional>

#include "kernel/kernel_data.hpp"
#include "svm/centred_means.hpp"
#include "svm/certificate.hpp"
#include "svm/decomposition.hpp"
#include "svm/device_backends.hpp"
#include "svm/kernel_mean_products.hpp"
#include "svm/refinement.hpp"
#include "svm/solution.hpp"

namespace fairmargin {

/// One problem's kernel SVM, for one cost scale after another. It runs the decomposition in
/// float32 or float64, as precision.hpp decides.
class KernelSvmSolver {
 public:
  /// The results have scores for the `scored` rows too, though they cost nothing. Without a
  /// device, the solver runs on the CPU.
  KernelSvmSolver(const Problem& problem, const KernelSvmSettings& settings, Team& team,
                  const DeviceBackends* device, Indices scored = {});

  /// For one class of several, on the CPU. `data` is the problem's, and `places` are those of its
  /// means in `shared`.
  KernelSvmSolver(const Problem& problem, KernelData data, const KernelSvmSettings& settings,
                  Team& team, SharedMeanProducts& shared, std::vector<Index> places);

  /// Solves with the problem's costs multiplied by `cost_scale`, starting from the last solution.
  KernelSvmResult solve(double cost_scale);

  /// Solves at the last cost scale, from another solver's alpha for each row of data().
  KernelSvmResult solve_from(std::span<const double> alpha, Index iterations_spent);

  [[nodiscard]] const KernelData& data() const { return data_; }
  [[nodiscard]] Index max_iterations() const { return max_iterations_; }

 private:
  KernelSvmSolver(const Problem& problem, KernelData data, const KernelSvmSettings& settings,
                  Team& team);

  [[nodiscard]] std::unique_ptr<KernelMatrix<double>> precise_kernel() const;
  /// Calls use(kernel) with the float64 decomposition's, or else with one made for the call.
  template <class Use>
  auto with_precise_kernel(const Use& use) const;
  [[nodiscard]] Rounding rounding_of(const Solution& solution) const;
  /// Closes the duality gap on the active rows, and if `may_refine` mends their rounding.
  SecondLook second_look(const ConstraintTerm& constraints, bool may_refine);
  [[nodiscard]] std::vector<double> own_parts_of(const Solution& solution,
                                                 ConstraintTerm constraints) const;
  [[nodiscard]] bool kernel_is_indefinite() const;
  KernelSvmResult solve_dual();
  std::optional<KernelSvmResult> solve_in_float32(double tolerance);
  void drop_float32();
  template <class Real>
  std::unique_ptr<Decomposition<Real>> decompose(const std::shared_ptr<const Rows<Real>>& rows);
  template <class Real>
  Solution run(Decomposition<Real>& decomposition, double tolerance);
  template <class Real>
  Solution run_centred(Decomposition<Real>& decomposition, CentredMeans& centred, double tolerance);
  template <class Real>
  KernelSvmResult finish(const Solution& solution, const Decomposition<Real>& decomposition,
                         const Rounding& rounding) const;

  const Problem* problem_;
  const KernelSvmSettings* settings_;
  Team* team_;
  const DeviceBackends* device_ = nullptr;
  SharedMeanProducts* shared_ = nullptr;
  std::vector<Index> places_;
  KernelData data_;
  DualState state_;
  Refinement refinement_;
  double cost_scale_ = 1.0;
  double squared_norm_ = 0.0;  ///< of the last solution's w
  Index iterations_ = 0;
  Index max_iterations_;
  Index earlier_evaluations_ = 0;
  bool gave_up_centres_ = false;
  bool uses_integers_ = false;           ///< in single_
  std::optional<CentredMeans> centred_;  ///< of the latest decomposition
  std::unique_ptr<Decomposition<float>> single_;
  std::unique_ptr<Decomposition<double>> double_;
};

}  // namespace fairmargin
