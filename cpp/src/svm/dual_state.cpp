#include "svm/dual_state.hpp"

#include <algorithm>
#include <numeric>

#include "data/training_set.hpp"

namespace fairmargin {

DualState::DualState(const TrainingSet& data, double cost_scale)
    : is_regression(!data.targets.empty()),
      tube(data.tube),
      targets(is_regression ? data.targets : data.signs),
      signs(data.signs),
      lower(data.size()),
      upper(data.size()),
      beta(data.size()),
      scores(data.size()) {
  for (Index i = 0; i < size(); ++i) {
    (signs[i] > 0 ? upper[i] : lower[i]) = signs[i] * data.costs[i] * cost_scale;
  }
}

double DualState::linear_part() const {
  double total = 0.0;
  for (Index i = 0; i < size(); ++i) total += beta[i] * linear_term(i);
  return total;
}

void DualState::start_from(std::span<const double> alpha) {
  for (Index i = 0; i < size(); ++i) {
    const double cost = upper[i] - lower[i];
    beta[i] = signs[i] * (alpha[i] > cost * (1.0 - 1e-12) ? cost : std::max(0.0, alpha[i]));
  }
  // The heavier class gives up its excess, from its free variables first.
  double excess = std::accumulate(beta.begin(), beta.end(), 0.0);
  for (const bool only_free : {true, false}) {
    for (Index i = 0; i < size(); ++i) {
      if (beta[i] * excess <= 0.0 || (only_free && !is_free(i))) continue;
      if (!only_free && std::abs(excess) < 1e-12 * std::abs(beta[i])) return;
      const double cut = signs[i] * std::min(std::abs(beta[i]), std::abs(excess));
      beta[i] -= cut;
      excess -= cut;
    }
  }
}

void DualState::rescale(double factor, double squared_norm) {
  // The dual at tβ is t Σα - ½ t² ‖w‖². While most variables sit at their costs it grows with t.
  // Near a hard margin β hardly depends on the costs, and scaling it would spoil a good start.
  const double alpha_total = linear_part();
  const bool scales_beta = factor < 1.0 || 2.0 * alpha_total > (1.0 + factor) * squared_norm;
  for (Index i = 0; i < size(); ++i) {
    lower[i] *= factor;
    upper[i] *= factor;
    beta[i] *= scales_beta ? factor : 1.0;
    scores[i] *= scales_beta ? factor : 1.0;
  }
}

}  // namespace fairmargin
