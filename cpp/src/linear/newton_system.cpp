#include "linear/newton_system.hpp"

#include <utility>

namespace fairmargin {
namespace {

constexpr Index kMostProductsPerSolve = 500;
/// Relative to the diagonal. It keeps rounding from moving the weights of dependent columns.
constexpr double kDampingWithoutRidge = 1e-12;
/// Relative to the diagonal too. Below it, rounding may have lost a direction of the Hessian.
constexpr double kLeastTrustedPivot = 1e-9;

}  // namespace

NewtonSystem::NewtonSystem(LossPasses& rows, Bands bands, const ModelForm& form,
                           Curvature curvature, Team& team)
    : rows_(&rows),
      team_(&team),
      form_(form),
      curvature_(curvature),
      bands_(std::move(bands), team) {}

void NewtonSystem::set(Matrix curvature, const Matrix& normals, double accuracy) {
  const Index weights = curvature.rows() - form_.outputs;
  const Index fixed = form_.has_intercept ? 0 : form_.outputs;
  if (curvature_ == Curvature::kFull) {
    curvature.diagonal().head(weights).array() += form_.ridge;
    if (form_.ridge == 0.0) curvature.diagonal() *= 1.0 + kDampingWithoutRidge;
    curvature.bottomRows(fixed).setZero();
    curvature.diagonal().tail(fixed).setOnes();
    factor(curvature, normals);
    return;
  }
  curvature.col(0).head(weights).array() += form_.ridge;
  inverse_diagonal_ = curvature.col(0).cwiseAbs().cwiseMax(1e-100).cwiseInverse();
  inverse_diagonal_.tail(fixed).setZero();
  accuracy_ = accuracy;
  normals_ = normals;
  basis_.resize(normals.rows(), normals.cols() + 1);
  images_.resize(normals.rows(), normals.cols() + 1);
  for (Index k = 0; k < normals.cols(); ++k) approximate_inverse(normals.col(k), k + 1);
}

void NewtonSystem::factor(const Matrix& hessian, const Matrix& normals) {
  factor_ = Cholesky(hessian, (1e-15 * hessian.diagonal().cwiseAbs()).cwiseMax(1e-150), *team_);
  is_well_conditioned_ =
      !factor_.ridge_grew() &&
      (factor_.pivots().array() > kLeastTrustedPivot * hessian.diagonal().array()).all();
  factored_normals_ = factor_.solve_lower(normals);
  bands_.set_gram_of(factored_normals_, 1e-14);
}

Vector NewtonSystem::solve_factored(const Vector& right, const Vector& means) {
  const Vector half = factor_.solve_lower(right);
  const Vector& multipliers = bands_.solve(means + transposed_product(factored_normals_, half));
  return factor_.solve_upper(half - product(factored_normals_, multipliers));
}

/// Conjugate gradients, preconditioned by the diagonal. The result is scaled to xᵀHx = 1.
void NewtonSystem::approximate_inverse(const Vector& right, Index column) {
  auto solution = basis_.col(column);
  solution.setZero();
  Vector residual = right;
  Vector direction = inverse_diagonal_.cwiseProduct(residual);
  double size = residual.dot(direction);
  const double enough = accuracy_ * accuracy_ * size;
  for (Index step = 0; step < kMostProductsPerSolve && size > enough; ++step) {
    const Index weights = direction.size() - form_.outputs;
    Vector image = rows_->curvature_product(direction);
    image.head(weights) += form_.ridge * direction.head(weights);
    ++products_;
    const double curvature = direction.dot(image);
    if (!(curvature > 0.0)) break;
    solution += size / curvature * direction;
    residual -= size / curvature * image;
    const double old_size = std::exchange(size, residual.cwiseAbs2().dot(inverse_diagonal_));
    direction = inverse_diagonal_.cwiseProduct(residual) + size / old_size * direction;
  }
  const double energy = solution.dot(right - residual);
  const double scale = energy > 0.0 ? 1.0 / std::sqrt(energy) : 0.0;
  solution *= scale;
  images_.col(column) = scale * (right - residual);
}

Vector NewtonSystem::solve(Vector right, const Vector& means) {
  if (!form_.has_intercept) right.tail(form_.outputs).setZero();
  if (curvature_ == Curvature::kFull) return solve_factored(right, means);
  // Taking off what the multipliers already balance makes the error relative to what is left.
  approximate_inverse(right - product(normals_, multipliers()), 0);
  Matrix reduced = transposed_product(basis_, images_);
  // The ridge gives zero and dependent columns a harmless part.
  reduced.diagonal().array() += 1e-10;
  factor(reduced, transposed_product(basis_, normals_));
  return product(basis_, solve_factored(transposed_product(basis_, right), means));
}

}  // namespace fairmargin
