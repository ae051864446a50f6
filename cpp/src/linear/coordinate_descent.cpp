#include "linear/coordinate_descent.hpp"

#include <algorithm>
#include <random>

namespace fairmargin {
namespace {

// Most problems are solved before momentum would help. Between two pushes, a few epochs damp the
// noise of the random order, which momentum would otherwise blow up.
constexpr Index kEpochsWithoutMomentum = 20;
constexpr Index kEpochsPerPush = 3;

/// kLoss at the model, and Σ αᵢ zᵢ for each class with these αᵢ. For wide rows only.
Sums sums_with_duals(RowSweep& sweep, MarginLoss loss, const Vector& model,
                     const std::vector<double>& alpha) {
  return sweep.run(2, Curvature::kNone, [&](const RowBlock& block, Sums& sums) {
    BlockValues margins;
    sweep.kernels().margins(block, model.data(), margins.data());
    BlockTerms terms;
    sweep.loss_terms(loss, block, margins.data(), terms.out());
    sums.scalars[Sums::kLoss] += head(terms.values.data(), block).sum();
    sweep.kernels().add_rows(block, &alpha[block.first], sums.vectors.data(), sweep.width());
  });
}

/// The dual has two kinds of coupling that single coordinates cannot respect. The constraints'
/// multipliers are one more block, solved exactly after each epoch. Σ yα = 0 is handled by the
/// method of multipliers: within an epoch the intercept moves like a weight with a weak penalty.
class CoordinateDescent {
 public:
  CoordinateDescent(const LinearFit& fit, const TrainingSet& data, MarginLoss loss)
      : fit_(&fit),
        data_(&data),
        squared_(loss == MarginLoss::kSquaredHinge),
        bands_(fit.bands, *fit.team),
        model_(Vector::Zero(fit.model.size())),
        alpha_(data.size()),
        norms_(data.size()) {
    bands_.set_gram(transposed_product(fit.normals, fit.normals), 1e-14);
    for (Index i = 0; i < data.size(); ++i) norms_[i] = squared_norm((*data.rows)[i]);
    const double share = std::max(0.01, 1.0 / static_cast<double>(data.size()));
    intercept_rate_ = share * as_vector(norms_).mean() + 1.0 / as_vector(data.costs).sum();
    if (!fit.form.has_intercept) intercept_rate_ = 0.0;
    restore();
  }

  void restore() {
    active_.clear();
    for (Index i = 0; i < data_->size(); ++i) {
      if (data_->costs[i] > 0.0) active_.push_back(i);
    }
    shrink_beyond_ = std::numeric_limits<double>::infinity();
  }

  /// Returns an estimate of the duality gap on the active rows.
  double epoch() {
    // Written out, since std::shuffle differs between standard libraries.
    for (std::size_t k = active_.size(); k > 1; --k)
      std::swap(active_[k - 1], active_[random_() % k]);
    double worst = 0.0;
    double gap = 0.0;
    std::size_t kept = 0;
    for (std::size_t k = 0; k < active_.size(); ++k) {
      if (k % 4096 == 0) fit_->team->poll();
      prefetch(k);
      const Index i = active_[k];
      const double cost = data_->costs[i];
      const double margin = data_->signs[i] * (dot((*data_->rows)[i], model_.data()) + intercept());
      const double own_curvature = squared_ ? 0.5 / cost : 0.0;
      const double slope = 1.0 - margin - own_curvature * alpha_[i];
      const double upper = upper_bound(i);
      const bool blocked = slope > 0.0 ? alpha_[i] == upper : alpha_[i] == 0.0;
      if (!blocked || std::abs(slope) < shrink_beyond_) active_[kept++] = i;
      if (blocked) continue;
      worst = std::max(worst, std::abs(slope));
      gap += squared_ ? cost * slope * slope : slope * ((slope > 0.0 ? cost : 0.0) - alpha_[i]);
      move(i, std::clamp(alpha_[i] + slope / (norms_[i] + intercept_rate_ + own_curvature), 0.0,
                         upper));
    }
    active_.resize(kept);
    shrink_beyond_ = worst;

    solve_bands();
    intercept() += intercept_rate_ * imbalance_;
    return gap;
  }

