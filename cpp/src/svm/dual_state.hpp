#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "fairmargin/execution.hpp"

namespace fairmargin {

struct TrainingSet;

/// The variables of the SVM dual, written as βᵢ = yᵢ αᵢ so that the labels only move the bounds:
///
///     maximise yᵀβ - ½ βᵀKβ   subject to  lower ≤ β ≤ upper,  Σβ = 0.
///
/// The slope in βᵢ is the *residual* yᵢ - (Kβ)ᵢ. At the optimum no variable that can rise has a
/// larger residual than one that can fall, and the intercept lies between the two sets.
///
/// In regression a row has a variable for each edge of the tube, of which at most one is not zero.
/// So βᵢ stands for that one: its sign says which, and yᵢ is that edge. A row at zero is *idle*,
/// and may turn to face the other edge.
struct DualState {
  /// Starts from β = 0, with the data's costs multiplied by `cost_scale`.
  DualState(const TrainingSet& data, double cost_scale);

  /// Takes the nearest feasible β to these alphas. The scores must then be recomputed.
  void start_from(std::span<const double> alpha);

  /// Multiplies the bounds by `factor`, and β and the scores too where that is the better start.
  /// `squared_norm` is that of the model which β stands for.
  void rescale(double factor, double squared_norm);

  [[nodiscard]] Index size() const { return std::ssize(beta); }
  [[nodiscard]] bool can_rise(Index i) const { return beta[i] < upper[i]; }
  [[nodiscard]] bool can_fall(Index i) const { return beta[i] > lower[i]; }
  [[nodiscard]] bool is_free(Index i) const { return can_rise(i) && can_fall(i); }

  [[nodiscard]] double linear_term(Index i) const { return targets[i] - tube * signs[i]; }
  [[nodiscard]] bool is_idle(Index i) const { return beta[i] == 0.0 && lower[i] < upper[i]; }

  /// For an idle row. Returns by how much its residual grows.
  double turn(Index i) {
    lower[i] = -std::exchange(upper[i], -lower[i]);
    signs[i] = -signs[i];
    return -2.0 * tube * signs[i];
  }

  /// yᵀβ
  [[nodiscard]] double linear_part() const;

  bool is_regression;
  double tube;
  std::vector<double> targets;  ///< for classes, the signs
  std::vector<double> signs;
  std::vector<double> lower;
  std::vector<double> upper;
  std::vector<double> beta;
  std::vector<double> scores;  ///< Kβ: without the intercept or the constraints' part
};

/// The extreme residuals, which say how far a set of variables is from optimal.
struct Violation {
  double highest_rising = -std::numeric_limits<double>::infinity();
  double lowest_falling = std::numeric_limits<double>::infinity();

  [[nodiscard]] double width() const { return highest_rising - lowest_falling; }
  [[nodiscard]] double middle() const { return 0.5 * (highest_rising + lowest_falling); }
};

/// Zero or infinity, to rule a residual out of a search without a branch, which would be
/// mispredicted half the time.
inline double infinity_unless(bool allowed) {
  constexpr auto kInfinity = std::bit_cast<std::uint64_t>(std::numeric_limits<double>::infinity());
  return std::bit_cast<double>(kInfinity & (static_cast<std::uint64_t>(allowed) - 1));
}

}  // namespace fairmargin
