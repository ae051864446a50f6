// What the CPU's and the GPU's kernel values have in common.
#pragma once

#include <cmath>
#include <limits>
#include <memory>
#include <vector>

#include "base/host_device.hpp"
#include "data/rows.hpp"
#include "fairmargin/kernel_svm.hpp"

namespace fairmargin {

/// A kernel between two sets of rows, as a function of  offset(x) + offset(z) + scale x·z:  two to
/// that power for the RBF kernel, and a power of it for the others.
template <class Real>
struct KernelForm {
  using SharedRows = std::shared_ptr<const Rows<Real>>;

  KernelForm(const Kernel& function, SharedRows target_rows, SharedRows source_rows, Team& team);

  /// The same kernel and sources as `other`.
  KernelForm(const KernelForm& other, SharedRows target_rows, Team& team);

  Kernel kernel;
  SharedRows targets;
  SharedRows sources;
  double scale;
  std::vector<Real> target_offsets;
  std::vector<Real> source_offsets;
};

/// Beyond this RBF offset, ‖x‖² + ‖z‖² - 2 x·z cancels too many digits for a z near x.
template <class Real>
constexpr Real kFarOffset = sizeof(Real) == 4 ? -32 : -32768;

/// Cancellation multiplies the rounding error of a far row's RBF value by about its offset. Below
/// this exponent, the value is so small that the error is still no more than that of a value of 1.
template <class Real>
FAIRMARGIN_HOST_DEVICE Real negligible_exponent(const Row<Real>& target, Real offset) {
  const Real rounding = 8 * std::numeric_limits<Real>::epsilon() * (target.size + 4) * -offset;
  return -(std::log2(-offset) + rounding);
}

template <class Real>
FAIRMARGIN_HOST_DEVICE double squared_distance(const Row<Real>& a, const Row<Real>& b) {
  double total = 0.0;
  for (Index i = 0, j = 0; i < a.size || j < b.size;) {
    const bool in_a = i < a.size && (j == b.size || a.columns[i] <= b.columns[j]);
    const bool in_b = j < b.size && (i == a.size || b.columns[j] <= a.columns[i]);
    double difference = 0.0;
    if (in_a) difference += a.values[i++];
    if (in_b) difference -= b.values[j++];
    total += difference * difference;
  }
  return total;
}

}  // namespace fairmargin
