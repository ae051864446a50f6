// A kernel model's support vectors, read and packed once for any number of predictions.
#pragma once

#include <span>
#include <variant>
#include <vector>

#include "kernel/feature_kernel.hpp"

namespace fairmargin {

/// It owns all that it needs, and never changes, so threads may share it.
class KernelPredictor {
 public:
  /// With `only_signs`, it works in float32 where it can, and gives NaN in place of any score whose
  /// sign rounding could have changed. Otherwise its sums are those of kernel_scores, bit for bit.
  KernelPredictor(const Kernel& kernel, const MatrixView& support, bool only_signs,
                  const Execution& execution);

  /// There is a model for each intercept, with its coefficients in a run. A row's scores are
  /// together.
  [[nodiscard]] std::vector<double> scores(std::span<const double> coefficients,
                                           std::span<const double> intercepts,
                                           const MatrixView& features,
                                           const Execution& execution) const;

 private:
  Shift shift_;
  /// Nothing, if only signs are wanted and float32 would not do.
  std::variant<std::monostate, PackedSources<float>, PackedSources<double>> sources_;
  Index rows_;
  Index columns_;
};

}  // namespace fairmargin
