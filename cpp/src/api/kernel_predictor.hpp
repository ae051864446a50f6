// A kernel model's support vectors, read and packed once for any number of predictions.
#pragma once

#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "api/accelerator.hpp"
#include "kernel/feature_kernel.hpp"
#include "kernel/rough_scores.hpp"

namespace fairmargin {

/// Threads may share it. One that is made for a GPU runs there.
class KernelPredictor {
 public:
  /// Given a model's coefficients in `for_signs`, it gives RoughScores, and `support` must outlive
  /// it. Otherwise its sums are those of kernel_scores, bit for bit.
  KernelPredictor(const Kernel& kernel, const MatrixView& support,
                  std::span<const double> for_signs, const Execution& execution);

  /// There is a model for each intercept, with its coefficients in a run. A row's scores are
  /// together.
  [[nodiscard]] std::vector<double> scores(std::span<const double> coefficients,
                                           std::span<const double> intercepts,
                                           const MatrixView& features,
                                           const Execution& execution) const;

 private:
  Shift shift_;
  /// A GPU needs only the form.
  std::variant<std::monostate, RoughScores, PackedSources<double>, KernelForm<double>> sources_;
  std::unique_ptr<DeviceScorer> scorer_;
  Index rows_;
  Index columns_;
};

}  // namespace fairmargin
