#pragma once

#include <Eigen/Core>
#include <span>
#include <vector>

#include "fairmargin/execution.hpp"

namespace fairmargin {

using Matrix = Eigen::MatrixXd;
using Vector = Eigen::VectorXd;

inline Eigen::Map<const Vector> as_vector(const std::vector<double>& values) {
  return {values.data(), std::ssize(values)};
}

inline std::span<const double> span_of(const Vector& values) {
  return {values.data(), static_cast<std::size_t>(values.size())};
}

// Matrix products are instantiated once, in algebra.cpp: each costs seconds of compile time.

/// a b
Matrix product(const Eigen::Ref<const Matrix>& a, const Eigen::Ref<const Matrix>& b);

/// a x, for an x that may be mostly zeros
Vector combination_of(const Matrix& a, const Vector& x);

/// aᵀ b
Matrix transposed_product(const Eigen::Ref<const Matrix>& a, const Eigen::Ref<const Matrix>& b);

}  // namespace fairmargin
