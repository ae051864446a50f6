// With y a row's class, let m = f_y - ln Σ exp f_k over its rivals k ≠ y. Then σ(m) is the softmax
// of y, so each loss is the binary one, of m. With q the softmax among the rivals, and α = -L′,
//
//     ∇m = e_y - q,    ∇²L = L″ ∇m ∇mᵀ + α (diag q - q qᵀ) = Σ w_kl (e_k - e_l)(e_k - e_l)ᵀ
//
// over pairs of classes, where w_yk = L″ q_k, and w_kl = (α - L″) q_k q_l between rivals.
#include "linear/rows/softmax_passes.hpp"

#include <limits>
#include <utility>

#include "linear/rows/local_rows.hpp"

namespace fairmargin {
namespace {

class SoftmaxPasses final : public NewtonPasses {
 public:
  SoftmaxPasses(RowSweep& sweep, Index classes, std::vector<Index> mean_classes, bool has_intercept)
      : sweep_(&sweep),
        classes_(classes),
        mean_classes_(std::move(mean_classes)),
        has_intercept_(has_intercept),
        rivals_(sweep.costs().size(), classes),
        duals_(sweep.costs().size()),
        curvatures_(sweep.costs().size()) {
    class_sums_ = sweep
                      .run(classes, Curvature::kNone,
                           [&](const RowBlock& block, Sums& sums) {
                             for (Index k = 0; k < classes; ++k) {
                               add_rows(block, sums, k, [&](Index i) {
                                 return label(i) == k ? sweep.costs()[i] : 0.0;
                               });
                             }
                           })
                      .vectors;
  }

  [[nodiscard]] Index width() const override { return classes_ * sweep_->width(); }

  Matrix mean_rows() override {
    const Matrix plain = local_newton_passes(*sweep_)->mean_rows();
    const Index count = std::ssize(mean_classes_);
    Matrix means(width(), plain.cols());
    for (Index k = 0; k < count; ++k) {
      const Vector contrast =
          Vector::Unit(classes_, mean_classes_[k]).array() - 1.0 / static_cast<double>(classes_);
      means.col(k) = stacked(product(plain.col(k), contrast.transpose()));
      means.col(count + k) =
          stacked(product(plain.col(count + k), contrast.cwiseAbs().transpose()));
    }
    return means;
  }

  Sums derivatives(MarginLoss loss, const Vector& model, Curvature curvature) override {
    score_classes(*sweep_, by_class(model, classes_), scores_);
    const bool with_diagonal = curvature == Curvature::kDiagonal;
    Sums sums = sweep_->run(
        (with_diagonal ? 2 : 1) * classes_, Curvature::kNone,
        [&](const RowBlock& block, Sums& part) {
          const Matrix scores = scores_.middleRows(block.first, block.count);
          BlockValues margins{};
          const Matrix rivals = among_rivals(block, scores, margins);
          rivals_.middleRows(block.first, block.count) = rivals;
          BlockTerms terms;
          sweep_->loss_terms(loss, block, margins.data(), terms.out());
          const auto duals = duals_.segment(block.first, block.count) =
              head(terms.duals.data(), block);
          curvatures_.segment(block.first, block.count) = head(terms.curvatures.data(), block);
          const double value = head(terms.values.data(), block).sum();
          part.scalars[Sums::kLoss] += value;
          // Fenchel's equality gives the conjugate, which is minus the probabilities' entropy.
          part.scalars[Sums::kDualTerms] +=
              value + duals.dot(margin_changes(block, rivals, scores));
          for (Index k = 0; k < classes_; ++k) {
            add_rows(block, part, k, [&](Index i) { return duals_[i] * margin_slope(i, k); });
            if (!with_diagonal) continue;
            const BlockValues own = weights_for(block, [&](Index i) {
              const double slope = margin_slope(i, k);
              return curvatures_[i] * slope * slope +
                     duals_[i] * rivals_(i, k) * (1.0 - rivals_(i, k));
            });
            sweep_->kernels().add_squares(block, own.data(), &part.vectors(0, classes_ + k));
          }
        });
    if (with_diagonal) sums.curvature = stacked(sums.vectors.rightCols(classes_));
    if (curvature == Curvature::kFull) sums.curvature = hessian();
    balance(sums);
    return sums;
  }

