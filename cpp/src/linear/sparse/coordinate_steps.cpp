// No single weight can move within the bands. So they are held by the method of multipliers: within
// an epoch they are a quadratic penalty, and after it the multipliers are renewed.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "linear/sparse/step.hpp"

namespace fairmargin {
namespace {

/// The penalty's curvature across the bands, over the loss's own.
constexpr double kBandStiffness = 10.0;
/// After so many epochs, conjugate gradients take a turn of at most so many products.
constexpr int kEpochsPerTurn = 6;
constexpr int kMostProductsInTurn = 300;

}  // namespace

/// The step's problem with the bands' penalty, which is ½ ‖strain‖².
struct CoordinateSteps::Epoch {
  const StepProblem& problem;
  Vector x;
  Vector curvatures{};
  Vector descent{};  ///< at the model, with the multipliers' part
  Matrix pulls{};
  Vector strain{};  ///< pulls (x - the epoch's first x)
};

CoordinateSteps::CoordinateSteps(const RowSweep& rows) : rows_(&rows), starts_(rows.width() + 1) {
  const Rows<double>& data = *rows.data().rows;
  for (Index i = 0; i < data.size(); ++i) {
    for (Index k = 0; k < data[i].size; ++k) ++starts_[data[i].columns[k] + 1];
  }
  starts_.back() = data.size();
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  entry_rows_.resize(starts_.back());
  values_.resize(starts_.back());
  std::vector<Index> next = starts_;
  const auto append = [&](Index row, Index column, double value) {
    entry_rows_[next[column]] = static_cast<Column>(row);
    values_[next[column]++] = value;
  };
  for (Index i = 0; i < data.size(); ++i) {
    for (Index k = 0; k < data[i].size; ++k) append(i, data[i].columns[k], data[i].values[k]);
    append(i, data.columns(), 1.0);
  }
}

inline double CoordinateSteps::curved_product(Index column, const Vector& scores) const {
  const Index first = starts_[column];
  const Index size = starts_[column + 1] - first;
  if (size == scores.size()) return curved_values_.segment(first, size).dot(scores);
  double total = 0.0;
  for (Index k = first; k < first + size; ++k) total += curved_values_[k] * scores[entry_rows_[k]];
  return total;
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
  return at.descent[j] - curved_product(j, score_changes_) - at.pulls.col(j).dot(at.strain) -
         at.problem.damping[j] * (at.x[j] - at.problem.model[j]);
}

double CoordinateSteps::sweep(std::vector<Index>& active, Epoch& at) {
  // Columns that are all alike, as counts are, make a fixed order slow. Written out, since
  // std::shuffle differs between standard libraries.
  for (std::size_t k = active.size(); k > 1; --k) std::swap(active[k - 1], active[random_() % k]);
  double gain = 0.0;
  for (const Index j : active) {
    const double pulled = at.curvatures[j] * at.x[j] + descent_of(j, at);
    const double moved = at.problem.fit.prices.shrunk(j, pulled) / at.curvatures[j];
    const double change = moved - std::exchange(at.x[j], moved);
    if (change == 0.0) continue;
    add_column(j, change, score_changes_);
    at.strain += change * at.pulls.col(j);
    gain += at.curvatures[j] * change * change;
  }
  return gain;
}

// Columns that are nearly dependent leave valleys that single weights only creep along. These
// steps are Polak and Ribière's, and a weight that reaches zero stays there.
int CoordinateSteps::conjugate_gradients(std::vector<Index> face, double enough, Epoch& at) {
  const Prices& prices = at.problem.fit.prices;
  std::erase_if(face, [&](Index j) { return at.x[j] == 0.0 && !prices.is_free(j); });
  Vector residual = Vector::Zero(at.x.size());
  for (const Index j : face)
    residual[j] = descent_of(j, at) - std::copysign(prices.of(j, at.x[j]), at.x[j]);
  Vector direction = residual.cwiseQuotient(at.curvatures);
  Vector image = Vector::Zero(at.x.size());
  Vector scores(score_changes_.size());
  double size = residual.dot(direction);
  int products = 0;
  for (; products < kMostProductsInTurn && size > enough; ++products) {
    at.problem.fit.team->poll();
    scores.setZero();
    for (const Index j : face) add_column(j, direction[j], scores);
    const Vector strain = combination_of(at.pulls, direction);
    for (const Index j : face) {
      image[j] = curved_product(j, scores) + at.pulls.col(j).dot(strain) +
                 at.problem.damping[j] * direction[j];
    }
    double length = residual.dot(direction) / direction.dot(image);
    if (!(length > 0.0) || !std::isfinite(length)) break;
    Index stopped = -1;
    for (const Index j : face) {
      if (at.x[j] * (at.x[j] + length * direction[j]) >= 0.0 || prices.is_free(j)) continue;
      length = -at.x[j] / direction[j];
      stopped = j;
    }
    at.x += length * direction;
    score_changes_ += length * scores;
    at.strain += length * strain;
    residual -= length * image;
    if (stopped >= 0) {
      at.x[stopped] = residual[stopped] = direction[stopped] = image[stopped] = 0.0;
      std::erase(face, stopped);
    }
    const Vector scaled = residual.cwiseQuotient(at.curvatures);
    direction = scaled + std::max(0.0, -length * scaled.dot(image) / size) * direction;
    size = residual.dot(scaled);
    if (!(residual.dot(direction) > 0.0)) direction = scaled;
  }
  return products;
}

Vector CoordinateSteps::step(const StepProblem& problem, const Vector& diagonal, double accuracy,
                             double& epochs, Vector& multipliers) {
  const LinearFit& fit = problem.fit;
  curved_values_.resize(values_.size());
  for (Index k = 0; k < values_.size(); ++k)
    curved_values_[k] = values_[k] * rows_->curvatures()[entry_rows_[k]];
  score_changes_.setZero(rows_->data().size());
  const Vector curvatures = diagonal + problem.damping;
  const bool has_bands = multipliers.size() > 0;
  BandSolver bands(fit.bands, *fit.team);
  const Vector mobility = (kBandStiffness * curvatures).cwiseSqrt().cwiseInverse();
  if (has_bands) bands.set_gram_of(mobility.asDiagonal() * fit.normals, 1e-14);
  Epoch at{.problem = problem, .x = problem.model};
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
