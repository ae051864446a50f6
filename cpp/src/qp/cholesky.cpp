#include "qp/cholesky.hpp"

#include <Eigen/Cholesky>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "base/simd/dispatch.hpp"

namespace fairmargin {

Cholesky::Cholesky(const Matrix& hessian, Vector ridge, Team& team)
    : loops_(simd::select<TriangleKernels>(team.instruction_set())) {
  for (int attempt = 0; attempt < 20; ++attempt, ridge *= 30.0) {
    lower_ = hessian;
    lower_.diagonal() += ridge;
    if (factor_in_place(team)) return;
    ridge_grew_ = true;
  }
  throw std::invalid_argument(
      "The problem overflows float64. It needs scaling: scale the features, or lower C.");
}

// Blocked here, and not left to Eigen's LLT, so that threads share it and it can be interrupted.
bool Cholesky::factor_in_place(Team& team) {
  constexpr Index kBlock = 64;
  const Index size = lower_.rows();
  static_assert(kBlock / 2 % kGramStrip == 0);
  Matrix strips = Matrix::Zero(kGramStrip, (size - 1) / kBlock * (kBlock / kGramStrip) * kBlock);
  for (Index start = 0; start < size; start += kBlock) {
    const Index width = std::min(kBlock, size - start);
    const Index next = start + width;
    Eigen::Ref<Matrix> corner = lower_.block(start, start, width, width);
    if (Eigen::LLT<Eigen::Ref<Matrix>>(corner).info() != Eigen::Success) return false;
    auto panel = lower_.block(next, start, size - next, width);
    team.for_chunks(size - next, kBlock, [&](Index begin, Index end, int /*worker*/) {
      for (Index top = begin; top < end; top += kGramStrip) {
        const Index rows = std::min(kGramStrip, end - top);
        auto strip = strips.middleCols(top / kGramStrip * width, width);
        strip.topRows(rows) = panel.middleRows(top, rows);
        strip.bottomRows(kGramStrip - rows).setZero();
        loops_.solve_strip(corner.data(), width, size, strip.data());
        panel.middleRows(top, rows) = strip.topRows(rows);
      }
    });
    team.for_chunks(size - next, kBlock / 2, [&](Index begin, Index end, int /*worker*/) {
      loops_.add_gram(-1.0, strips.data() + begin * width, width, size - next - begin, end - begin,
                      size, &lower_(next + begin, next + begin));
    });
  }
  return lower_.diagonal().allFinite();
}

Vector Cholesky::solve(const Vector& b) const {
  return solve_upper(solve_lower(b));
}

Vector Cholesky::solve_upper(Vector b) const {
  if (b.size() > 0) loops_.solve_upper(lower_.data(), b.size(), b.data());
  return b;
}

Matrix Cholesky::solve_lower(Matrix b) const {
  if (b.size() == 0) return b;
  // So few columns would not repay a strip's empty lanes.
  constexpr Index kFewColumns = 4;
  if (b.cols() <= kFewColumns) {
    for (auto column : b.colwise()) loops_.solve_lower(lower_.data(), b.rows(), column.data());
    return b;
  }
  Matrix strip(kGramStrip, b.rows());
  for (Index first = 0; first < b.cols(); first += kGramStrip) {
    const Index count = std::min(kGramStrip, b.cols() - first);
    strip.topRows(count) = b.middleCols(first, count).transpose();
    strip.bottomRows(kGramStrip - count).setZero();
    loops_.solve_strip(lower_.data(), b.rows(), b.rows(), strip.data());
    b.middleCols(first, count) = strip.topRows(count).transpose();
  }
  return b;
}

Matrix Cholesky::inverse_lower(Team& team) const {
  const Index size = lower_.rows();
  Matrix inverse = Matrix::Identity(size, size);
  team.for_chunks(size, 64, [&](Index begin, Index end, int /*worker*/) {
    lower_.bottomRightCorner(size - begin, size - begin)
        .triangularView<Eigen::Lower>()
        .solveInPlace(inverse.block(begin, begin, size - begin, end - begin));
  });
  return inverse;
}

// The rows after k lose column k's share of L Lᵀ, so it is rotated into their own columns.
void Cholesky::remove(Index k) {
  const Index size = lower_.rows();
  for (Index j = k + 1; j < size; ++j) {
    const double pivot = lower_(j, j);
    const double spare = lower_(j, k);
    if (spare == 0.0) continue;
    const double length = std::sqrt(pivot * pivot + spare * spare);
    loops_.rotate(&lower_(j, j), &lower_(j, k), size - j, pivot / length, spare / length);
  }
  lower_.row(k).setZero();
  lower_.col(k).setZero();
  lower_(k, k) = 1.0;
}

double Cholesky::smallest_pivot() const {
  if (lower_.size() == 0) return std::numeric_limits<double>::infinity();
  return pivots().minCoeff();
}

}  // namespace fairmargin