  /// Nesterov's momentum, with the epochs since the last push as his step. It starts anew when
  /// they have gone against it (O'Donoghue and Candès, 2015).
  void push() {
    if (before_push_.empty()) before_push_ = after_push_ = alpha_;
    const auto now = as_vector(alpha_);
    const bool agrees = (now - as_vector(after_push_)).dot(now - as_vector(before_push_)) > 0.0;
    pushes_ = agrees ? pushes_ + 1.0 : 0.0;
    const double share = pushes_ / (pushes_ + 3.0);
    for (Index i = 0; i < data_->size(); ++i) {
      if (i % 4096 == 0) fit_->team->poll();
      const double change = share * (alpha_[i] - before_push_[i]);
      before_push_[i] = alpha_[i];
      const double pushed = std::clamp(alpha_[i] + change, 0.0, upper_bound(i));
      if (pushed != alpha_[i]) move(i, pushed);
    }
    after_push_ = alpha_;
    solve_bands();
  }

  void certify(LinearFit& fit, RowSweep& rows, MarginLoss loss) {
    Vector model = model_;
    model[model.size() - 1] -= intercept_rate_ * imbalance_;  // as the last epoch left it
    Sums sums = sums_with_duals(rows, loss, model, alpha_);
    for (Index i = 0; i < data_->size(); ++i) {
      if (alpha_[i] == 0.0) continue;
      const double term = alpha_[i] * (squared_ ? 1.0 - 0.25 * alpha_[i] / data_->costs[i] : 1.0);
      sums.scalars[Sums::kDualTerms + Index{data_->signs[i] > 0}] += term;
    }
    fit.offer_model(model, sums);
    fit.offer_dual(sums, bands_.multipliers());
  }

  [[nodiscard]] const std::vector<double>& alpha() const { return alpha_; }

 private:
  double& intercept() { return model_[model_.size() - 1]; }

  [[nodiscard]] double upper_bound(Index i) const {
    return squared_ ? std::numeric_limits<double>::infinity() : data_->costs[i];
  }

  void solve_bands() {
    const Vector old_multipliers = bands_.multipliers();
    if (old_multipliers.size() == 0) return;
    bands_.solve(fit_->means_at(model_) + product(bands_.gram(), old_multipliers));
    model_ -= product(fit_->normals, bands_.multipliers() - old_multipliers);
  }

  void move(Index i, double new_alpha) {
    const double change = data_->signs[i] * (new_alpha - std::exchange(alpha_[i], new_alpha));
    add_scaled((*data_->rows)[i], change, model_.data());
    intercept() += intercept_rate_ * change;
    imbalance_ += change;
  }

  /// Rows come in random order, so each stage of the chain to their entries is asked for early.
  void prefetch(std::size_t k) const {
    if (k + 8 >= active_.size()) return;
    const Index later = active_[k + 8];
    __builtin_prefetch(&(*data_->rows)[later]);
    for (const auto* values : {&alpha_, &norms_, &data_->costs, &data_->signs}) {
      __builtin_prefetch(&(*values)[later]);
    }
    const Row<double>& row = (*data_->rows)[active_[k + 3]];
    for (Index entry = 0; entry < std::min<Index>(row.size, 128); entry += 8) {
      __builtin_prefetch(row.values + entry);
      __builtin_prefetch(row.columns + entry);
    }
  }

  const LinearFit* fit_;
  const TrainingSet* data_;
  bool squared_;
  BandSolver bands_;
  Vector model_;
  std::vector<double> alpha_;
  std::vector<double> before_push_;
  std::vector<double> after_push_;
  double pushes_ = 0.0;  ///< since momentum started anew
  std::vector<double> norms_;
  std::vector<Index> active_;
  std::mt19937_64 random_;
  double intercept_rate_ = 0.0;
  double imbalance_ = 0.0;  ///< Σ yα
  double shrink_beyond_ = 0.0;
};

}  // namespace

std::vector<double> run_coordinate_descent(LinearFit& fit, RowSweep& rows, MarginLoss loss,
                                           Index max_epochs) {
  CoordinateDescent descent(fit, rows.data(), loss);
  descent.certify(fit, rows, loss);
  double check_below = fit.tolerance;
  for (Index epoch = 1; epoch <= max_epochs && fit.goes_on(); ++epoch) {
    if (epoch > kEpochsWithoutMomentum && epoch % kEpochsPerPush == 0) descent.push();
    const double estimate = descent.epoch() / as_vector(descent.alpha()).sum();
    if (estimate > check_below && epoch % 50 != 0 && epoch < max_epochs && !fit.out_of_budget())
      continue;
    descent.certify(fit, rows, loss);
    descent.restore();
    if (estimate <= check_below) check_below = 0.5 * estimate;
  }
  return descent.alpha();
}

}  // namespace fairmargin
