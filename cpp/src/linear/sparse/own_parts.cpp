// Approximate leave-one-out (Rad and Maleki, 2020): one Newton step on the support, from the
// optimum of all rows towards that of all but one. With H the Hessian there, less what the bands'
// face holds still, a row has the *span* s = xᵀH⁻¹x. If it pulls on the model with the coefficient
// c, and its loss has the curvature h, its score falls by c s / (1 - h s). It also leaves its
// means, and the model moves to keep those in their bands.
#include "linear/sparse/own_parts.hpp"

#include <algorithm>
#include <cmath>

#include "linear/sparse/support.hpp"
#include "rates/folds.hpp"

namespace fairmargin {
namespace {

/// A row whose leverage h s is above this may take a weight to zero as it leaves, which one step
/// cannot show. Such rows may be this share of all costs, and of each mean, since that bounds
/// their part in a rate. Nothing bounds it in a regression's mean.
constexpr double kHighLeverage = 0.5;
constexpr double kMostShareOfHighLeverage = 0.005;
/// Without a row that is more of its mean, the constraint itself is another.
constexpr double kLargestShareOfMean = 0.1;
/// Five folds cost about so many passes over all columns.
constexpr double kPassesOfFolds = 100.0;
constexpr double kRoundingInHessian = 1e-10;

/// Of a symmetric matrix.
double quadratic_form(const Matrix& matrix, const Row<double>& row, bool is_dense) {
  const Index last = matrix.rows() - 1;
  double total = matrix(last, last) + 2.0 * dot(row, &matrix(0, last));
  const Eigen::Map<const Vector> values(row.values, row.size);
  for (Index k = 0; k < row.size; ++k) {
    const auto column = matrix.col(row.columns[k]);
    const double earlier =
        is_dense ? column.head(k).dot(values.head(k))
                 : dot({.columns = row.columns, .values = row.values, .size = k}, column.data());
    total += values[k] * (2.0 * earlier + column[row.columns[k]] * values[k]);
  }
  return total;
}

double score_of(const Row<double>& row, const Eigen::Ref<const Vector>& model) {
  return dot(row, model.data()) + model[model.size() - 1];
}

/// Each row's loss's descent in its score, and its curvature.
std::pair<Vector, Vector> loss_terms_of(RowSweep& rows, MarginLoss loss,
                                        const std::vector<double>& scores) {
  const TrainingSet& data = rows.data();
  Vector descents(data.size());
  Vector curvatures(data.size());
  rows.run(0, Curvature::kNone, [&](const RowBlock& block, Sums& /*sums*/) {
    const BlockValues margins = weights_for(block, [&](Index i) {
      return data.signs[i] * scores[i] - (data.targets.empty() ? 0.0 : data.targets[i]);
    });
    BlockTerms terms;
    rows.loss_terms(loss, block, margins.data(), terms.out());
    descents.segment(block.first, block.count) =
        head(terms.duals.data(), block).cwiseProduct(head(block.signs, block));
    curvatures.segment(block.first, block.count) = head(terms.curvatures.data(), block);
  });
  return {descents, curvatures};
}

}  // namespace

std::vector<double> sparse_own_parts(const TrainingSet& data, const LinearSettings& settings,
                                     MarginLoss loss, Team& team) {
  const Index width = data.rows->columns() + 1;
  Vector whole = Eigen::Map<const Vector>(settings.warm_start.data(), width);
  whole[width - 1] += dot(data.shift.as_row(), whole.data());
  const std::vector<Index> columns = support_of(whole);
  const auto size = static_cast<double>(columns.size() + 1);
  const auto budget = kPassesOfFolds * static_cast<double>(data.size() * data.rows->mean_size());
  if (loss == MarginLoss::kHinge || !settings.has_intercept || size * size * size > budget)
    return {};
  const TrainingSet narrow = data.narrowed(columns, team);
  RowSweep rows(narrow, team);
  if (rows.work(Curvature::kFull) > budget) return {};

  const Vector model = whole(with_intercept(columns, width));
  const auto passes = local_newton_passes(rows);
  LinearSettings unsigned_settings = settings;
  unsigned_settings.signs = {};
  const LinearFit fit = begin_fit(*passes, narrow.bands, unsigned_settings, team);
  Sums sums = passes->derivatives(loss, model, Curvature::kFull);
  sums.curvature.diagonal().head(model.size() - 1).array() += fit.form.ridge;
  const Cholesky factor(sums.curvature,
                        (kRoundingInHessian * sums.curvature.diagonal()).cwiseMax(1e-150), team);
  const Matrix root = factor.inverse_lower(team);
  Matrix inverse = transposed_product(root, root);

  // At the optimum, the multipliers balance what the loss and the penalty leave.
  Vector multipliers(0);
  Matrix responses(model.size(), 0);  // of the model, to a unit's fall in each mean
  if (fit.bands.means() > 0) {
    Vector descent = sums.vectors.rowwise().sum() - fit.form.penalty_slope(model);
    descent.head(columns.size()) -= fit.form.lasso * model.head(columns.size()).cwiseSign();
    const Matrix moves = product(inverse, fit.normals);
    BandSolver bands(fit.bands, team);
    bands.set_gram_of(product(root, fit.normals), 1e-14);
    multipliers = bands.solve(fit.means_at(model) + transposed_product(moves, descent));
    const Matrix held = product(moves, bands.face_basis().transpose());
    inverse -= product(held, held.transpose());
    responses = product(held, bands.face_basis());
  }

  const std::vector<double> scores = rows.scores(model);
  const std::vector<double> copies = chance_copies(data, team);
  auto [pulls, curvatures] = loss_terms_of(rows, loss, scores);
  Vector shifts = Vector::Zero(narrow.size());
  for (Index k = 0; k < multipliers.size(); ++k) {
    const auto& [members, shares] = narrow.means[k];
    const double mean = narrow.means[k].of(scores.data());
    for (std::size_t entry = 0; entry < members.size(); ++entry) {
      const Index i = members[entry];
      if (std::abs(shares[entry]) > kLargestShareOfMean * copies[i]) return {};
      const double share = shares[entry] / (1.0 - shares[entry] / copies[i]);  // of the others'
      pulls[i] -= multipliers[k] * share;
      shifts[i] += share * (scores[i] - mean) * score_of((*narrow.rows)[i], responses.col(k));
    }
  }

  std::vector<double> parts(narrow.size());
  std::vector<double> is_high(narrow.size());
  team.for_chunks(narrow.size(), 256, [&](Index begin, Index end, int /*worker*/) {
    for (Index i = begin; i < end; ++i) {
      const double span = quadratic_form(inverse, (*narrow.rows)[i], narrow.rows->dense());
      const double leverage = curvatures[i] * span / copies[i];
      is_high[i] = leverage < kHighLeverage ? 0.0 : 1.0;
      parts[i] =
          (pulls[i] * span - shifts[i]) / copies[i] / (1.0 - std::min(leverage, kHighLeverage));
    }
  });
  double share = as_vector(is_high).dot(as_vector(narrow.costs)) / as_vector(narrow.costs).sum();
  for (const ScoreMean& mean : narrow.means) share = std::max(share, mean.of(is_high.data()));
  const double allowed = loss == MarginLoss::kSquared ? 0.0 : kMostShareOfHighLeverage;
  const bool is_trusted = share <= allowed && as_vector(parts).allFinite();
  return is_trusted ? narrow.expand(parts) : std::vector<double>{};
}

}  // namespace fairmargin
