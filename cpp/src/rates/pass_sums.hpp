// All that the search under bounds on rates knows of the rows: sums the size of a linear model.
#pragma once

#include <cstdint>

#include "base/algebra.hpp"

namespace fairmargin {

/// Each includes those before it, except that the two metrics are alternatives.
enum class Detail : std::uint8_t { kHistogram, kGradients, kDiagonalMetric, kFullMetric };

/// Below, x is a row with a last entry of 1, c what its mistake costs, and ρ = (1 + u²)^-3/2 with
/// u = score / bandwidth. ρ / (2 bandwidth) is the slope of the smoothed prediction, whose tails
/// are heavy so that a group with no row near the boundary has a gradient too.
struct PassSums {
  Matrix histogram;       ///< the weights of a ScoreHistogram
  Matrix mean_gradients;  ///< Σ coefficient ρ x, for each mean
  /// Σ c ρ sign x, for the negative rows and the positive; then Σ c ρ score x
  Matrix class_gradients;
  Matrix metric;  ///< the lower triangle of Σ c ρ x xᵀ, or its diagonal as one column

  /// Zeros of the right shapes. The last of the class gradients comes with a metric.
  static PassSums empty(Index width, Index means, Detail detail);
};

class RatePasses {
 public:
  RatePasses() = default;
  RatePasses(const RatePasses&) = delete;
  RatePasses& operator=(const RatePasses&) = delete;
  virtual ~RatePasses() = default;

  /// `model` is the weights, then the intercept.
  virtual PassSums rate_sums(const Vector& model, double bandwidth, Detail detail) = 0;
};

}  // namespace fairmargin
