#include "svm/refinement.hpp"

#include <utility>

#include "kernel/feature_kernel.hpp"
#include "kernel/first_order_errors.hpp"
#include "svm/precision.hpp"

namespace fairmargin {
namespace {

/// In the largest error that was seen: how far from the margin a row's score is still refined.
constexpr double kRefinedReach = 10.0;

}  // namespace

std::shared_ptr<const Rows<float>> float32_rows(const Rows<double>& rows, Team& team) {
  return std::make_shared<const Rows<float>>(
      Rows<float>::gather(rows, index_range(rows.size()), team));
}

void Refinement::start(std::shared_ptr<const Rows<float>> integers) {
  integers_ = std::move(integers);
  has_refined_ = false;
}

bool Refinement::refine(const ActiveSet& active, const Violation& violation,
                        const ConstraintTerm* constraints, double allowed_gap) {
  DualState& state = *state_;
  std::vector<double> coefficients = state.beta;
  std::vector<double> given = state.scores;
  std::vector<double> of_means;
  if (constraints) {
    of_means = data_->constraint_coefficients(span_of(constraints->multipliers()));
    for (Index i = 0; i < state.size(); ++i) coefficients[i] += of_means[i];
    for (Index k = 0; k < active.size(); ++k)
      given[active.rows()[k]] = state.linear_term(active.rows()[k]) - active.residuals()[k];
  }
  FeatureKernel<double> precise(settings_->kernel, data_->rows, data_->rows, *team_);
  const Rounding rounding(coefficients, given, state, true, precise);
  if (!needs_refining(rounding, allowed_gap, settings_->tolerance)) return false;
  if (!std::exchange(has_refined_, true) && integers_ && constraints && !data_->means.empty()) {
    // The constraints' part has most of the model's rows. But it is smooth, so that its errors are
    // nearly all of the first order. If so, only Kβ is left to be made again.
    const Vector errors =
        first_order_errors(settings_->kernel.gamma, *data_->rows, *integers_, of_means, *team_);
    const Vector mended = as_vector(given) - as_vector(state.scores) - errors;
    const Rounding left(of_means, span_of(mended), state, true, precise);
    if (!needs_refining(left, allowed_gap, settings_->tolerance)) {
      coefficients = state.beta;
      given = state.scores;
      for (Index i = 0; i < state.size(); ++i) state.scores[i] -= errors[i];
    }
  }

  const SparseVector model = SparseVector::of(coefficients);
  const std::vector<Index> rows = active.near_margin(violation, kRefinedReach * rounding.on_margin);
  std::vector<double> scores(rows.size());
  if (integers_) {
    const auto wider = float32_rows(*data_->rows, *team_);
    FeatureKernel<float>(settings_->kernel, wider, wider, *team_)
        .multiply(rows, model.rows, model.values, scores.data());
  } else {
    precise.multiply(rows, model.rows, model.values, scores.data());
  }
  for (std::size_t k = 0; k < rows.size(); ++k) state.scores[rows[k]] += scores[k] - given[rows[k]];
  evaluations_ += std::ssize(rows) * std::ssize(model.rows);
  return true;
}

}  // namespace fairmargin
