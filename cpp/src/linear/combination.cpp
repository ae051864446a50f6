#include "linear/combination.hpp"

#include <algorithm>

#include "linear/rows/local_rows.hpp"

namespace fairmargin {
namespace {

/// On the combination's weights, as a share of all costs. It is for responses that are nearly
/// dependent, whose difference is the folds' noise.
constexpr double kRidgePerCost = 3e-4;
/// By this much the rates in sample may be outside the bounds, as fitting a row biases its score.
constexpr double kSlackInSample = 0.015;
/// Of all costs: the most that holding them to that may cost. A flexible kernel's are hopeless.
constexpr double kPriceOfAgreement = 0.03;

TrainingSet with_columns(Problem problem, const Matrix& columns, Team& team) {
  problem.features = DenseView<double>{.values = columns.data(),
                                       .rows = columns.rows(),
                                       .columns = columns.cols(),
                                       .row_stride = 1,
                                       .column_stride = columns.rows()};
  return {problem, Preparation::kUnshifted, team};
}

SearchResult search(const Problem& problem, const RateBounds& bounds, const Matrix& columns,
                    const Vector& start, Index most_steps, Team& team) {
  return search_combinations(with_columns(problem, columns, team), bounds, start,
                             {.prefers_useful = true, .most_steps = most_steps, .progress = {}},
                             team);
}

template <class Value>
std::vector<Value> twice(std::span<const Value> values, Value offset = {}, Index skipped = 0) {
  std::vector<Value> both(values.begin(), values.end());
  for (const Value value : values.subspan(skipped))
    both.push_back(static_cast<Value>(value + offset));
  return both;
}

/// A problem with every row, mean and band once more: first out of fold, then in sample. Only the
/// first rows' errors count.
struct Doubled {
  Doubled(const Problem& single, const RateBounds& bounds)
      : signs(twice(single.signs)),
        costs(twice(single.costs)),
        targets(twice(single.targets)),
        starts(twice(single.constraints.starts, single.constraints.starts.back(), 1)),
        rows(twice(single.constraints.rows, Index{std::ssize(single.costs)})),
        coefficients(twice(single.constraints.coefficients)),
        band_starts(
            twice(single.constraints.band_starts, single.constraints.band_starts.back(), 1)) {
    for (const double slack : {0.0, kSlackInSample}) {
      for (const auto& [first, count, own] : bounds.bands()) {
        limits.push_back({.max_gap = std::min(1.0, own.max_gap + slack),
                          .min_ratio = std::max(0.0, own.min_ratio - 2 * slack),
                          .at_least = std::max(0.0, own.at_least - slack),
                          .at_most = std::min(1.0, own.at_most + slack),
                          .of_negatives = own.of_negatives});
      }
    }
  }

  [[nodiscard]] Problem problem() const {
    return {.features = {},
            .signs = signs,
            .costs = costs,
            .constraints = {.starts = starts,
                            .rows = rows,
                            .coefficients = coefficients,
                            .band_starts = band_starts},
            .targets = targets};
  }

  std::vector<std::int8_t> signs;
  std::vector<double> costs;
  std::vector<double> targets;
  std::vector<Index> starts;
  std::vector<Index> rows;
  std::vector<double> coefficients;
  std::vector<Index> band_starts;
  std::vector<RateLimits> limits;
};

}  // namespace

SearchResult search_combinations(const TrainingSet& data, const RateBounds& bounds,
                                 const Vector& start, SearchSettings settings, Team& team) {
  LocalRows rows(data, team);
  settings.ridge = kRidgePerCost * as_vector(data.costs).sum();
  return search_within(bounds, *rows.passes.rates, start, settings, team);
}

bool keeps_bounds(const Problem& problem, const std::vector<double>& scores,
                  const RateBounds& bounds, Team& team) {
  return search(problem, bounds, as_vector(scores), Vector::Unit(2, 0), 0, team).is_start;
}

// The search can meet the bounds by the luck of the folds' own models, which the model that is
// returned does not share. Its rates in sample show that, so they are bounded too where they can
// be.
Vector combine_within(const Problem& problem, const RateBounds& bounds, const Matrix& held_out,
                      const Matrix& fitted, Team& team) {
  const Vector free = Vector::Unit(held_out.cols() + 1, 0);
  const SearchResult first = search(problem, bounds, held_out, free, -1, team);
  if (!first.is_useful_and_within) return first.model;

  Doubled doubled(problem, bounds);
  const RateBounds both_bounds(doubled.problem(), doubled.limits);
  std::fill(doubled.costs.begin() + held_out.rows(), doubled.costs.end(), 0.0);
  Matrix both(2 * held_out.rows(), held_out.cols());
  both << held_out, fitted;
  if (search(doubled.problem(), both_bounds, both, first.model, 0, team).is_start)
    return first.model;
  const SearchResult second = search(doubled.problem(), both_bounds, both, free, -1, team);
  const bool is_better =
      second.is_useful_and_within && second.errors < first.errors + kPriceOfAgreement;
  return is_better ? second.model : first.model;
}

ClassSearchResult search_class_combinations(const TrainingSet& data, const RateBounds& bounds,
                                            std::vector<Index> mean_classes, const Matrix& start,
                                            Team& team) {
  RowSweep rows(data, team);
  return search_classes({.rows = &rows, .bounds = &bounds, .mean_classes = std::move(mean_classes)},
                        start,
                        {.ridge = kRidgePerCost * as_vector(data.costs).sum(), .progress = {}});
}

bool keeps_class_bounds(const Problem& problem, const Matrix& scores, const RateBounds& bounds,
                        Team& team) {
  const TrainingSet data = with_columns(problem, scores, team);
  RowSweep rows(data, team);
  const ClassRules rules{
      .rows = &rows, .bounds = &bounds, .mean_classes = mean_classes(problem.constraints)};
  return ClassRates(rules, Matrix::Identity(problem.classes + 1, problem.classes)).excess() <= 0.0;
}

Matrix combine_classes_within(const Problem& problem, const RateBounds& bounds,
                              const Matrix& held_out, const Matrix& fitted, Team& team) {
  const Matrix free = Matrix::Identity(held_out.cols() + 1, problem.classes);
  const std::vector<Index> owners = mean_classes(problem.constraints);
  const ClassSearchResult first =
      search_class_combinations(with_columns(problem, held_out, team), bounds, owners, free, team);
  if (!first.is_within) return first.model;

  Doubled doubled(problem, bounds);
  const RateBounds both_bounds(doubled.problem(), doubled.limits);
  std::fill(doubled.costs.begin() + held_out.rows(), doubled.costs.end(), 0.0);
  Matrix both(2 * held_out.rows(), held_out.cols());
  both << held_out, fitted;
  const ClassSearchResult second =
      search_class_combinations(with_columns(doubled.problem(), both, team), both_bounds,
                                twice<Index>(owners), first.model, team);
  return second.is_within && second.errors < first.errors + kPriceOfAgreement ? second.model
                                                                              : first.model;
}

std::vector<double> combined(const Matrix& columns, const Vector& weights) {
  const Vector scores =
      product(columns, weights.head(columns.cols())).array() + weights[columns.cols()];
  return {scores.begin(), scores.end()};
}

}  // namespace fairmargin
