#include "base/algebra.hpp"

namespace fairmargin {

Matrix product(const Eigen::Ref<const Matrix>& a, const Eigen::Ref<const Matrix>& b) {
  return a * b;
}

Matrix transposed_product(const Eigen::Ref<const Matrix>& a, const Eigen::Ref<const Matrix>& b) {
  return a.transpose() * b;
}

Vector combination_of(const Matrix& a, const Vector& x) {
  Vector total = Vector::Zero(a.rows());
  for (Index k = 0; k < x.size(); ++k) {
    if (x[k] != 0.0) total += x[k] * a.col(k);
  }
  return total;
}

}  // namespace fairmargin
