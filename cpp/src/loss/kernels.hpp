#pragma once

#include "base/host_device.hpp"
#include "fairmargin/loss.hpp"

namespace fairmargin::loss {

/// What was wrong with the rows read.
struct Faults {
  bool weight = false;
  bool logit = false;
  bool label = false;
  bool ratio = false;
  bool overflow = false;

  FAIRMARGIN_HOST_DEVICE void include(const Faults& other) {
    weight |= other.weight;
    logit |= other.logit;
    label |= other.label;
    ratio |= other.ratio;
    overflow |= other.overflow;
  }

  [[nodiscard]] FAIRMARGIN_HOST_DEVICE bool any() const {
    return weight || logit || label || ratio || overflow;
  }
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
