#pragma once

#include "data/training_set.hpp"
#include "fairmargin/kernel_svm.hpp"

namespace fairmargin {

/// A training set prepared for one kernel, and checked to be within what float64 can solve.
struct KernelData : TrainingSet {
  /// `scored` rows are kept though they cost nothing.
  KernelData(const Problem& problem, const KernelSvmSettings& settings, Team& team,
             std::span<const Index> scored);

  double largest_norm = 0.0;      ///< of ‖x‖²; zero for a precomputed kernel
  double largest_diagonal = 1.0;  ///< a bound on K(x, x); one for a precomputed kernel
};

}  // namespace fairmargin
