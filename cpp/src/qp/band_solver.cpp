#include "qp/band_solver.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/simd/dispatch.hpp"

namespace fairmargin {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// A band's face may grow by this many means in a round, or double. Where G has a low rank, few of
/// the violators stay, and each costs the square of the face to put out again.
constexpr Index kFewestAdmitted = 16;

std::vector<Exchange> exchanges_with_first(const std::vector<std::vector<Index>>& groups) {
  std::vector<Exchange> exchanges;
  for (const std::vector<Index>& group : groups) {
    for (std::size_t k = 1; k < group.size(); ++k) {
      exchanges.push_back({.rises = group[k], .falls = group.front()});
    }
  }
  return exchanges;
}

}  // namespace

BandSolver::BandSolver(Bands bands, Team& team)
    : bands_(std::move(bands)),
      team_(&team),
      multipliers_(Vector::Zero(bands_.means())),
      // With ε = 0 the edges coincide: every mean is on the face, and ρ may have either sign.
      sides_(Vector::Constant(bands_.means(), bands_.epsilon == 0.0 ? 1.0 : 0.0)) {}

void BandSolver::set_gram(Matrix gram, double noise) {
  gram_ = std::move(gram);
  noise_ = noise;
  basis_is_current_ = false;
}

void BandSolver::set_gram_of(const Matrix& columns, double noise) {
  const Index size = columns.cols();
  const Index depth = columns.rows();
  Matrix strips = Matrix::Zero(kGramStrip, Team::chunk_count(size, kGramStrip) * depth);
  for (Index k = 0; k < size; ++k)
    strips.row(k % kGramStrip).segment(k / kGramStrip * depth, depth) = columns.col(k);
  gram_.setZero(size, size);
  simd::select<TriangleKernels>(team_->instruction_set())
      .add_gram(1.0, strips.data(), depth, size, size, size, gram_.data());
  noise_ = noise;
  basis_is_current_ = false;
}

std::vector<std::vector<Index>> BandSolver::members(bool only_face) const {
  std::vector<std::vector<Index>> groups(bands_.count());
  for (Index band = 0; band < bands_.count(); ++band) {
    for (Index k = bands_.starts[band]; k < bands_.starts[band + 1]; ++k) {
      if (!only_face || sides_[k] != 0.0) groups[band].push_back(k);
    }
  }
  return groups;
}

const Matrix& BandSolver::face_basis() {
  if (!basis_is_current_) {
    const std::vector<Exchange> exchanges = exchanges_with_first(members(true));
    Matrix directions = Matrix::Zero(std::ssize(exchanges), bands_.means());
    for (Index k = 0; k < directions.rows(); ++k) {
      directions(k, exchanges[k].rises) = 1.0;
      directions(k, exchanges[k].falls) = -1.0;
    }
    basis_ = factor_exchanges(gram_, exchanges, noise_, *team_).solve_lower(std::move(directions));
    basis_is_current_ = true;
  }
  return basis_;
}

double BandSolver::conditioning(double least_scale) const {
  if (gram_.size() == 0) return kInfinity;
  const Cholesky factor =
      factor_exchanges(gram_, exchanges_with_first(members(false)), noise_, *team_);
  return factor.smallest_pivot() / std::max(gram_.diagonal().maxCoeff(), least_scale);
}

/// The constrained means less their edges' offsets: equal within a band on an optimal face.
Vector BandSolver::slack(const Vector& means) const {
  return means - combination_of(gram_, multipliers_) - 0.5 * bands_.epsilon * sides_;
}

const Vector& BandSolver::solve(const Vector& means) {
  if (bands_.means() == 0) return multipliers_;
  // Each round raises the objective. The limit is for cycles that rounding could cause, after
  // which the caller's constraint residual shows what is left.
  for (Index round = 0; round < 20 + 2 * bands_.means(); ++round) {
    optimise_face(means);
    if (!admit_violators(means)) break;
  }
  return multipliers_;
}

Vector BandSolver::refinement(const Vector& moved_means) {
  const Matrix& basis = face_basis();
  return transposed_product(basis, product(basis, moved_means - 0.5 * bands_.epsilon * sides_));
}

void BandSolver::optimise_face(const Vector& means) {
  // The second step removes most of the bias that the factor's ridge left in the first.
  for (int step = 0; step < 2; ++step) {
    const Vector residual = slack(means);
    const Matrix& basis = face_basis();
    const Vector whole_step = multipliers_ + transposed_product(basis, product(basis, residual));
    if (bands_.epsilon == 0.0 || (whole_step.array() * sides_.array() >= 0.0).all()) {
      multipliers_ = whole_step;
      continue;
    }
    const Vector reach = Vector::Constant(sides_.size(), kInfinity);
    descend_on_face({.hessian = &gram_,
                     .noise = noise_,
                     .groups = members(true),
                     .lower = (sides_.array() < 0.0).select(-reach, 0.0),
                     .upper = (sides_.array() > 0.0).select(reach, 0.0)},
                    residual, multipliers_, *team_);
    sides_ = multipliers_.cwiseSign();
    // What is left on a single edge of a band is rounding error, since the band's ρ sum to zero.
    for (Index band = 0; band < bands_.count(); ++band) {
      const Index start = bands_.starts[band];
      const Index size = bands_.starts[band + 1] - start;
      auto sides = sides_.segment(start, size);
      if (sides.minCoeff() * sides.maxCoeff() < 0.0) continue;
      sides.setZero();
      multipliers_.segment(start, size).setZero();
    }
    basis_is_current_ = false;
  }
}

bool BandSolver::admit_violators(const Vector& means) {
  if (bands_.epsilon == 0.0) return false;
  const Vector centres = slack(means);
  const double tolerance =
      1e-14 * (means.cwiseAbs().maxCoeff() +
               gram_.diagonal().cwiseAbs().maxCoeff() * multipliers_.lpNorm<1>());
  const std::vector<std::vector<Index>> faces = members(true);
  const Vector old_sides = sides_;
  for (Index band = 0; band < bands_.count(); ++band) {
    const Index start = bands_.starts[band];
    const auto values = centres.segment(start, bands_.starts[band + 1] - start);
    if (faces[band].empty()) {
      // Only the extreme pair enters: a larger first face could lose the whole of one edge.
      Index lowest = 0;
      Index highest = 0;
      if (values.maxCoeff(&highest) - values.minCoeff(&lowest) > bands_.epsilon + tolerance) {
        sides_[start + highest] = 1.0;
        sides_[start + lowest] = -1.0;
      }
      continue;
    }
    const Vector offsets = values.array() - centres[faces[band].front()];
    std::vector<Index> outside;
    for (Index k = 0; k < values.size(); ++k) {
      if (sides_[start + k] == 0.0 && std::abs(offsets[k]) > 0.5 * bands_.epsilon + tolerance) {
        outside.push_back(k);
      }
    }
    std::ranges::stable_sort(outside, std::greater{},
                             [&](Index k) { return std::abs(offsets[k]); });
    outside.resize(
        std::min(std::ssize(outside), std::max(kFewestAdmitted, std::ssize(faces[band]))));
    for (const Index k : outside) sides_[start + k] = offsets[k] > 0.0 ? 1.0 : -1.0;
  }
  const bool admitted = sides_ != old_sides;
  if (admitted) basis_is_current_ = false;
  return admitted;
}

}  // namespace fairmargin
