// Passes over rows in memory, for a model with a score for each class.
#pragma once

#include <memory>
#include <vector>

#include "linear/passes/passes.hpp"
#include "linear/rows/row_sweep.hpp"

namespace fairmargin {

/// A column for each class, ending in its intercept, from a model in ModelForm's order.
Matrix by_class(const Vector& model, Index classes);

/// The reverse.
Vector stacked(const Matrix& columns);

/// A row of scores for each of the sweep's rows, and some of padding.
void score_classes(RowSweep& sweep, const Matrix& columns, Matrix& scores);

/// For the logistic loss and the FBI-loss. The data's targets are classes, and mean k is of the
/// score of `mean_classes[k]`, less the classes' average. The sweep must outlive the result.
std::unique_ptr<NewtonPasses> softmax_passes(RowSweep& sweep, Index classes,
                                             std::vector<Index> mean_classes, bool has_intercept);

}  // namespace fairmargin
