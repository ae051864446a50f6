#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <stdexcept>
#include <vector>

#include "fairmargin/problem.hpp"

namespace fairmargin {

/// A model gives each class a score, and predicts the first that has the highest.
///
/// The problem's targets are the rows' classes, from 0. Each band belongs to one class: its means
/// are of that class's score or, as rates, of whether that class is predicted.
struct ClassProblem {
  Problem rows;
  Index classes = 0;
  std::span<const Index> band_classes;

  /// Of all that a TrainingSet does not check.
  void check() const {
    const auto is_class = [&](double label) {
      return 0 <= label && label < static_cast<double>(classes) && label == std::floor(label);
    };
    const Index bands = std::max<Index>(0, std::ssize(rows.constraints.band_starts) - 1);
    if (classes < 2 || rows.targets.size() != rows.costs.size() ||
        std::ssize(band_classes) != bands || !std::ranges::all_of(rows.targets, is_class) ||
        !std::ranges::all_of(band_classes, is_class)) {
      throw std::invalid_argument("Each row and each band needs one of the classes.");
    }
    std::vector<bool> has_cost(classes);
    for (std::size_t row = 0; row < rows.costs.size(); ++row) {
      if (!(rows.costs[row] < 1e-100)) has_cost[static_cast<Index>(rows.targets[row])] = true;
    }
    if (std::ranges::count(has_cost, true) < classes) {
      throw std::invalid_argument(
          "Each class needs a row whose weight times C is at least 1e-100.");
    }
  }

  [[nodiscard]] std::vector<Index> mean_classes() const {
    std::vector<Index> owners;
    for (std::size_t band = 0; band < band_classes.size(); ++band) {
      owners.resize(rows.constraints.band_starts[band + 1], band_classes[band]);
    }
    return owners;
  }
};

/// One class against the rest, as a problem of its own. It borrows the features and the costs.
class OneAgainstRest {
 public:
  OneAgainstRest(const ClassProblem& all, Index label) : whole_(&all.rows) {
    for (const double target : all.rows.targets)
      signs_.push_back(target == static_cast<double>(label) ? 1 : -1);
    const Constraints& given = all.rows.constraints;
    for (std::size_t band = 0; band < all.band_classes.size(); ++band) {
      if (all.band_classes[band] != label) continue;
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
