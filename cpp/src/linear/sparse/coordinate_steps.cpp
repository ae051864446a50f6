// No single weight can move within the bands. So they are held by the method of multipliers: within
// an epoch they are a quadratic penalty, and after it the multipliers are renewed.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "linear/sparse/step.hpp"

namespace fairmargin {
namespace {

/// The penalty's curvature across the bands, over the loss's own.
constexpr double kBandStiffness = 10.0;
/// After so many epochs, conjugate gradients take a turn of at most so many products.
constexpr int kEpochsPerTurn = 3;
constexpr int kMostProductsInTurn = 300;
/// Of a step on which weights stop at zero, over one on which none would.
constexpr double kLongestBentStep = 4.0;
constexpr double kRoundingInCurvature = 1e-10;
/// Of the rows' mean curvature, both in all and for each unit of cost. Rows with less count only on
/// H's diagonal. Where the loss is quadratic or flat, that leaves H exact.
constexpr double kNegligibleCurvature = 0.05;
constexpr Index kRowsTransposedAtOnce = 8;

}  // namespace

/// The step's problem with the bands' penalty, which is ½ ‖strain‖².
struct CoordinateSteps::Epoch {
  const StepProblem& problem;
  Vector x;
  Vector damping{};  ///< with the curvature of the rows that are left out
  Vector curvatures{};
  Vector descent{};  ///< at the model, with the multipliers' part
  Matrix pulls{};
  Vector strain{};  ///< pulls (x - the epoch's first x)
};

Vector CoordinateSteps::transpose_curved_rows() {
  const Rows<double>& data = *rows_->data().rows;
  const auto curvatures = rows_->curvatures().head(data.size());
  const Vector per_cost = curvatures.array() / rows_->costs().head(data.size()).array().max(1e-300);
  const double least = kNegligibleCurvature * curvatures.mean();
  const double least_per_cost = kNegligibleCurvature * per_cost.mean();
  std::vector<Index> kept = index_range(data.size());
  std::erase_if(kept,
                [&](Index i) { return curvatures[i] <= least && per_cost[i] <= least_per_cost; });
  const Index count = std::ssize(kept);
  const Vector roots = curvatures(kept).cwiseSqrt();
  score_changes_.setZero(count);
  starts_.assign(rows_->width() + 1, data.dense() ? count : 0);
  for (Index i = 0; i < count && !data.dense(); ++i) {
    const Row<double>& row = data[kept[i]];
    for (Index k = 0; k < row.size; ++k) ++starts_[row.columns[k] + 1];
  }
  starts_.front() = 0;
  starts_.back() = count;
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  if (values_.size() < starts_.back()) values_.resize(starts_.back());
  values_.segment(starts_.back() - count, count) = roots;
  if (data.dense()) {
    for (Index first = 0; first < count; first += kRowsTransposedAtOnce) {
      const Index last = std::min(count, first + kRowsTransposedAtOnce);
      for (Index j = 0; j < data.columns(); ++j) {
        for (Index i = first; i < last; ++i)
          values_[j * count + i] = roots[i] * data[kept[i]].values[j];
      }
    }
  } else {
    entry_rows_.resize(values_.size());
    std::vector<Index> next = starts_;
    for (Index i = 0; i < count; ++i) {
      const Row<double> row = data[kept[i]];
      for (Index k = 0; k < row.size; ++k) {
        const Index place = next[row.columns[k]]++;
        entry_rows_[place] = static_cast<Column>(i);
        values_[place] = roots[i] * row.values[k];
      }
    }
  }
  Vector diagonal(rows_->width());
  for (Index j = 0; j < diagonal.size(); ++j)
    diagonal[j] = values_.segment(starts_[j], starts_[j + 1] - starts_[j]).squaredNorm();
  return diagonal;
}

inline double CoordinateSteps::column_product(Index column, const Vector& scores) const {
  const Index first = starts_[column];
  const Index end = starts_[column + 1];
  if (end - first == scores.size()) return values_.segment(first, scores.size()).dot(scores);
  double even = 0.0;
  double odd = 0.0;
  Index k = first;
  for (; k + 2 <= end; k += 2) {
    even += values_[k] * scores[entry_rows_[k]];
    odd += values_[k + 1] * scores[entry_rows_[k + 1]];
  }
  return even + odd + (k < end ? values_[k] * scores[entry_rows_[k]] : 0.0);
}

inline void CoordinateSteps::add_column(Index column, double factor, Vector& scores) const {
  const Index first = starts_[column];
  const Index size = starts_[column + 1] - first;
  if (size == scores.size()) {
    scores += factor * values_.segment(first, size);
    return;
  }
  for (Index k = first; k < first + size; ++k) scores[entry_rows_[k]] += factor * values_[k];
}

inline double CoordinateSteps::descent_of(Index j, const Epoch& at) const {
  return at.descent[j] - column_product(j, score_changes_) - at.pulls.col(j).dot(at.strain) -
         at.damping[j] * (at.x[j] - at.problem.model[j]);
}

inline double CoordinateSteps::residual_of(Index j, const Epoch& at) const {
  return descent_of(j, at) - std::copysign(at.problem.fit.prices.of(j, at.x[j]), at.x[j]);
}

inline double CoordinateSteps::move_to(Index j, double weight, Epoch& at) {
  const double change = weight - std::exchange(at.x[j], weight);
  if (change == 0.0) return 0.0;
  add_column(j, change, score_changes_);
  at.strain += change * at.pulls.col(j);
  return change;
}

double CoordinateSteps::sweep(std::vector<Index>& active, Epoch& at) {
  // Columns that are all alike, as counts are, make a fixed order slow. Written out, since
  // std::shuffle differs between standard libraries.
  for (std::size_t k = active.size(); k > 1; --k) std::swap(active[k - 1], active[random_() % k]);
  double gain = 0.0;
  for (const Index j : active) {
    const double pulled = at.curvatures[j] * at.x[j] + descent_of(j, at);
    const double change =
        move_to(j, at.problem.fit.prices.shrunk(j, pulled) / at.curvatures[j], at);
    gain += at.curvatures[j] * change * change;
  }
  return gain;
}

// The problem is quadratic between the lengths at which weights reach zero. At each, the weight's
// column leaves the slope and the curvature.
bool CoordinateSteps::descend_along(Vector& direction, double slope, const std::vector<Index>& face,
                                    Epoch& at) {
  Vector scores = Vector::Zero(score_changes_.size());
  for (const Index j : face) add_column(j, direction[j], scores);
  Vector strain = combination_of(at.pulls, direction);
  double curvature =
      scores.squaredNorm() + strain.squaredNorm() + at.damping.dot(direction.cwiseAbs2());
  if (!(slope / curvature > 0.0) || !std::isfinite(slope / curvature)) return false;
  const double least_curvature = kRoundingInCurvature * curvature;
  const double longest = kLongestBentStep * slope / curvature;
  std::vector<std::pair<double, Index>> stops;
  for (const Index j : face) {
    if (at.x[j] * (at.x[j] + longest * direction[j]) < 0.0 && !at.problem.fit.prices.is_free(j))
      stops.emplace_back(-at.x[j] / direction[j], j);
  }
  std::ranges::sort(stops);
  double length = 0.0;
  for (const auto& [stop, j] : stops) {
    if (slope <= (stop - length) * curvature) break;
    slope -= (stop - std::exchange(length, stop)) * curvature;
    const double pace = std::exchange(direction[j], 0.0);
    const double image =
        column_product(j, scores) + at.pulls.col(j).dot(strain) + at.damping[j] * pace;
    slope -= pace * (residual_of(j, at) - length * image);
    curvature += pace * (pace * at.curvatures[j] - 2.0 * image);
    move_to(j, 0.0, at);
    add_column(j, -pace, scores);
    strain -= pace * at.pulls.col(j);
    if (curvature <= least_curvature) break;
  }
  if (curvature > least_curvature && slope > 0.0)
    length = std::min(longest, length + slope / curvature);
  at.x += length * direction;
  score_changes_ += length * scores;
  at.strain += length * strain;
  return true;
}

// Columns that are nearly dependent leave valleys that single weights only creep along. These
// steps are Polak and Ribière's, and a weight that reaches zero stays there.
int CoordinateSteps::conjugate_gradients(std::vector<Index> face, double enough, Epoch& at) {
  const Prices& prices = at.problem.fit.prices;
  Vector residual = Vector::Zero(at.x.size());
  Vector direction = residual;
  double size = std::numeric_limits<double>::infinity();
  for (int products = 0;; ++products) {
    at.problem.fit.team->poll();
    std::erase_if(face, [&](Index j) { return at.x[j] == 0.0 && !prices.is_free(j); });
    const Vector last = std::exchange(residual, Vector::Zero(at.x.size()));
    for (const Index j : face) residual[j] = residual_of(j, at);
    const Vector scaled = residual.cwiseQuotient(at.curvatures);
    direction = scaled + std::max(0.0, scaled.dot(residual - last) / size) * direction;
    size = residual.dot(scaled);
    if (!(residual.dot(direction) > 0.0)) direction = scaled;
    if (products == kMostProductsInTurn || !(size > enough) ||
        !descend_along(direction, residual.dot(direction), face, at)) {
      return products;
    }
  }
}

Vector CoordinateSteps::step(const StepProblem& problem, const Vector& diagonal, double accuracy,
                             double& epochs, Vector& multipliers) {
  const LinearFit& fit = problem.fit;
  const Vector kept = transpose_curved_rows();
  const Vector damping = problem.damping + (diagonal - kept).cwiseMax(0.0);
  const Vector curvatures = kept + damping;
  const bool has_bands = multipliers.size() > 0;
  BandSolver bands(fit.bands, *fit.team);
  const Vector mobility = (kBandStiffness * curvatures).cwiseSqrt().cwiseInverse();
  if (has_bands) bands.set_gram_of(mobility.asDiagonal() * fit.normals, 1e-14);
  Epoch at{.problem = problem, .x = problem.model, .damping = damping};
  const auto renewed = [&]() -> Vector {
    if (!has_bands) return multipliers;
    return bands.solve(fit.means_at(at.x) + product(bands.gram(), multipliers));
  };

  const Index width = at.x.size();
  std::vector<Index> active = index_range(width);
  double enough = 0.0;
  for (int epoch = 1; epochs > 0.0; ++epoch) {
    fit.team->poll();
    const bool is_whole = std::ssize(active) == width;
    at.descent = problem.descent - product(fit.normals, renewed());
    at.pulls = has_bands ? product(bands.face_basis(), fit.normals.transpose()) : Matrix(0, width);
    at.strain.setZero(at.pulls.rows());
    at.curvatures = curvatures + at.pulls.colwise().squaredNorm().transpose();
    double gain = sweep(active, at);
    enough = std::max(enough, accuracy * accuracy * gain);
    const bool takes_turn = epoch % kEpochsPerTurn == 0;
    const int passes = 1 + (takes_turn ? conjugate_gradients(active, 0.5 * enough, at) : 0);
    epochs -= passes * static_cast<double>(active.size()) / static_cast<double>(width);
    const Vector change = renewed() - multipliers;
    multipliers += change;
    if (has_bands) gain += change.dot(product(bands.gram(), change).col(0));
    if (gain <= enough && is_whole) break;
    std::erase_if(active, [&](Index j) { return at.x[j] == 0.0 && !fit.prices.is_free(j); });
    if (gain <= enough || takes_turn || active.empty()) active = index_range(width);
  }
  return at.x;
}

}  // namespace fairmargin
