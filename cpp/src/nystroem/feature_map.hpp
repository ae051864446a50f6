#pragma once

#include <vector>

#include "base/algebra.hpp"
#include "data/training_set.hpp"
#include "kernel/feature_kernel.hpp"

namespace fairmargin {

/// f(x) = Σ coefficientsⱼ K(landmarkⱼ, x) + intercept
struct Expansion {
  std::vector<double> coefficients;
  double intercept = 0.0;
};

/// Nystroem features φ(x) = L⁻¹ (k(x) - centre), where k(x) holds x's kernel values with the
/// landmarks, and L Lᵀ is their own kernel matrix. Linear models on φ are exactly the kernel
/// models that the landmarks span, with the same norm. The centre only moves the intercept, and
/// keeps sums from cancelling.
///
/// With m landmarks, a row's features cost m² operations. Its score, or its part in a mean, costs
/// only m kernel values, so those never go through the features.
class FeatureMap {
 public:
  FeatureMap(const Kernel& kernel, const TrainingSet& data, std::vector<Index> landmarks,
             Team& team);

  [[nodiscard]] Index width() const { return std::ssize(landmarks_); }
  [[nodiscard]] const std::vector<Index>& landmarks() const { return landmarks_; }
  [[nodiscard]] bool indefinite() const { return indefinite_; }
  [[nodiscard]] Index evaluations() const { return kernel_.evaluations(); }

  /// out[t] = φ(rows[t])
  void make(Indices rows, std::span<double* const> out);

  /// Σ weightᵢ k(xᵢ)
  Vector kernel_sums(Indices rows, std::span<const double> weights);

  /// Σ weightᵢ (φ(xᵢ), 1), from the kernel's sums and the weights' total.
  [[nodiscard]] Vector feature_sums(const Vector& kernel_sums, double total) const;

  /// `model` is the weights on φ, then the intercept.
  [[nodiscard]] Expansion expand(const Vector& model) const;

  /// By how much ‖weights‖² exceeds the model's own squared norm, because L Lᵀ has a ridge.
  [[nodiscard]] double ridge_part(const Expansion& expansion) const;

  std::vector<double> scores(const Expansion& expansion, Indices rows);

 private:
  void pack_inverse();

  Team* team_;
  std::vector<Index> landmarks_;
  FeatureKernel<double> kernel_;
  TileKernels<double> loops_;
  bool indefinite_ = false;
  Vector ridge_;
  Vector centre_;
  Matrix inverse_;                                   ///< L⁻¹
  std::vector<simd::AlignedBuffer<double>> panels_;  ///< its rows, each up to the diagonal
};

}  // namespace fairmargin
