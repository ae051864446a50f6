// The optimum is w = Σβφ - Σρu, where u is a group's mean feature vector. So it holds every
// compared row, with a coefficient that names the row's group. A *centred* model has ũ in place of
// u: its projection onto the feature vectors of a few clusters' centres.
//
// A narrow kernel's values vanish at the centres, and a precomputed one has none. Centres also
// reach outside the span of the rows, where nothing checks a large ρ. In those cases ũ is the
// projection onto the clusters' mean feature vectors. Their rows are in the model, with one
// coefficient for each cluster.
#pragma once

#include "base/algebra.hpp"
#include "kernel/kernel_data.hpp"
#include "kernel/kernel_matrix.hpp"
#include "qp/band_solver.hpp"
#include "svm/solution.hpp"

namespace fairmargin {

class CentredMeans {
 public:
  /// `exact_products` is T = KA, on the compared rows at least. `precise` is the data's own kernel.
  CentredMeans(const KernelData& data, const KernelSvmSettings& settings,
               const Matrix& exact_products, KernelMatrix<double>& precise, Team& team);

  /// ⟨φ(xᵢ), ũ⟩, which stands in for T.
  [[nodiscard]] const Matrix& products() const { return products_; }

  [[nodiscard]] bool has_centres() const { return centres_ != nullptr; }

  /// A row's own part in ũ is a projection of its part in u. A regression's means are too sensitive
  /// to estimate that, so it gets the whole part, which is a bound.
  [[nodiscard]] bool overstates_own_parts() const { return !data_->targets.empty(); }

  /// About what ũ adds to the objective, at these multipliers.
  [[nodiscard]] double cost_at(const Vector& multipliers) const;

  /// Gives up the centres.
  void project_onto_clusters(KernelMatrix<double>& precise, Team& team);

  /// Corrects the objective of a solution with these multipliers, and gives it the lower bound that
  /// β sets on the exact optimum. Its coefficients become those that say what each row's score
  /// owes to the row itself.
  void certify(Solution& solution, const DualState& state, const Vector& multipliers);

  /// Adds -Σρũ to a model.
  void add_to(KernelSvmResult& model, const Vector& multipliers) const;

 private:
  /// Given the Gram matrix of a basis, and its products with each u.
  void project(const Matrix& basis_gram, const Matrix& with_means, Team& team);
  void project_onto_centres(const KernelSvmSettings& settings, KernelMatrix<double>& precise,
                            Team& team);
  /// About the least share of its squared length that ũ keeps of any contrast of the means.
  double least_share_kept(Team& team);

  const KernelData* data_;
  KernelKind kind_;
  BandSolver exact_;  ///< with the Gram matrix of u
  // One of these two is the basis.
  std::shared_ptr<const Rows<double>> centres_;
  std::vector<ScoreMean> clusters_;
  Matrix weights_;  ///< of the basis, with a column for each ũ
  Matrix gram_;     ///< of ũ
  Matrix products_;
  bool is_narrow_ = false;  ///< whether the clusters keep little more than their rows' own terms
};

}  // namespace fairmargin
