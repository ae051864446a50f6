#pragma once

#include <cstdint>
#include <span>

#include "fairmargin/execution.hpp"

namespace fairmargin {

using Indices = std::span<const Index>;

/// Some rows, with a weight and a sum for each.
struct Side {
  Indices rows;
  std::span<const double> weights;
  double* sums;
};

/// Which columns of a kernel repay their place in a cache.
enum class WorthCaching : std::uint8_t {
  kNone,       ///< Making a value takes little longer than reading it back.
  kOftenUsed,  ///< It takes no longer than storing it in fresh memory.
  kAll,
};

/// Kernel values K(target, source), made in batches and never held whole.
template <class Real>
class KernelMatrix {
 public:
  KernelMatrix() = default;
  KernelMatrix(const KernelMatrix&) = delete;
  KernelMatrix& operator=(const KernelMatrix&) = delete;
  virtual ~KernelMatrix() = default;

  /// sums[t] += Σₛ K(targets[t], sources[s]) weights[s]. The values of the first few sources can
  /// be kept on the way: columns[s][t] = K(targets[t], sources[s]).
  virtual void multiply(Indices targets, Indices sources, std::span<const double> weights,
                        double* sums, std::span<Real* const> columns) = 0;

  void multiply(Indices targets, Indices sources, std::span<const double> weights, double* sums) {
    multiply(targets, sources, weights, sums, {});
  }

  /// For a square kernel: each side's sums get the products with the other side's weights.
  virtual void multiply_both_ways(const Side& first, const Side& second) {
    multiply(first.rows, second.rows, second.weights, first.sums);
    multiply(second.rows, first.rows, first.weights, second.sums);
  }

  /// out[t][s] = K(targets[t], sources[s])
  virtual void fill(Indices targets, Indices sources, Real* const* out) = 0;

  [[nodiscard]] virtual WorthCaching worth_caching() const { return WorthCaching::kNone; }

  [[nodiscard]] Index evaluations() const { return evaluations_; }

 protected:
  void count_evaluations(Index targets, Index sources) { evaluations_ += targets * sources; }

 private:
  Index evaluations_ = 0;
};

}  // namespace fairmargin
