// The losses' functions that only the bindings use.
#pragma once

#include <span>

#include "loss/softmax_batch.hpp"

namespace fairmargin {

// `parts` is empty, or else zeros in a GPU's memory. Then the call only queues its work and returns
// 0. The sum of the losses is that of the even entries of `parts`, and invalid rows give NaN.

template <class Real>
double evaluate_binary_loss(const LossInputs& inputs, const LossOptions& options,
                            const LossOutputs<Real>& outputs, std::span<double> parts,
                            const Execution& execution);

/// Returns the sum of the losses. With `is_mean`, on the CPU alone, that and the gradient are
/// divided as PyTorch's are: by the labels' class weights or, for shares, by the number of rows.
template <class Real>
double evaluate_softmax_loss(loss::SoftmaxBatch<Real> batch, bool is_mean, std::span<double> parts,
                             const Execution& execution);

}  // namespace fairmargin
