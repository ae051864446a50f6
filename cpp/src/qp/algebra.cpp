#include "qp/algebra.hpp"

namespace fairmargin {

Matrix product(const Matrix& a, const Matrix& b) {
  return a * b;
}

Matrix transposed_product(const Matrix& a, const Matrix& b) {
  return a.transpose() * b;
}

}  // namespace fairmargin
