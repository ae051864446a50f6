#pragma once

#include <algorithm>
#include <cstdint>

#include "base/algebra.hpp"

namespace fairmargin {

/// What a pass over rows returns. Those of disjoint sets of rows combine by add().
///
/// Below, zᵢ = signᵢ (xᵢ, 1), and αᵢ is the row's dual variable: minus its loss's slope.
struct Sums {
  /// Places in `scalars`. The two that are by class have the negative class first.
  enum Scalar : std::uint8_t {
    kLoss,
    kSlope,
    kComplementarity,
    kCost,
    kDualTerms,  ///< by class: -Σ conjugate of the loss at -αᵢ
    kScalarCount = kDualTerms + 2
  };

  Eigen::Array<double, kScalarCount, 1> scalars = decltype(scalars)::Zero();
  double inverse_step = 0.0;  ///< combined by the maximum
  Matrix vectors;             ///< columns as long as the model
  Matrix curvature;           ///< the lower triangle of Σ hᵢ zᵢ zᵢᵀ, or its diagonal as one column

  void add(const Sums& other) {
    scalars += other.scalars;
    inverse_step = std::max(inverse_step, other.inverse_step);
    vectors += other.vectors;
    curvature += other.curvature;
  }
};

enum class Curvature : std::uint8_t { kNone, kDiagonal, kFull };

/// Those of Sums::curvature.
constexpr Index curvature_columns(Curvature curvature, Index width) {
  return curvature == Curvature::kFull ? width : Index{curvature == Curvature::kDiagonal};
}

/// A model is its weights, and then an intercept for each of its outputs.
struct ModelForm {
  Index outputs = 1;
  double ridge = 1.0;         ///< the regulariser is ½ ridge ‖weights‖²
  bool has_intercept = true;  ///< or else they stay at zero
  double lasso = 0.0;  ///< and this times ‖weights‖₁, which product() and the slope leave out

  [[nodiscard]] double lasso_term(const Vector& model) const {
    return lasso > 0.0 ? lasso * model.head(model.size() - outputs).lpNorm<1>() : 0.0;
  }

  /// The regulariser's inner product.
  [[nodiscard]] double product(const Vector& a, const Vector& b) const {
    return ridge * a.head(a.size() - outputs).dot(b.head(b.size() - outputs));
  }

  [[nodiscard]] Vector penalty_slope(Vector model) const {
    model.tail(outputs).setZero();
    model *= ridge;
    return model;
  }
};

}  // namespace fairmargin
