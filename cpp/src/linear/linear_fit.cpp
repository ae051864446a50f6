#include "linear/linear_fit.hpp"

#include <cmath>
#include <stdexcept>
#include <utility>

namespace fairmargin {

LinearFit::LinearFit(LossPasses& rows, const Bands& mean_bands, Team& threads)
    : LinearFit(mean_bands.means() > 0 ? rows.mean_rows() : Matrix(rows.width(), 0), mean_bands,
                threads) {}

LinearFit::LinearFit(const Matrix& mean_rows, Bands mean_bands, Team& threads)
    : team(&threads),
      bands(std::move(mean_bands)),
      normals(mean_rows.rows(), bands.means()),
      model(Vector::Zero(mean_rows.rows())) {
  const auto magnitudes = mean_rows.rightCols(bands.means()).array();
  for (Index band = 0; band < bands.count(); ++band) {
    const Index first = bands.starts[band];
    for (Index k = first; k < bands.starts[band + 1]; ++k) {
      // Between equal groups only rounding is left, which must not become a constraint.
      const auto difference = mean_rows.col(k).array() - mean_rows.col(first).array();
      const auto magnitude = magnitudes.col(k) + magnitudes.col(first);
      normals.col(k) = (difference.abs() > 1e-12 * magnitude).select(difference, 0.0);
      // Nor must float32's, if the data has been through it and the groups differ by nothing else.
      if ((difference.abs() <= 6e-8 * magnitude).all() && !normals.col(k).isZero(0.0)) {
        zeroed_normals.emplace_back(k, normals.col(k));
        normals.col(k).setZero();
      }
    }
  }
}

LinearFit LinearFit::narrowed(const std::vector<Index>& places) const {
  LinearFit part = *this;
  for (Vector* values : {&part.model, &part.prices.above, &part.prices.below, &part.column_scales,
                         &part.slope_rounding}) {
    *values = Vector((*values)(places));
  }
  part.normals = normals(places, Eigen::seqN(0, normals.cols()));
  part.zeroed_normals.clear();
  return part;
}

Vector LinearFit::means_at(const Vector& candidate) const {
  return transposed_product(normals, candidate);
}

double LinearFit::offer_model(const Vector& candidate, const Sums& sums) {
  const double value = 0.5 * form.product(candidate, candidate) + form.lasso_term(candidate) +
                       sums.scalars[Sums::kLoss];
  if (!std::isfinite(value) && !std::isfinite(objective)) {
    throw std::invalid_argument(
        "The objective overflows. X needs scaling: scale the features, lower C or xi, or raise "
        "alpha.");
  }
  // Of two models that rounding cannot tell apart, the later has the smaller gradient.
  if (value <= objective * (1.0 + 1e-14)) {
    objective = value;
    model = candidate;
  }
  return value;
}

// The free intercept needs both classes' α to have the same sum, so the heavier class is scaled
// down. That keeps α feasible, and as the dual terms are concave and vanish at zero, scaling them
// alike can only lower the bound. The passes of a model with several outputs see to that
// themselves.
Vector LinearFit::offer_dual(const Sums& sums, const Vector& multipliers) {
  const Index weights = sums.vectors.rows() - form.outputs;
  Eigen::Array2d scales(1.0, form.outputs == 1 ? 1.0 : 0.0);
  if (form.outputs == 1 && form.has_intercept) {
    const Eigen::Array2d totals = sums.vectors.row(weights).head<2>().transpose().cwiseAbs();
    scales = (totals > totals.minCoeff()).select(totals.minCoeff() / totals, 1.0);
  }
  Vector descent = scales[0] * sums.vectors.col(0) + scales[1] * sums.vectors.col(1) -
                   product(normals, multipliers);
  const double linear_part = (scales * sums.scalars.segment<2>(Sums::kDualTerms)).sum() -
                             bands.penalty(multipliers.lpNorm<1>());
  Vector unpaid = descent.head(weights);
  if (!prices.empty())
    unpaid = (prices.excess(descent) - slope_rounding).head(weights).cwiseMax(0.0);
  if (form.ridge > 0.0)
    lower_bound = std::max(lower_bound, linear_part - 0.5 * unpaid.squaredNorm() / form.ridge);
  // Or all dual variables shrink alike, until no descent outweighs its price.
  if (form.lasso > 0.0 && unpaid.allFinite()) {
    const double share = form.lasso / (form.lasso + unpaid.lpNorm<Eigen::Infinity>());
    lower_bound = std::max(lower_bound, share * linear_part);
  }
  return descent;
}

double LinearFit::relative_gap() const {
  return std::max(0.0, 1.0 - lower_bound / objective);
}

bool LinearFit::goes_on() {
  team->poll();
  if (progress) progress(iterations, relative_gap());
  if (relative_gap() <= tolerance || out_of_budget()) return false;
  ++iterations;
  return true;
}

Certificate LinearFit::certificate() const {
  Vector means = means_at(model);
  for (const auto& [k, normal] : zeroed_normals) means[k] = normal.dot(model);
  Certificate result{.iterations = iterations,
                     .objective = objective,
                     .duality_gap = relative_gap() * objective,
                     .constraint_residual = bands.excess(means.data())};
  // A tolerance finer than rounding allows counts as met if all that is left is rounding.
  if (relative_gap() > std::max(tolerance, 1e-9)) {
    result.status = out_of_budget() ? Status::kIterationLimit : Status::kPrecisionLimit;
  } else if (result.constraint_residual > std::max(tolerance, 1e-7)) {
    result.status = Status::kPrecisionLimit;
  }
  return result;
}

}  // namespace fairmargin
