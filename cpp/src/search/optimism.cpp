#include "search/optimism.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "qp/cholesky.hpp"
#include "rates/rates.hpp"
#include "search/head.hpp"

namespace fairmargin {
namespace {

/// The rows that count as near the boundary, as a share of the rarer class's cost.
constexpr double kBoundaryShare = 0.7;
/// As the search's first step has it, which gives the ridge its usual weight.
constexpr double kMetricScale = 3.5;
/// ∫ρ² / ∫ρ, for rows that are spread evenly around the boundary.
constexpr double kMeanDensity = 0.589;
constexpr double kLeastBandwidth = 1e-12;

/// What one model on the way says of each rate's gradient.
struct SlopeNoise {
  SlopeNoise(RatePasses& rows, const Vector& model, std::span<const double> noise, Team& team) {
    const Index last = model.size() - 1;
    const ScoreHistogram histogram(rows.rate_sums(model, 1.0, Detail::kHistogram).histogram, 1.0);
    histogram.read(ScoreHistogram::kZeroEdge, rates);
    const double bandwidth = std::max(
        kLeastBandwidth,
        histogram.distance_holding(kBoundaryShare * rates.costs.minCoeff() / rates.costs.sum()));
    const PassSums sums = rows.rate_sums(model, bandwidth, Detail::kFullMetric);

    Vector ridge = Vector::Constant(model.size(), kMetricScale * bandwidth);
    ridge[last] = 1e-100;
    const Cholesky factor(sums.metric, ridge, team);
    // The leverages, weighed as in M, add up to its degrees of freedom.
    const double freedom =
        static_cast<double>(model.size()) -
        factor.inverse_lower(team).colwise().squaredNorm().dot(ridge.transpose());
    const double leverage = freedom / sums.metric(last, last);
    whitened = factor.solve_lower(sums.mean_gradients);
    own_terms = kMeanDensity * leverage *
                sums.mean_gradients.row(last).transpose().cwiseAbs().cwiseProduct(
                    Eigen::Map<const Vector>(noise.data(), std::ssize(noise)));
  }

  /// Of rate k, less `other` times the rate `largest`.
  [[nodiscard]] double own_share(Index k, Index largest, double other) const {
    const double whole = (whitened.col(k) - other * whitened.col(largest)).squaredNorm();
    const double own = own_terms[k] + other * own_terms[largest];
    return own < whole ? own / whole : 1.0;
  }

  Rates rates;
  Matrix whitened;
  Vector own_terms;
};

}  // namespace

// The share is the mean of both ends'. A gradient may be all noise at the start, and yet have a
// real part at the end, once the move has turned the model.
double search_optimism(const RateBounds& bounds, RatePasses& rows, const Vector& start,
                       const Vector& found, std::span<const double> noise, Team& team) {
  if (std::ssize(noise) != bounds.shares().size()) {
    throw std::invalid_argument("mean_noise needs one entry for each mean.");
  }
  if (found.size() > kWidestFullMetric) return std::numeric_limits<double>::infinity();
  const SlopeNoise before(rows, start, noise, team);
  const SlopeNoise after(rows, found, noise, team);
  const Vector moves = after.rates.values - before.rates.values;

  double worst = 0.0;
  for (const auto& [first, count, limits] : bounds.bands()) {
    // Each rate is compared with that of the band's largest group, which stands on its own.
    Index largest = 0;
    bounds.shares().segment(first, count).maxCoeff(&largest);
    largest += first;
    for (Index k = first; k < first + count; ++k) {
      const double other = k == largest ? 0.0 : 1.0;
      const double share =
          0.5 * (before.own_share(k, largest, other) + after.own_share(k, largest, other));
      worst = std::max(worst, share * std::abs(moves[k] - other * moves[largest]));
    }
  }
  return worst;
}

}  // namespace fairmargin
