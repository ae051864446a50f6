#pragma once

#include <cstdint>

#include "base/host_device.hpp"
#include "loss/kernels.hpp"

namespace fairmargin::loss {

/// A value for each row and class, as outer x classes x inner. Strides count elements.
template <class Value>
struct ByClass {
  Value* values = nullptr;
  Index outer_stride = 0;
  Index class_stride = 0;
  Index inner_stride = 0;

  /// The row's first class.
  [[nodiscard]] FAIRMARGIN_HOST_DEVICE Value* of_row(Index row, Index inner) const {
    if (inner == 1) return values + row * outer_stride;
    return values + row / inner * outer_stride + row % inner * inner_stride;
  }
};

/// The inputs and outputs of a softmax loss. Null pointers are absent.
template <class Real>
struct SoftmaxBatch {
  Index rows = 0;  ///< outer times inner
  Index classes = 0;
  Index inner = 1;
  ByClass<const Real> logits;
  ByClass<const Real> shares;  ///< the targets, unless there are labels

  // For each row. One of weight 0, or with the ignored label, is not read and gives zeros.
  const std::int64_t* labels = nullptr;
  const Real* ratios = nullptr;
  const Real* weights = nullptr;

  // For each class.
  const Real* class_ratios = nullptr;
  const Real* class_weights = nullptr;

  std::int64_t ignored_label = 0;
  Real exponent = 1;
  Real smoothing = 0;  ///< the share of each target that is spread over all classes
  Real derivative_scale = 1;

  Real* losses = nullptr;
  ByClass<Real> gradient;

  /// 0 for a row that is not read.
  [[nodiscard]] FAIRMARGIN_HOST_DEVICE Real weight_of(Index row) const {
    if (labels && labels[row] == ignored_label) return 0;
    return weights ? weights[row] : 1;
  }

  /// -1 without labels, and for one that is no class.
  [[nodiscard]] FAIRMARGIN_HOST_DEVICE Index class_of(Index row) const {
    return labels && 0 <= labels[row] && labels[row] < classes ? labels[row] : -1;
  }
};

template <class Real>
struct SoftmaxKernels {
  /// Fills rows [begin, end) of the outputs, and returns the sum of their losses. `scratch` has
  /// room for scratch_size(batch) values.
  double (*evaluate)(const SoftmaxBatch<Real>& batch, Index begin, Index end, Real* scratch,
                     Faults& faults);
  Index (*scratch_size)(const SoftmaxBatch<Real>& batch);

  template <InstructionSet kSet>
  static SoftmaxKernels compiled_for();
};

}  // namespace fairmargin::loss
