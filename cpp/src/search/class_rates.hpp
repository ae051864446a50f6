#pragma once

#include <vector>

#include "linear/rows/row_sweep.hpp"
#include "rates/rate_bounds.hpp"

namespace fairmargin {

/// Whose rates are bounded, in a model with a score for each class.
struct ClassRules {
  RowSweep* rows;  ///< whose targets are classes
  const RateBounds* bounds;
  std::vector<Index> mean_classes;
};

/// A linear model, one class after another, and what its predictions come to.
class ClassRates {
 public:
  ClassRates(const ClassRules& rules, Vector model);

  /// Moves the intercepts, one at a time, to where the errors plus `price` times the excess are
  /// least. Thresholds are tried up to a few bandwidths away, and beyond all rows.
  void polish(double bandwidth, double price);

  /// The lead over the runner-up that this share of the costs lies within.
  [[nodiscard]] double lead_holding(double share) const;

  [[nodiscard]] const Vector& model() const { return model_; }
  [[nodiscard]] const Matrix& scores() const { return scores_; }
  [[nodiscard]] const Vector& rates() const { return rates_; }
  /// As a share of all costs.
  [[nodiscard]] double errors() const { return errors_; }
  /// As RateBounds::excess.
  [[nodiscard]] double excess() const { return rules_->bounds->excess(rates_); }

 private:
  void measure();
  [[nodiscard]] double best_shift(Index moved, double bandwidth, double price) const;

  const ClassRules* rules_;
  Vector model_;
  Matrix scores_;
  // For each row:
  std::vector<Index> winners_;
  std::vector<Index> runners_up_;
  Vector rates_;
  double errors_ = 0.0;
};

}  // namespace fairmargin
