#pragma once

#include "fairmargin/loss.hpp"

namespace fairmargin::loss {

/// What was wrong with the rows read.
struct Faults {
  bool weight = false;
  bool logit = false;
  bool label = false;
  bool ratio = false;
  bool overflow = false;
};

/// LossOptions in the working precision, as plain values that a *.simd.cpp file may read.
template <class Real>
struct Settings {
  LossKind kind;
  HessianKind hessian;
  Real exponent;
  Real negative_ratio;
  Real positive_ratio;
  Real derivative_scale;
};

template <class Real>
struct Kernels {
  /// Fills rows [begin, end) of the outputs, and returns the sum of their losses.
  double (*evaluate)(const LossInputs& inputs, const Settings<Real>& settings,
                     const LossOutputs<Real>& outputs, Index begin, Index end, Faults& faults);

  template <InstructionSet kSet>
  static Kernels compiled_for();
};

}  // namespace fairmargin::loss
