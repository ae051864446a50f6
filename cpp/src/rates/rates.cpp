#include "rates/rates.hpp"

#include <algorithm>

namespace fairmargin {
namespace {

bool predicts_positive(double score) {
  return score > 0;
}

double rate_of(std::span<const Index> rows, std::span<const double> coefficients,
               std::span<const double> scores) {
  double rate = 0.0;
  for (std::size_t k = 0; k < rows.size(); ++k) {
    rate += coefficients[k] * static_cast<double>(predicts_positive(scores[rows[k]]));
  }
  return rate;
}

template <class Signs>
double error_cost_of(const Signs& signs, std::span<const double> costs,
                     std::span<const double> scores) {
  double total = 0.0;
  for (std::size_t row = 0; row < scores.size(); ++row) {
    total += costs[row] * static_cast<double>(predicts_positive(scores[row]) != (signs[row] > 0));
  }
  return total;
}

}  // namespace

Rates measure_rates(const Problem& problem, std::span<const double> scores) {
  const Constraints& means = problem.constraints;
  Rates rates{.values = Vector(std::max<Index>(0, std::ssize(means.starts) - 1)),
              .error_cost = error_cost_of(problem.signs, problem.costs, scores)};
  for (Index k = 0; k < rates.values.size(); ++k) {
    const Index first = means.starts[k];
    const Index count = means.starts[k + 1] - first;
    rates.values[k] =
        rate_of(means.rows.subspan(first, count), means.coefficients.subspan(first, count), scores);
  }
  return rates;
}

Rates measure_rates(const TrainingSet& data, std::span<const double> scores) {
  Rates rates{.values = Vector(std::ssize(data.means)),
              .error_cost = error_cost_of(data.signs, data.costs, scores)};
  for (Index k = 0; k < rates.values.size(); ++k) {
    rates.values[k] = rate_of(data.means[k].rows, data.means[k].coefficients, scores);
  }
  return rates;
}

}  // namespace fairmargin
