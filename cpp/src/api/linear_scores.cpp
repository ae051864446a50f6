#include <cmath>
#include <stdexcept>

#include "data/rows.hpp"
#include "fairmargin/linear.hpp"

namespace fairmargin {

std::vector<double> linear_scores(const MatrixView& features, std::span<const double> weights,
                                  double intercept, const Execution& execution) {
  check_layout(features);
  if (std::ssize(weights) != column_count(features)) {
    throw std::invalid_argument("The model's coefficients and X do not have matching shapes.");
  }
  Team team(execution);
  const Shift none;
  std::vector<RowReader> readers(team.size(), RowReader(features, none));
  std::vector<double> scores(row_count(features));
  const Index chunk = 1 + (Index{1} << 18) / stored_per_row(features);
  team.for_chunks(std::ssize(scores), chunk, [&](Index begin, Index end, int worker) {
    for (Index row = begin; row < end; ++row) {
      scores[row] = dot(readers[worker].read(row), weights.data()) + intercept;
      if (!std::isfinite(scores[row])) {
        throw std::invalid_argument(
            "The scores overflow. X needs scaling like the training rows, or the model is "
            "damaged.");
      }
    }
  });
  return scores;
}

}  // namespace fairmargin
