#include <algorithm>
#include <cmath>
#include <memory>
#include <tuple>

#include "linear/rows/local_rows.hpp"

namespace fairmargin {
namespace {

class LocalNewtonPasses final : public NewtonPasses {
 public:
  LocalNewtonPasses(RowSweep& sweep, HingeRounding* rounding)
      : sweep_(&sweep),
        rounding_(rounding),
        margins_(sweep.costs().size()),
        margin_changes_(sweep.costs().size()) {}

  [[nodiscard]] Index width() const override { return sweep_->width(); }

  Matrix mean_rows() override {
    const Index count = std::ssize(sweep_->data().means);
    Matrix means = Matrix::Zero(width(), 2 * count);
    sweep_->team().for_each(count, [&](Index k, int /*worker*/) {
      const ScoreMean& mean = sweep_->data().means[k];
      const Rows<double>& rows = *sweep_->data().rows;
      const auto terms = [&](std::size_t entry) {
        const Eigen::Map<const Vector> values(rows[mean.rows[entry]].values, rows.columns());
        return mean.coefficients[entry] * values.array();
      };
      std::size_t entry = 0;
      // Memory serves several rows at once faster than one.
      for (; rows.dense() && entry + 4 <= mean.rows.size(); entry += 4) {
        const auto [a, b, c, d] =
            std::tuple(terms(entry), terms(entry + 1), terms(entry + 2), terms(entry + 3));
        means.col(k).head(rows.columns()).array() += a + b + c + d;
        means.col(count + k).head(rows.columns()).array() += a.abs() + b.abs() + c.abs() + d.abs();
      }
      for (; entry < mean.rows.size(); ++entry) {
        const Row<double>& row = rows[mean.rows[entry]];
        for (Index j = 0; j < row.size; ++j) {
          const double term = mean.coefficients[entry] * row.values[j];
          means(row.columns[j], k) += term;
          means(row.columns[j], count + k) += std::abs(term);
        }
      }
    });
    return means;
  }

  Sums derivatives(MarginLoss loss, const Vector& model, Curvature curvature) override {
    return sweep_->run(2, curvature, [&](const RowBlock& block, Sums& sums) {
      double* margins = &margins_[block.first];
      sweep_->kernels().margins(block, model.data(), margins);
      if (loss == MarginLoss::kSquared) return add_squared_errors(block, curvature, sums);
      BlockTerms terms;
      sweep_->loss_terms(loss, block, margins, terms.out());
      const auto values = head(terms.values.data(), block).array();
      sums.scalars[Sums::kLoss] += values.sum();
      if (rounding_) {
        round_hinge(block, margins, &rounding_->shares[block.first], terms);
        for (Index i = 0; i < block.count; ++i)
          terms.values[i] = terms.duals[i] * (1.0 - margins[i]);  // as the hinge's dual counts it
      }
      // Fenchel's equality gives the conjugate at a slope of the loss.
      add_dual_terms(
          block, values + head(terms.duals.data(), block).array() * head(margins, block).array(),
          sums);
      sweep_->kernels().add_rows(block, terms.duals.data(), sums.vectors.data(), width());
      sweep_->add_curvature(block, terms.curvatures.data(), curvature, sums);
    });
  }

  Vector curvature_product(const Vector& direction) override {
    const Sums total = sweep_->run(1, Curvature::kNone, [&](const RowBlock& block, Sums& sums) {
      BlockValues weights;
      sweep_->kernels().margins(block, direction.data(), weights.data());
      for (Index i = 0; i < block.count; ++i) weights[i] *= sweep_->curvatures()[block.first + i];
      sweep_->kernels().add_rows(block, weights.data(), sums.vectors.data(), 0);
    });
    return total.vectors;
  }

  void set_line(const Vector& direction) override {
    sweep_->run(0, Curvature::kNone, [&](const RowBlock& block, Sums& /*sums*/) {
      sweep_->kernels().margins(block, direction.data(), &margin_changes_[block.first]);
    });
  }

  Sums along(MarginLoss loss, double length) override {
    return sweep_->run(0, Curvature::kNone, [&](const RowBlock& block, Sums& sums) {
      const double* changes = &margin_changes_[block.first];
      BlockValues margins{};
      for (Index i = 0; i < block.count; ++i)
        margins[i] = margins_[block.first + i] + length * changes[i];
      BlockTerms terms;
      if (BlockValues shares; rounding_) {
        round_hinge(block, margins.data(), shares.data(), terms);
      } else {
        sweep_->loss_terms(loss, block, margins.data(), terms.out());
      }
      sums.scalars[Sums::kLoss] += head(terms.values.data(), block).sum();
      sums.scalars[Sums::kSlope] -= head(terms.duals.data(), block).dot(head(changes, block));
    });
  }

 private:
  void round_hinge(const RowBlock& block, const double* margins, double* shares,
                   BlockTerms& terms) const {
    const double sharpness = rounding_->sharpness;
    for (Index i = 0; i < block.count; ++i) {
      const double cost = sweep_->costs()[block.first + i];
      const double centre = rounding_->centres[block.first + i];
      const double unbounded = centre + sharpness * (1.0 - margins[i]);
      shares[i] = std::clamp(unbounded, 0.0, 1.0);
      const double moved = shares[i] - centre;
      terms.values[i] = cost * (shares[i] * (1.0 - margins[i]) - 0.5 * moved * moved / sharpness);
      terms.duals[i] = cost * shares[i];
      terms.curvatures[i] = shares[i] == unbounded ? cost * sharpness : 0.0;
    }
    std::fill(terms.duals.begin() + block.count, terms.duals.end(), 0.0);
    std::fill(terms.curvatures.begin() + block.count, terms.curvatures.end(), 0.0);
  }

  /// Turns the block's margins from scores into errors. A row's class is the sign of its dual.
  void add_squared_errors(const RowBlock& block, Curvature curvature, Sums& sums) {
    const Vector scores = margins_.segment(block.first, block.count);
    margins_.segment(block.first, block.count) -= head(&sweep_->data().targets[block.first], block);
    BlockTerms terms;
    sweep_->loss_terms(MarginLoss::kSquared, block, &margins_[block.first], terms.out());
    std::array<BlockValues, 2> duals{};
    for (Index i = 0; i < block.count; ++i) {
      const int side = terms.duals[i] > 0.0 ? 1 : 0;
      duals[side][i] = terms.duals[i];
      sums.scalars[Sums::kLoss] += terms.values[i];
      sums.scalars[Sums::kDualTerms + side] += terms.values[i] + terms.duals[i] * scores[i];
    }
    for (int side = 0; side < 2; ++side) {
      sweep_->kernels().add_rows(block, duals[side].data(), &sums.vectors(0, side), 0);
    }
    sweep_->add_curvature(block, terms.curvatures.data(), curvature, sums);
  }

  RowSweep* sweep_;
  HingeRounding* rounding_;
  // One padded value a row:
  Vector margins_;
  Vector margin_changes_;
};

}  // namespace

std::unique_ptr<NewtonPasses> local_newton_passes(RowSweep& sweep, HingeRounding* rounding) {
  return std::make_unique<LocalNewtonPasses>(sweep, rounding);
}

}  // namespace fairmargin
