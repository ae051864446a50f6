#include "nystroem/smoothed_hinge.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace fairmargin {

SmoothedHinge::SmoothedHinge(const TrainingSet& data, FeatureMap& map, const SparseVector& costs,
                             const std::vector<double>& draws, Team& team)
    : data_(&data),
      map_(&map),
      draws_(&draws),
      team_(&team),
      products_(map, data.size(), team),
      least_share_(data.targets.empty() ? 0.0 : -1.0),
      sample_size_(std::max<Index>(2000, 5 * map.width())),
      rows_(costs.rows),
      costs_(costs.values),
      anchors_(rows_.size(), 0.5 * (1.0 + least_share_)),
      shortfalls_(rows_.size()),
      alpha_(rows_.size()),
      kernel_sums_(Matrix::Zero(map.width(), 2)) {
  std::ranges::transform(rows_, shortfalls_.begin(), [&](Index i) { return aim_of(data, i); });
}

void SmoothedHinge::set_line(const Vector& direction) {
  margin_changes_ = map_->scores(map_->expand(direction), rows_);
  for (std::size_t k = 0; k < rows_.size(); ++k) margin_changes_[k] *= data_->signs[rows_[k]];
}

Sums SmoothedHinge::along(double length) const {
  constexpr Index kChunk = 16384;
  std::vector<Sums> parts(Team::chunk_count(std::ssize(rows_), kChunk));
  team_->for_chunks(std::ssize(rows_), kChunk, [&](Index begin, Index end, int /*worker*/) {
    double loss = 0.0;
    double slope = 0.0;
    for (Index k = begin; k < end; ++k) {
      const double shortfall = shortfalls_[k] - length * margin_changes_[k];
      const double share = share_at(k, shortfall);
      const double shift = share - anchors_[k];
      loss += costs_[k] *
              (share * shortfall - data_->tube * std::abs(share) - 0.5 * smoothing * shift * shift);
      slope -= costs_[k] * share * margin_changes_[k];
    }
    parts[begin / kChunk].scalars[Sums::kLoss] = loss;
    parts[begin / kChunk].scalars[Sums::kSlope] = slope;
  });
  Sums total;
  for (const Sums& part : parts) total.add(part);
  return total;
}

void SmoothedHinge::move(double length) {
  for (std::size_t k = 0; k < rows_.size(); ++k) shortfalls_[k] -= length * margin_changes_[k];
}

void SmoothedHinge::sharpen(double new_smoothing) {
  for (Index k = 0; k < std::ssize(rows_); ++k) {
    anchors_[k] = share_at(k, shortfalls_[k]);
  }
  smoothing = new_smoothing;
}

Sums SmoothedHinge::derivatives() {
  Sums sums;
  std::array<SparseVector, 2> changes;
  std::array<double, 2> totals{};
  for (Index k = 0; k < std::ssize(rows_); ++k) {
    const double sign = data_->signs[rows_[k]];
    const double alpha = costs_[k] * share_at(k, shortfalls_[k]);
    const double old_alpha = std::exchange(alpha_[k], alpha);
    const double hinge = costs_[k] * hinge_of(*data_, shortfalls_[k]);
    const double charge = data_->tube * std::abs(alpha);
    sums.scalars[Sums::kLoss] += hinge;
    sums.scalars[Sums::kComplementarity] += hinge - alpha * shortfalls_[k] + charge;
    // A row's class is the sign of its dual variable, which in regression may change.
    const int side = sign * alpha > 0.0 ? 1 : 0;
    const int old_side = sign * old_alpha > 0.0 ? 1 : 0;
    sums.scalars[Sums::kDualTerms + side] += alpha * aim_of(*data_, rows_[k]) - charge;
    totals[side] += std::abs(alpha);
    if (side != old_side) changes[old_side].add(rows_[k], -std::abs(old_alpha));
    changes[side].add(rows_[k], std::abs(alpha) - (side == old_side ? std::abs(old_alpha) : 0.0));
  }
  sums.vectors.resize(map_->width() + 1, 2);
  for (int side = 0; side < 2; ++side) {
    kernel_sums_.col(side) += map_->kernel_sums(changes[side].rows, changes[side].values);
    sums.vectors.col(side) =
        (2 * side - 1) * map_->feature_sums(kernel_sums_.col(side), totals[side]);
  }
  return sums;
}

std::vector<double> SmoothedHinge::signed_alpha() const {
  std::vector<double> values(data_->size());
  for (std::size_t k = 0; k < rows_.size(); ++k)
    values[rows_[k]] = data_->signs[rows_[k]] * alpha_[k];
  return values;
}

Matrix SmoothedHinge::curvature() {
  SparseVector curved;
  for (Index k = 0; k < std::ssize(rows_); ++k) {
    const double share = std::abs(share_at(k, shortfalls_[k]));
    if (0.0 < share && share < 1.0) curved.add(rows_[k], costs_[k]);
  }
  const SparseVector sample = thinned(curved, sample_size_, *data_, *draws_);
  is_sampled_ = sample.rows.size() < curved.rows.size();
  std::vector<double> weights(data_->size());
  for (std::size_t k = 0; k < sample.rows.size(); ++k) weights[sample.rows[k]] = sample.values[k];
  Matrix sum = products_.with_weights(std::move(weights)) / smoothing;
  // With no curved row, nothing else would bound the intercept's step. This makes it h, or next to
  // nothing if the classes balance but for rounding.
  if (curved.rows.empty()) {
    const double imbalance = std::abs(as_vector(signed_alpha()).sum());
    const double least = 1e-6 * as_vector(alpha_).lpNorm<1>() + 1e-100;
    sum(map_->width(), map_->width()) = std::max(imbalance, least) / smoothing;
  }
  return sum;
}

}  // namespace fairmargin
