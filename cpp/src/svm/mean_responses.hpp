#pragma once

#include "data/training_set.hpp"
#include "kernel/kernel_matrix.hpp"

namespace fairmargin {

/// T = KA, where the columns of A are the data's means. A value between two rows of large means
/// is made once for both.
template <class Real>
Matrix mean_responses(const TrainingSet& data, KernelMatrix<Real>& kernel);

}  // namespace fairmargin
