#pragma once

#include <vector>

#include "fairmargin/kernel_svm.hpp"
#include "nystroem/sampling.hpp"

namespace fairmargin {

/// The first of settings.landmarks: a quarter of them, or more if there are more strata, or all
/// rows if there are no more than that. They are rows of `data`, all different and all with a cost.
///
/// Each stratum gets one, and then a share in proportion to the square root of its size, so that
/// small groups and the rarer class are well covered.
std::vector<Index> covering_landmarks(const Problem& problem, const TrainingSet& data,
                                      const KernelSvmSettings& settings,
                                      const std::vector<double>& draws);

/// Adds landmarks up to settings.landmarks, or until they span the candidates to within rounding.
///
/// The dual variables of a fit on the first landmarks stand for a model Σ coefficientsᵢ K(xᵢ, ·),
/// whose part outside their span is the way in which the objective falls fastest. Each new landmark
/// is the candidate that captures most of what is left of that part (orthogonal matching pursuit).
void add_best_landmarks(std::vector<Index>& landmarks, const std::vector<double>& coefficients,
                        const TrainingSet& data, const KernelSvmSettings& settings,
                        const std::vector<double>& draws, Team& team);

}  // namespace fairmargin