  Vector curvature_product(const Vector& direction) override {
    score_classes(*sweep_, by_class(direction, classes_), changes_);
    return stacked(sweep_
                       ->run(classes_, Curvature::kNone,
                             [&](const RowBlock& block, Sums& sums) {
                               const Vector moves = margin_changes(
                                   block, rivals_.middleRows(block.first, block.count),
                                   changes_.middleRows(block.first, block.count));
                               for (Index k = 0; k < classes_; ++k) {
                                 add_rows(block, sums, k, [&](Index i) {
                                   const double move = moves[i - block.first];
                                   const double beyond_rivals =
                                       changes_(i, k) - changes_(i, label(i)) + move;
                                   return curvatures_[i] * move * margin_slope(i, k) +
                                          duals_[i] * rivals_(i, k) * beyond_rivals;
                                 });
                               }
                             })
                       .vectors);
  }

  void set_line(const Vector& direction) override {
    score_classes(*sweep_, by_class(direction, classes_), changes_);
  }

  Sums along(MarginLoss loss, double length) override {
    return sweep_->run(0, Curvature::kNone, [&](const RowBlock& block, Sums& sums) {
      const auto changes = changes_.middleRows(block.first, block.count);
      BlockValues margins{};
      const Matrix rivals = among_rivals(
          block, scores_.middleRows(block.first, block.count) + length * changes, margins);
      BlockTerms terms;
      sweep_->loss_terms(loss, block, margins.data(), terms.out());
      sums.scalars[Sums::kLoss] += head(terms.values.data(), block).sum();
      sums.scalars[Sums::kSlope] -=
          head(terms.duals.data(), block).dot(margin_changes(block, rivals, changes));
    });
  }

 private:
  [[nodiscard]] Index label(Index i) const { return static_cast<Index>(sweep_->data().targets[i]); }

  [[nodiscard]] double margin_slope(Index i, Index k) const {
    return label(i) == k ? 1.0 : -rivals_(i, k);
  }

  template <class WeightOf>
  void add_rows(const RowBlock& block, Sums& sums, Index column, const WeightOf& weight_of) const {
    sweep_->kernels().add_rows(block, weights_for(block, weight_of).data(),
                               &sums.vectors(0, column), 0);
  }

  /// Returns q, and writes m.
  Matrix among_rivals(const RowBlock& block, Matrix scores, BlockValues& margins) const {
    constexpr double kLeastExponent = -300.0;  // so that products of two shares are not subnormal
    for (Index r = 0; r < block.count; ++r) {
      margins[r] =
          std::exchange(scores(r, label(block.first + r)), -std::numeric_limits<double>::max());
    }
    const Vector highest = scores.rowwise().maxCoeff();
    scores = (scores.colwise() - highest).array().max(kLeastExponent).exp();
    for (Index r = 0; r < block.count; ++r) scores(r, label(block.first + r)) = 0.0;
    const Vector totals = scores.rowwise().sum();
    Eigen::Map<Vector>(margins.data(), block.count).array() -=
        highest.array() + totals.array().log();
    scores.array().colwise() /= totals.array();
    return scores;
  }

  /// ∇m · changes
  [[nodiscard]] Vector margin_changes(const RowBlock& block, const Eigen::Ref<const Matrix>& rivals,
                                      const Eigen::Ref<const Matrix>& changes) const {
    Vector moves = -rivals.cwiseProduct(changes).rowwise().sum();
    for (Index r = 0; r < block.count; ++r) moves[r] += changes(r, label(block.first + r));
    return moves;
  }

