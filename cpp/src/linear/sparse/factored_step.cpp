// Lawson and Hanson's active-set method. A *face* is a set of weights, each with a side of zero,
// on which the problem is smooth. The method minimises over the face, drops the weights that reach
// zero on the way, and admits those whose slope outweighs their price.
#include <algorithm>
#include <cmath>

#include "linear/sparse/step.hpp"

namespace fairmargin {
namespace {

/// A small face may be unable to move the means, and its multipliers are then arbitrary. So the
/// bands give way by this share of what the weights could move them, for each change of the
/// multipliers. That keeps the method from cycling, and solving again takes it back.
constexpr double kBandSoftness = 1e-8;
constexpr int kSolvesOfSoftBands = 3;
/// A face may grow by this many weights in a round, or double.
constexpr Index kFewestEntering = 32;
/// Of a price: an excess that is only rounding.
constexpr double kPriceRounding = 1e-11;
/// Factoring a face of size k anew costs about as much as removing k / this weights.
constexpr Index kSizePerRemoval = 24;

class FaceDescent {
 public:
  FaceDescent(const StepProblem& problem, const Matrix& curvature, const Vector& multipliers)
      : problem_(&problem),
        fit_(&problem.fit),
        hessian_(curvature.selfadjointView<Eigen::Lower>()),
        bands_(fit_->bands, *fit_->team),
        multipliers_(multipliers),
        anchor_(multipliers),
        x_(problem.model),
        sides_(x_.cwiseSign()) {
    hessian_.diagonal() += problem.damping;
    for (Index j = 0; j < x_.size(); ++j) {
      if (fit_->prices.is_free(j)) sides_[j] = 1.0;
    }
    const Vector inverses = fit_->column_scales.cwiseInverse();
    const Vector reach = transposed_product(fit_->normals.cwiseAbs2(), inverses);
    softness_.resize(reach.size());
    for (Index band = 0; band < fit_->bands.count(); ++band) {
      const Index first = fit_->bands.starts[band];
      const Index size = fit_->bands.starts[band + 1] - first;
      softness_.segment(first, size)
          .setConstant(std::max(1e-150, kBandSoftness * reach.segment(first, size).maxCoeff()));
    }
  }

  Vector solve(Vector& multipliers) {
    admit();
    bool leaps = true;
    int solves = multipliers.size() > 0 ? kSolvesOfSoftBands : 1;
    for (Index round = 0; round < 50 + 4 * x_.size(); ++round) {
      fit_->team->poll();
      factor();
      const Vector before = x_;
      leaps = leaps && leap();
      if (!leaps) descend();
      const bool is_stuck = round > 0 && x_ == before;
      if (!is_stuck && admit()) continue;
      for (; solves > 1; --solves) {
        anchor_ = multipliers_;
        descend();
      }
      break;
    }
    multipliers = multipliers_;
    return x_;
  }

 private:
  [[nodiscard]] Vector descent_at(const Vector& x) const {
    return problem_->descent - combination_of(hessian_, x - problem_->model);
  }

  [[nodiscard]] double value_at(const Vector& x) const {
    return fit_->form.lasso_term(x) -
           0.5 * (x - problem_->model).dot(problem_->descent + descent_at(x));
  }

  [[nodiscard]] bool is_astray(const Vector& x, Index j) const {
    return x[j] * sides_[j] < 0.0 && !fit_->prices.is_free(j);
  }

  bool admit() {
    const Vector slopes = descent_at(x_) - product(fit_->normals, multipliers_);
    const Vector urgency = (fit_->prices.excess(slopes) - fit_->slope_rounding).array() -
                           kPriceRounding * fit_->form.lasso;
    std::vector<Index> entering = index_range(x_.size());
    std::erase_if(entering, [&](Index j) { return sides_[j] != 0.0 || !(urgency[j] > 0.0); });
    std::ranges::stable_sort(entering, std::greater{},
                             [&](Index j) { return urgency[j] / std::sqrt(hessian_(j, j)); });
    const Index most = std::max<Index>(kFewestEntering, (sides_.array() != 0.0).count());
    entering.resize(std::min(std::ssize(entering), most));
    for (const Index j : entering) sides_[j] = slopes[j] > 0.0 ? 1.0 : -1.0;
    return !entering.empty();
  }

  void factor() {
    members_ = index_range(x_.size());
    std::erase_if(members_, [&](Index j) { return sides_[j] == 0.0; });
    const Matrix block = hessian_(members_, members_);
    factor_ = Cholesky(block, 1e-15 * block.diagonal(), *fit_->team);
  }

  void drop(const std::vector<Index>& places, Vector& x) {
    for (const Index k : places) x[members_[k]] = sides_[members_[k]] = 0.0;
    if (kSizePerRemoval * (std::ssize(places) - 1) > std::ssize(members_)) return factor();
    for (const Index k : places) factor_.remove(k);
  }

