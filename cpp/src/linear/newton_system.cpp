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
  if (basis_.size() == 0) images_ = basis_.setZero(normals.rows(), normals.cols() + 1);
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

Vector NewtonSystem::hessian_product(const Vector& direction) {
  const Index weights = direction.size() - form_.outputs;
  Vector image = rows_->curvature_product(direction);
  image.head(weights) += form_.ridge * direction.head(weights);
  ++products_;
  return image;
}

/// Conjugate gradients, preconditioned by the diagonal. The result is scaled to xᵀHx = 1. A
/// normal's start from its last result, since the Hessian changes little from step to step.
void NewtonSystem::approximate_inverse(const Vector& right, Index column) {
  auto solution = basis_.col(column);
  Vector residual = right;
  const double enough = accuracy_ * accuracy_ * right.cwiseAbs2().dot(inverse_diagonal_);
  double kept = 0.0;
  if (column > 0 && !solution.isZero(0.0)) {
    const Vector image = hessian_product(solution);
    if (const double curvature = solution.dot(image); curvature > 0.0)
      kept = solution.dot(right) / curvature;
    residual -= kept * image;
  }
  solution = kept == 0.0 ? Vector::Zero(right.size()) : Vector(kept * solution);
  Vector direction = inverse_diagonal_.cwiseProduct(residual);
  double size = residual.dot(direction);
  for (Index step = 0; step < kMostProductsPerSolve && size > enough; ++step) {
    const Vector image = hessian_product(direction);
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
  const auto within_basis = [&]() -> Vector {
    Matrix reduced = transposed_product(basis_, images_);
    // The ridge gives zero and dependent columns a harmless part.
    reduced.diagonal().array() += 1e-10;
    factor(reduced, transposed_product(basis_, normals_));
    return solve_factored(transposed_product(basis_, right), means);
  };
  // Taking off what the multipliers already balance makes the error relative to what is left. The
  // normals' own span gives the first ones.
  if (normals_.cols() > 0 && basis_.col(0).isZero(0.0)) within_basis();
  approximate_inverse(right - product(normals_, multipliers()), 0);
  return product(basis_, within_basis());
}

}  // namespace fairmargin
