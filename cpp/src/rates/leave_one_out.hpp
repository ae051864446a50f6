// What an SVM's score on a training row owes to that row itself.
//
// Leaving row i out takes its coefficient cᵢ from the model, and the free support vectors make up
// for as much of that as they span. While no other row changes its role, the score falls by cᵢ Sᵢ²,
// where the *span* Sᵢ is the row's distance in feature space from the affine hull of the other free
// support vectors (Vapnik and Chapelle, 2000).
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/algebra.hpp"
#include "data/training_set.hpp"

namespace fairmargin {

/// The kernel values of a training set's rows, with a column for each of the second list. They must
/// lack the directions that the constraints hold fixed.
using KernelBlock = std::function<Matrix(std::span<const Index>, std::span<const Index>)>;

/// A solved SVM, with one entry for each row of its training set.
struct DualModel {
  std::span<const double> beta;          ///< the losses' part of the coefficients
  std::span<const double> coefficients;  ///< with the constraints' part
  double cost_scale = 1.0;
  Index steps = 0;  ///< that solving it took, which says how much work is worth doing here
};

/// Estimates by how much each row of `data` would score lower, had it been left out.
std::vector<double> own_parts(const TrainingSet& data, const DualModel& model,
                              const KernelBlock& kernel, Team& team);

}  // namespace fairmargin
