#include "svm/tile_solver.hpp"

#include <algorithm>

#include "data/rows.hpp"
#include "qp/face.hpp"

namespace fairmargin {

template <class Real>
void TileSolver<Real>::load(Indices rows, const Matrix& face_coordinates) {
  if (std::ranges::equal(rows, rows_) && face_coordinates.cols() == face_coordinates_.cols() &&
      face_coordinates == face_coordinates_) {
    return;
  }
  rows_.assign(rows.begin(), rows.end());
  face_coordinates_ = face_coordinates;
  const Index size = std::ssize(rows);
  stride_ = Team::chunk_count(size, kTilePadding) * kTilePadding;
  Eigen::MatrixX<Real> factors = Eigen::MatrixX<Real>::Zero(stride_, face_coordinates.cols());
  factors.topRows(size) = face_coordinates.cast<Real>();
  backend_->load_tile(rows, std::span<const Real>(factors.data(), factors.size()), stride_);
}

/// Sets the penalties from beta, and moves the residuals that matter to zero, where they have the
/// most digits. Only their differences count, as the variables' sum is fixed.
template <class Real>
Violation TileSolver<Real>::centre_residuals() {
  Violation violation;
  for (Index i = 0; i < beta_.size(); ++i) {
    problem_.rise_penalties[i] = beta_[i] < upper_[i] ? 0 : kPenaltyAtBound<Real>;
    problem_.fall_penalties[i] = beta_[i] > lower_[i] ? 0 : kPenaltyAtBound<Real>;
    const double residual = problem_.residuals[i];
    if (beta_[i] < upper_[i])
      violation.highest_rising = std::max(violation.highest_rising, residual);
    if (beta_[i] > lower_[i])
      violation.lowest_falling = std::min(violation.lowest_falling, residual);
  }
  if (violation.width() > 0.0) {
    for (Index i = 0; i < beta_.size(); ++i)
      problem_.residuals[i] -= static_cast<Real>(violation.middle());
  }
  return violation;
}

template <class Real>
std::vector<Index> TileSolver<Real>::free_variables() const {
  std::vector<Index> free;
  for (Index i = 0; i < beta_.size(); ++i) {
    if (lower_[i] < beta_[i] && beta_[i] < upper_[i]) free.push_back(i);
  }
  return free;
}

template <class Real>
double TileSolver<Real>::newton_step(const std::vector<Index>& free) {
  const Index size = beta_.size();
  const Real* tile = backend_->tile_values();
  const auto column = [&](Index j) {
    return Eigen::Map<const Eigen::VectorX<Real>>(tile + j * stride_, size);
  };
  Eigen::Map<Eigen::VectorX<Real>> residuals(problem_.residuals, size);
  const Index count = std::ssize(free);
  Matrix hessian(count, count);
  Vector slopes(count);
  Vector lower(count);
  Vector upper(count);
  Vector moved(count);
  for (Index j = 0; j < count; ++j) {
    for (Index i = 0; i < count; ++i) hessian(i, j) = column(free[j])[free[i]];
    slopes[j] = residuals[free[j]];
    lower[j] = lower_[free[j]];
    upper[j] = upper_[free[j]];
    moved[j] = beta_[free[j]];
  }
  const double work = descend_on_face({.hessian = &hessian,
                                       .noise = 4 * kKernelNoise<Real>,
                                       .groups = {index_range(count)},
                                       .lower = lower,
                                       .upper = upper},
                                      slopes, moved, *team_);
  // Large moves along flat directions nearly cancel, so they are summed in float64.
  Vector updated = residuals.template cast<double>();
  for (Index j = 0; j < count; ++j) {
    updated -= (moved[j] - beta_[free[j]]) * column(free[j]).template cast<double>();
    beta_[free[j]] = moved[j];
  }
  residuals = updated.cast<Real>();
  return work + static_cast<double>(count * size);
}

template <class Real>
TileStep TileSolver<Real>::solve(const DualState& state, const Vector& residuals, double tolerance,
                                 Index max_iterations) {
  const Index size = std::ssize(rows_);
  Real* vectors = vectors_.reserve(3 * stride_);
  std::fill_n(vectors, stride_, Real{0});
  std::fill_n(vectors + stride_, 2 * stride_, kPenaltyAtBound<Real>);
  lower_.resize(size);
  upper_.resize(size);
  beta_.resize(size);
  problem_ = {.size = stride_,
              .kernel = nullptr,
              .diagonal = nullptr,
              .lower = lower_.data(),
              .upper = upper_.data(),
              .beta = beta_.data(),
              .residuals = vectors,
              .rise_penalties = vectors + stride_,
              .fall_penalties = vectors + 2 * stride_};
  for (Index i = 0; i < size; ++i) {
    problem_.residuals[i] = static_cast<Real>(residuals[i]);
    lower_[i] = state.lower[rows_[i]];
    upper_[i] = state.upper[rows_[i]];
    beta_[i] = state.beta[rows_[i]];
  }
  const Vector start = beta_;

  TileStep step;
  const double pair_step_work = static_cast<double>((stride_ + 200) * sizeof(Real)) / 2;
  double credit = 0.0;  // arithmetic that pair steps have done and Newton steps have not matched
  while (step.iterations < max_iterations) {
    team_->poll();
    const double width = centre_residuals().width();
    if (!(width > tolerance)) break;
    // The residuals drift from zero as they converge, so each round only gains two digits.
    const Index round = std::min(2 * size + 16, max_iterations - step.iterations);
    const Index steps = backend_->pair_steps(problem_, std::max(tolerance, 0.01 * width), round);
    if (steps == 0) break;
    step.iterations += steps;
    credit += pair_step_work * static_cast<double>(steps);
    if (steps < round) continue;
    const std::vector<Index> free = free_variables();
    const auto count = static_cast<double>(free.size());
    if (count > 2 && credit > count * count * (30.0 + count / 6.0)) credit -= newton_step(free);
  }

  step.beta = beta_;
  step.change = beta_ - start;
  const Eigen::Map<const Eigen::VectorX<Real>> final_residuals(problem_.residuals, size);
  step.slope = step.change.dot(residuals);
  step.curvature = step.slope - step.change.dot(final_residuals.template cast<double>());
  return step;
}

template class TileSolver<float>;
template class TileSolver<double>;

}  // namespace fairmargin
