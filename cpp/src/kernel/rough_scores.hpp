#pragma once

#include <vector>

#include "kernel/feature_kernel.hpp"

namespace fairmargin {

/// An RBF model's scores, each in the narrowest arithmetic that settles its sign: bytes, then
/// 16-bit integers or float32, and then float64. A score whose sign rounding could still have
/// changed is NaN.
class RoughScores {
 public:
  /// `coefficients` serve to choose the arithmetic, and to measure its errors.
  RoughScores(const Kernel& kernel, const std::shared_ptr<const Rows<double>>& support,
              std::span<const double> coefficients, Team& team);

  /// How the targets must be stored.
  [[nodiscard]] bool is_dense() const { return precise_.sources->dense(); }

  void write(const Rows<double>& targets, Indices which, std::span<const double> coefficients,
             double intercept, double* scores, Team& team) const;

 private:
  /// The support vectors in one narrow arithmetic.
  struct Tier {
    int bits;  ///< of the integers, or zero for float32
    PackedSources<float> packed;
    std::vector<float> units{};
    double deviations = 0.0;  ///< how many rounding_deviations() bound an error
  };

  /// For weights of unit norm. The rows must be near.
  static std::vector<double> sums(const Tier& tier, const Rows<double>& targets, Indices which,
                                  std::span<const double> weights, Team& team);
  std::vector<double> precise_sums(const Rows<double>& targets, Indices which,
                                   std::span<const double> weights, Team& team) const;
  [[nodiscard]] std::vector<double> rounding_deviations(const Tier& tier,
                                                        const Rows<double>& targets, Indices which,
                                                        std::span<const double> weights) const;

  Kernel kernel_;
  KernelForm<double> precise_;  ///< without targets
  std::vector<Tier> tiers_;     ///< none, where not even float32 would do
};

}  // namespace fairmargin