  Matrix hessian() {
    const Index columns = sweep_->width() - 1;
    const auto place = [&](Index k, Index j) {
      return j < columns ? k * columns + j : classes_ * columns + k;
    };
    Matrix whole = Matrix::Zero(width(), width());
    Vector diagonal = Vector::Zero(columns + 1);
    for (Index k = 0; k < classes_; ++k) {
      for (Index l = 0; l < k; ++l) {
        const auto pair_weight = [&](Index i) {
          if (label(i) == k || label(i) == l)
            return curvatures_[i] * (rivals_(i, k) + rivals_(i, l));
          return (duals_[i] - curvatures_[i]) * rivals_(i, k) * rivals_(i, l);
        };
        const Matrix pair =
            sweep_
                ->run(0, Curvature::kFull,
                      [&](const RowBlock& block, Sums& sums) {
                        sweep_->add_curvature(block, weights_for(block, pair_weight).data(),
                                              Curvature::kFull, sums);
                      })
                .curvature;
        diagonal += pair.diagonal().cwiseAbs();
        for (Index j = 0; j <= columns; ++j) {
          for (Index i = 0; i <= columns; ++i) {
            const double value = pair(std::max(i, j), std::min(i, j));
            whole(place(k, i), place(k, j)) += value;
            whole(place(l, i), place(l, j)) += value;
            whole(place(k, i), place(l, j)) -= value;
            whole(place(l, i), place(k, j)) -= value;
          }
        }
      }
    }
    // A move that all classes share changes nothing, and has no gradient. Curvature along it
    // leaves the step as it is, and makes the matrix definite.
    diagonal /= static_cast<double>(classes_ * classes_);
    for (Index j = 0; j <= columns; ++j) {
      for (Index pair = 0; pair < classes_ * classes_; ++pair) {
        whole(place(pair / classes_, j), place(pair % classes_, j)) += diagonal[j];
      }
    }
    return whole;
  }

  // Free intercepts need each class's probabilities to add up to its own costs. Mixing a little of
  // one distribution into every row's does that, and entropy is concave. The first column becomes
  // Σ α z at that dual point, and the second what it lacks of the true sum.
  void balance(Sums& sums) const {
    const Matrix dual_weights = sums.vectors.leftCols(classes_);
    const Vector totals = class_sums_.bottomRows<1>().transpose();
    const Vector surplus = -dual_weights.bottomRows<1>().transpose();
    const double share =
        has_intercept_ ? std::max(0.0, surplus.cwiseQuotient(totals + surplus).maxCoeff()) : 0.0;
    Matrix feasible = dual_weights;
    if (has_intercept_) {
      const Vector mixed_in = (share * totals - (1.0 - share) * surplus) / totals.sum();
      feasible += share * (class_sums_ - dual_weights) -
                  product(class_sums_.rowwise().sum(), mixed_in.transpose());
    }
    sums.scalars[Sums::kDualTerms] *= 1.0 - share;
    sums.vectors.resize(width(), 2);
    sums.vectors << stacked(feasible), stacked(dual_weights - feasible);
  }

  RowSweep* sweep_;
  Index classes_;
  std::vector<Index> mean_classes_;
  bool has_intercept_;
  Matrix class_sums_;  ///< Σ cost z for each class
  // A padded row for each row, as of the last derivatives():
  Matrix scores_;
  Matrix rivals_;  ///< q, with a zero for the row's own class
  Vector duals_;
  Vector curvatures_;
  Matrix changes_;  ///< of the scores, along the last direction
};

}  // namespace

Matrix by_class(const Vector& model, Index classes) {
  const Index columns = model.size() / classes - 1;
  Matrix parts(columns + 1, classes);
  parts.topRows(columns) = model.head(columns * classes).reshaped(columns, classes);
  parts.row(columns) = model.tail(classes);
  return parts;
}

Vector stacked(const Matrix& columns) {
  Vector model(columns.size());
  model << columns.topRows(columns.rows() - 1).reshaped(), columns.bottomRows<1>().transpose();
  return model;
}

void score_classes(RowSweep& sweep, const Matrix& columns, Matrix& scores) {
  scores.resize(sweep.costs().size(), columns.cols());
  sweep.run(0, Curvature::kNone, [&](const RowBlock& block, Sums& /*sums*/) {
    for (Index k = 0; k < columns.cols(); ++k) {
      sweep.kernels().margins(block, &columns(0, k), &scores(block.first, k));
    }
  });
}

std::unique_ptr<NewtonPasses> softmax_passes(RowSweep& sweep, Index classes,
                                             std::vector<Index> mean_classes, bool has_intercept) {
  return std::make_unique<SoftmaxPasses>(sweep, classes, std::move(mean_classes), has_intercept);
}

}  // namespace fairmargin
