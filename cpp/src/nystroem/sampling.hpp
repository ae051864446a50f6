#pragma once

#include <vector>

#include "base/sparse_vector.hpp"
#include "data/training_set.hpp"

namespace fairmargin {

/// For each row of `data`, a number in [0, 1) that stands in for a random one. It is a hash of the
/// row's entries, so what is drawn with it depends neither on the rows' order nor on repeats.
std::vector<double> uniform_draws(const Problem& problem, const TrainingSet& data, Team& team);

/// About `enough` of the weighted rows of each class, whose weights then stand for them all.
///
/// A row lighter than a threshold is raised to it or left out. The threshold is a power of two, so
/// similar sets of rows give similar samples.
SparseVector thinned(const SparseVector& rows, Index enough, const TrainingSet& data,
                     const std::vector<double>& draws);

}  // namespace fairmargin
