#include "nystroem/landmarks.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <stdexcept>

#include "base/algebra.hpp"
#include "kernel/feature_kernel.hpp"

namespace fairmargin {
namespace {

constexpr Index kCandidatesPerLandmark = 3;
/// Of a candidate's squared norm. With less of it outside the span, it adds only rounding.
constexpr double kLeastNovelty = 1e-9;

struct DrawnRow {
  Index stratum;
  double draw;
  Index row;
  double turn = 0.0;  ///< those with the earliest are taken
};

/// The landmarks, then rows that the dual model uses, then any others.
std::vector<Index> candidates_for(const std::vector<Index>& landmarks,
                                  const std::vector<double>& coefficients, const TrainingSet& data,
                                  Index count, const std::vector<double>& draws) {
  std::vector<Index> rows = SparseVector::of(data.costs).rows;
  const auto last = rows.begin() + std::min<Index>(count, std::ssize(rows));
  std::ranges::partial_sort(rows, last, {}, [&](Index i) {
    const double alpha =
        data.targets.empty() ? coefficients[i] * data.signs[i] : std::abs(coefficients[i]);
    return std::pair(alpha <= 0.0, draws[i]);
  });
  rows.erase(last, rows.end());
  rows.insert(rows.begin(), landmarks.begin(), landmarks.end());
  return rows;
}

}  // namespace

std::vector<Index> covering_landmarks(const Problem& problem, const TrainingSet& data,
                                      const KernelSvmSettings& settings,
                                      const std::vector<double>& draws) {
  const std::span<const Index> strata = settings.landmark_strata;
  if (!strata.empty() && strata.size() != problem.costs.size()) {
    throw std::invalid_argument("The landmarks' strata need one number for each row.");
  }
  std::vector<DrawnRow> drawn_rows;
  for (Index row = 0; row < std::ssize(problem.costs); ++row) {
    if (problem.costs[row] == 0.0) continue;
    const Index i = data.merged_into[row];
    const Index stratum = strata.empty() ? Index{problem.signs[row] > 0} : strata[row];
    drawn_rows.push_back({.stratum = stratum, .draw = draws[i], .row = i});
  }
  const auto identity = [](const DrawnRow& each) { return std::pair(each.stratum, each.draw); };
  std::ranges::sort(drawn_rows, {}, identity);
  drawn_rows.erase(std::ranges::unique(drawn_rows, {}, identity).begin(), drawn_rows.end());

  std::vector<DrawnRow> shortlist;
  Index stratum_count = 0;
  for (auto first = drawn_rows.begin(); first != drawn_rows.end(); ++stratum_count) {
    const auto last =
        std::ranges::upper_bound(first, drawn_rows.end(), first->stratum, {}, &DrawnRow::stratum);
    for (Index rank = 0; rank < std::min<Index>(last - first, settings.landmarks); ++rank) {
      shortlist.emplace_back(first[rank]).turn =
          static_cast<double>(rank) / std::sqrt(static_cast<double>(last - first));
    }
    first = last;
  }
  std::ranges::sort(shortlist, {},
                    [](const DrawnRow& each) { return std::pair(each.turn, each.draw); });
  const Index wanted =
      std::ssize(drawn_rows) <= settings.landmarks
          ? settings.landmarks
          : std::min(std::max(settings.landmarks / 4, stratum_count), settings.landmarks);
  std::vector<Index> landmarks;
  std::set<double> taken;
  for (const DrawnRow& drawn_row : shortlist) {
    if (std::ssize(landmarks) == wanted) break;
    if (taken.insert(drawn_row.draw).second) landmarks.push_back(drawn_row.row);
  }
  return landmarks;
}

// A pivoted Cholesky factorisation of the candidates' kernel matrix. For each candidate, `novelty`
// is the squared norm of its part outside the span so far, and `correlation` that part's product
// with the dual model.
void add_best_landmarks(std::vector<Index>& landmarks, const std::vector<double>& coefficients,
                        const TrainingSet& data, const KernelSvmSettings& settings,
                        const std::vector<double>& draws, Team& team) {
  const Index given = std::ssize(landmarks);
  const Index wanted = std::min(settings.landmarks, data.size());
  if (given >= wanted) return;
  const std::vector<Index> candidates =
      candidates_for(landmarks, coefficients, data, kCandidatesPerLandmark * wanted, draws);
  const Index count = std::ssize(candidates);
  FeatureKernel<double> kernel(settings.kernel, data.rows, data.rows, team);
  const std::array one{1.0};
  Vector correlation = Vector::Zero(count);
  const SparseVector dual_model = SparseVector::of(coefficients);
  kernel.multiply(candidates, dual_model.rows, dual_model.values, correlation.data());
  Vector novelty = Vector::Zero(count);
  for (Index c = 0; c < count; ++c) {
    const Indices row = Indices(candidates).subspan(c, 1);
    kernel.multiply(row, row, one, &novelty[c]);
  }
  const Vector least_novelty = kLeastNovelty * novelty.cwiseAbs();

  Matrix factor(wanted, count);  // transposed, so that each candidate's coordinates are together
  Vector column(count);
  for (Index step = 0, rank = 0; step < wanted; ++step) {
    const auto is_novel = novelty.array() > least_novelty.array();
    Index pivot = step;
    if (step >= given) {
      if (is_novel.select(correlation.array().square() / novelty.array(), -1.0).maxCoeff(&pivot) <
          0.0)
        return;
      landmarks.push_back(candidates[pivot]);
    } else if (!is_novel(pivot)) {
      continue;
    }
    column.setZero();
    kernel.multiply(candidates, Indices(candidates).subspan(pivot, 1), one, column.data());
    const double length = std::sqrt(novelty[pivot]);
    team.for_chunks(count, 256, [&](Index begin, Index end, int /*worker*/) {
      column.segment(begin, end - begin) -= transposed_product(
          factor.block(0, begin, rank, end - begin), factor.col(pivot).head(rank));
    });
    column /= length;
    factor.row(rank++) = column;
    correlation -= correlation[pivot] / length * column;
    novelty -= column.cwiseAbs2();
    novelty[pivot] = 0.0;
  }
}

}  // namespace fairmargin