  /// Over the face, from an x that is zero off it.
  Vector minimiser(Vector x) {
    const Vector descent = descent_at(x);
    const Index means = multipliers_.size();
    Matrix columns = Matrix::Zero(std::ssize(members_), means + 1);
    for (Index k = 0; k < columns.rows(); ++k) {
      const Index j = members_[k];
      if (sides_[j] == 0.0) continue;
      columns.row(k).head(means) = fit_->normals.row(j);
      columns(k, means) = descent[j] - sides_[j] * fit_->prices.of(j, sides_[j]);
    }
    columns = factor_.solve_lower(std::move(columns));
    Vector half = columns.col(means);
    if (means > 0) {
      const Matrix products = transposed_product(columns.leftCols(means), columns);
      Matrix gram = products.leftCols(means);
      gram.diagonal() += softness_;
      bands_.set_gram(std::move(gram), 1e-15);
      const Vector start = fit_->means_at(x) + softness_.cwiseProduct(anchor_);
      multipliers_ = bands_.solve(start + products.col(means));
      half -= product(columns.leftCols(means), multipliers_);
      const Vector lacking =
          bands_.refinement(start + transposed_product(columns.leftCols(means), half) -
                            softness_.cwiseProduct(multipliers_));
      multipliers_ += lacking;
      half -= product(columns.leftCols(means), lacking);
    }
    const Vector change = factor_.solve_upper(half);
    for (Index k = 0; k < change.size(); ++k) {
      if (sides_[members_[k]] != 0.0) x[members_[k]] += change[k];
    }
    return x;
  }

  [[nodiscard]] std::vector<Index> places_astray(const Vector& x) const {
    std::vector<Index> places = index_range(std::ssize(members_));
    std::erase_if(places, [&](Index k) { return !is_astray(x, members_[k]); });
    return places;
  }

  /// Drops all weights that go astray at once, which is far quicker if it gains. Returns whether.
  bool leap() {
    const Vector sides = sides_;
    Vector trial = x_;
    for (bool is_first = true;; is_first = false) {
      const Vector target = minimiser(trial);
      if (const std::vector<Index> places = places_astray(target); !places.empty()) {
        drop(places, trial);
        continue;
      }
      if (!is_first && !(value_at(target) < value_at(x_))) break;
      x_ = target;
      return true;
    }
    sides_ = sides;
    factor();
    return false;
  }

  /// Goes to the minimum of the face, or of the part of it that is left.
  void descend() {
    for (;;) {
      fit_->team->poll();
      const Vector target = minimiser(x_);
      std::vector<Index> places = places_astray(target);
      if (places.empty()) {
        x_ = target;
        return;
      }
      const auto share_to_zero = [&](Index k) {
        return std::max(0.0, x_[members_[k]] / (x_[members_[k]] - target[members_[k]]));
      };
      const double share = share_to_zero(std::ranges::min(places, {}, share_to_zero));
      std::erase_if(places, [&](Index k) { return share_to_zero(k) > share; });
      x_ += share * (target - x_);
      drop(places, x_);
    }
  }

  const StepProblem* problem_;
  const LinearFit* fit_;
  Matrix hessian_;
  BandSolver bands_;
  Vector softness_;
  Vector multipliers_;
  Vector anchor_;  ///< the multipliers at which the bands do not give way
  Vector x_;
  Vector sides_;                ///< zero off the face
  std::vector<Index> members_;  ///< of the factor, which keeps a place for those dropped since
  Cholesky factor_;
};

}  // namespace

Vector factored_step(const StepProblem& problem, const Matrix& curvature, Vector& multipliers) {
  return FaceDescent(problem, curvature, multipliers).solve(multipliers);
}

Vector feasible_with_zeros(const LinearFit& fit, Vector model, const Vector& curvatures) {
  // Of the terms of a mean, and of the weights as `curvatures` scale them.
  constexpr double kRounding = 1e-13;
  const Vector roots = curvatures.cwiseSqrt();
  const double least = kRounding * model.cwiseProduct(roots).cwiseAbs().maxCoeff();
  for (bool has_changed = true; has_changed;) {
    for (Index j = 0; j < model.size(); ++j) {
      const bool is_rounding = std::abs(model[j]) * roots[j] <= least;
      if (is_rounding || std::isinf(fit.prices.of(j, model[j]))) model[j] = 0.0;
    }
    if (fit.bands.means() == 0) break;
    const Vector means = fit.means_at(model);
    const double terms = transposed_product(fit.normals.cwiseAbs(), model.cwiseAbs()).maxCoeff();
    if (fit.bands.excess(means.data()) <= kRounding * terms) break;
    const Vector mobility = (model.array() != 0.0).select(roots.cwiseInverse(), 0.0);
    BandSolver projection(fit.bands, *fit.team);
    projection.set_gram_of(mobility.asDiagonal() * fit.normals, 1e-14);
    const Vector before = model;
    model -= mobility.cwiseAbs2().cwiseProduct(product(fit.normals, projection.solve(means)));
    const auto is_lost =
        before.array() != 0.0 && model.array() * before.array().sign() * roots.array() <= least;
    has_changed = is_lost.any();
    model = is_lost.select(0.0, model).eval();
  }
  return model;
}

}  // namespace fairmargin
