// Problems with many classes.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <stdexcept>
#include <vector>

#include "fairmargin/problem.hpp"

namespace fairmargin {

/// Checks all that a TrainingSet does not.
inline void check_classes(const Problem& problem) {
  const auto is_class = [&](double label) {
    return 0 <= label && label < static_cast<double>(problem.classes) && label == std::floor(label);
  };
  const Constraints& given = problem.constraints;
  const Index bands = std::max<Index>(0, std::ssize(given.band_starts) - 1);
  if (problem.classes < 2 || problem.targets.size() != problem.costs.size() ||
      std::ssize(given.band_classes) != bands || !std::ranges::all_of(problem.targets, is_class) ||
      !std::ranges::all_of(given.band_classes, is_class)) {
    throw std::invalid_argument("Each row and each band needs one of the classes.");
  }
  std::vector<bool> has_cost(problem.classes);
  for (std::size_t row = 0; row < problem.costs.size(); ++row) {
    if (!(problem.costs[row] < 1e-100)) has_cost[static_cast<Index>(problem.targets[row])] = true;
  }
  if (std::ranges::count(has_cost, true) < problem.classes) {
    throw std::invalid_argument("Each class needs a row whose weight times C is at least 1e-100.");
  }
}

/// Each mean's class.
inline std::vector<Index> mean_classes(const Constraints& constraints) {
  std::vector<Index> owners;
  for (std::size_t band = 0; band < constraints.band_classes.size(); ++band) {
    owners.resize(constraints.band_starts[band + 1], constraints.band_classes[band]);
  }
  return owners;
}

/// One class against the rest, as a problem of its own. It borrows the features and the costs.
/// A problem without classes stays as it is.
class OneVsRest {
 public:
  OneVsRest(const Problem& all, Index label) : whole_(&all) {
    for (const double target : all.targets)
      signs_.push_back(target == static_cast<double>(label) ? 1 : -1);
    const Constraints& given = all.constraints;
    for (std::size_t band = 0; band < given.band_classes.size(); ++band) {
      if (given.band_classes[band] != label) continue;
      for (Index mean = given.band_starts[band]; mean < given.band_starts[band + 1]; ++mean) {
        for (Index entry = given.starts[mean]; entry < given.starts[mean + 1]; ++entry) {
          rows_.push_back(given.rows[entry]);
          coefficients_.push_back(given.coefficients[entry]);
        }
        starts_.push_back(std::ssize(rows_));
      }
      band_starts_.push_back(std::ssize(starts_) - 1);
    }
  }

  [[nodiscard]] Problem problem() const {
    if (whole_->classes == 0) return *whole_;
    return {.features = whole_->features,
            .signs = signs_,
            .costs = whole_->costs,
            .constraints = {.starts = starts_,
                            .rows = rows_,
                            .coefficients = coefficients_,
                            .band_starts = band_starts_,
                            .epsilon = whole_->constraints.epsilon}};
  }

 private:
  const Problem* whole_;
  std::vector<std::int8_t> signs_;
  std::vector<Index> starts_{0};
  std::vector<Index> rows_;
  std::vector<double> coefficients_;
  std::vector<Index> band_starts_{0};
};

}  // namespace fairmargin
