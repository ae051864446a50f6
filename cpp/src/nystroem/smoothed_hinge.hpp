#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "linear/passes/sums.hpp"
#include "nystroem/feature_products.hpp"
#include "nystroem/sampling.hpp"

namespace fairmargin {

/// What row i's margin should reach.
inline double aim_of(const TrainingSet& data, Index i) {
  return data.targets.empty() ? 1.0 : data.targets[i];
}

/// A row's own loss, for each unit of its cost.
inline double hinge_of(const TrainingSet& data, double shortfall) {
  return std::max(0.0, data.targets.empty() ? shortfall : std::abs(shortfall) - data.tube);
}

/// The hinge losses of some rows on Nystroem features, with their corners rounded.
///
/// The hinge of a shortfall s = 1 - margin is the largest u s for u in [0, 1]. Charging
/// (h/2) (u - anchor)² as well gives a smooth loss, whose best u is clip(anchor + s / h), and
/// cost · u is the row's dual variable. Moving the anchors to u after each solve is the method of
/// multipliers, which reaches the hinge's own optimum.
///
/// In regression s is the target less the score, u is in [-1, 1], and tube · |u| is charged too.
///
/// Only rows with 0 < |u| < 1 have curvature, so only those few need features.
class SmoothedHinge {
 public:
  /// `costs` names the rows of `data` that count. It starts at the zero model.
  SmoothedHinge(const TrainingSet& data, FeatureMap& map, const SparseVector& costs,
                const std::vector<double>& draws, Team& team);

  /// Sets the line of along() and move(), through the current model.
  void set_line(const Vector& direction);

  /// The smooth loss as kLoss, and kSlope.
  [[nodiscard]] Sums along(double length) const;

  void move(double length);

  /// Moves the anchors to the current u, and sets h.
  void sharpen(double smoothing);

  /// The hinge itself as kLoss, kDualTerms, the share of the duality gap that smoothing leaves as
  /// kComplementarity, and Σ αᵢ zᵢ for each class.
  Sums derivatives();

  /// Of the smooth loss. Where very many rows have any, it comes from a sample of them.
  Matrix curvature();

  /// For when a step fell far short. Under a narrow kernel, a feature's curvature may rest on a
  /// few rows, which a sample misses.
  void sample_more() { sample_size_ *= is_sampled_ ? 2 : 1; }

  /// yᵢαᵢ as of the last derivatives(), for each row of the data.
  [[nodiscard]] std::vector<double> signed_alpha() const;

  double smoothing = 1.0;  ///< h

 private:
  /// The best u.
  [[nodiscard]] double share_at(Index k, double shortfall) const {
    const double free = anchors_[k] + shortfall / smoothing;
    const double dead_zone = data_->tube / smoothing;
    return std::clamp(free - std::clamp(free, -dead_zone, dead_zone), least_share_, 1.0);
  }

  const TrainingSet* data_;
  FeatureMap* map_;
  const std::vector<double>* draws_;
  Team* team_;
  FeatureProducts products_;
  double least_share_;
  Index sample_size_;        ///< of the curved rows
  bool is_sampled_ = false;  ///< the last curvature
  std::vector<Index> rows_;
  // In the order of rows_:
  std::vector<double> costs_;
  std::vector<double> anchors_;
  std::vector<double> shortfalls_;
  std::vector<double> margin_changes_;
  std::vector<double> alpha_;  ///< as summed in kernel_sums_
  Matrix kernel_sums_;         ///< Σ αᵢ k(xᵢ) for each class
};

}  // namespace fairmargin
