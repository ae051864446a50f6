#pragma once

#include <vector>

#include "base/team.hpp"
#include "data/training_set.hpp"

namespace fairmargin {

constexpr Index kFolds = 5;

/// Each row's fold, or -1 for a row that is ignored. Rows are dealt out in turn, cell by cell, so
/// that folds share every class and group evenly. The problem must have been checked.
///
/// The rows of a unit share a fold. Without units, so do the copies of a row, which `has_features`
/// allows to be found. A precomputed kernel has none.
std::vector<Index> deal_folds(const Problem& problem, bool has_features, Team& team);

/// For each of a problem's rows, a number that it shares with its copies; or nothing, if there are
/// next to none, or if rows are equal by chance.
///
/// Copies made by resampling must be held out together, or a model could memorise its held-out
/// rows. Rows that are equal by chance, as in categorical data, must not: new rows will be equal to
/// them too. Only chance gives equal rows different labels, which tells the two cases apart.
std::vector<Index> resampled_copies(const TrainingSet& data, Team& team);

/// For each row of `data`, how many rows that are equal by chance it stands for. Only one of those
/// is left out at a time, whereas resampled copies leave together and count as one.
std::vector<double> chance_copies(const TrainingSet& data, Team& team);

}  // namespace fairmargin
