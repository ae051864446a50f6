#include <algorithm>
#include <cmath>
#include <optional>

#include "linear/line_search.hpp"
#include "linear/sparse/sparse_solver.hpp"
#include "linear/sparse/step.hpp"

namespace fairmargin {
namespace {

constexpr Index kMostProximalSteps = 2000;
constexpr int kMostIdleSteps = 12;
constexpr int kMostIdleRoughSteps = 3;
constexpr double kIdleGain = 1e-10;
/// The most weights whose Hessian is formed, and so few that it always is.
constexpr Index kLargestFace = 3000;
constexpr Index kSmallFace = 64;
/// Coordinate descent is tried where a factored step costs more epochs than it is expected to take,
/// and for so many times as long in each step. A run that may end early expects the last step's.
constexpr double kUsualEpochs = 15.0;
constexpr double kFewestEpochs = 4.0;
constexpr double kPatience = 3.0;
constexpr double kMostEpochsInStep = 500.0;
/// Rough steps zigzag between a sharp hinge's corners, so after so many they are factored.
constexpr Index kMostRoughSteps = 15;
/// A rough step's accuracy is the root of the last gain, within these.
constexpr double kFinestAccuracy = 0.1;
constexpr double kRoughestAccuracy = 0.3;
/// A factored step's multiply-adds, over the cube of its face, in the units of RowSweep::work.
constexpr double kFactoringWork = 0.2;
constexpr double kShareOfZerosTried = 0.2;

// Levenberg's damping, for directions in which few rows have any curvature. It grows after a step
// that had to be cut to less than kSeverelyCutStep, and falls after a whole one.
constexpr double kLeastDamping = 1e-13;
constexpr double kDampingFactor = 10.0;
constexpr double kSeverelyCutStep = 0.25;

// A rounded hinge gets new centres, and is made sharper, when a step gains less than this times the
// squared gap, and the descents that outweigh their prices cost the dual less than the gap.
constexpr double kSettledGain = 1e-2;
constexpr double kWidestSettledGap = 0.03;
constexpr double kSharpening = 3.0;
constexpr double kSharpest = 1e4;
/// Relative to the objective, which cannot show a smaller one.
constexpr double kUnmeasurableGain = 1e-14;
/// A smooth loss's step that gains less is taken whole, as rounding could make its line search
/// fail.
constexpr double kUnsearchedGain = 1e-11;
/// After a step that gains less, or that may have been the last, the logistic loss's curvature
/// serves for one more.
constexpr double kGainThatKeepsCurvature = 1e-3;

double epochs_per_factored_step(const RowSweep& rows, const Vector& model) {
  const auto width = static_cast<double>(rows.width());
  const auto support = static_cast<double>((model.array() != 0.0).count());
  const double face = support + kShareOfZerosTried * (width - support);
  return (rows.work(Curvature::kFull) + kFactoringWork * face * face * face) /
         (2 * rows.work(Curvature::kNone));
}

class ProximalNewton {
 public:
  ProximalNewton(LinearFit& fit, RowSweep& rows, MarginLoss loss, ProximalState& state)
      : fit_(&fit),
        rows_(&rows),
        state_(&state),
        loss_(loss),
        is_hinge_(loss == MarginLoss::kHinge),
        passes_(local_newton_passes(rows, is_hinge_ ? &state.rounding : nullptr)) {}

  void run() {
    LinearFit& fit = *fit_;
    Vector& model = state_->model;
    const bool has_dual = fit.form.ridge + fit.form.lasso > 0.0;
    double length = 1.0;
    double first_objective = 0.0;
    double first_gain = 0.0;
    int idle_steps = 0;
    for (Index steps = 0;; ++steps) {
      const Sums sums = derivatives();
      // Only a whole step leaves its zeros exact.
      const bool is_last = idle_steps >= kMostIdleSteps || fit.out_of_budget();
      if (length == 1.0 || is_last) fit.offer_model(model, sums);
      if (has_dual) fit.offer_dual(sums, state_->multipliers);
      if (steps == 0) first_objective = fit.objective;
      // Without a penalty, the rows may be fitted ever better, with no optimum.
      if (!has_dual && fit.objective <= fit.tolerance * first_objective)
        fit.lower_bound = fit.objective;
      if (is_last || !fit.goes_on()) return;
      fit.gave_up = steps == kMostProximalSteps;
      must_factor_ = must_factor_ || (is_hinge_ && steps >= kMostRoughSteps);

      const Vector descent = sums.vectors.rowwise().sum() - fit.form.penalty_slope(model);
      const Vector target = step(descent);
      const Vector direction = target - model;
      // The L1 term lies below its chord, which is smooth.
      const double chord = fit.form.lasso_term(target) - fit.form.lasso_term(model);
      const double slope = chord - descent.dot(direction);
      gain_ = std::abs(slope) / fit.objective;
      if (!std::isfinite(gain_)) return;
      if (has_dual) fit.offer_dual(sums, state_->multipliers);
      if (!has_dual) fit.lower_bound = fit.objective * (1.0 - gain_);

      const bool is_measurable = gain_ > (is_hinge_ ? kUnmeasurableGain : kUnsearchedGain);
      length = is_measurable ? step_length(direction, sums, chord, slope) : 1.0;
      model = length == 1.0 ? target : Vector(model + length * direction);
      const double gap = fit.relative_gap();
      idle_steps =
          (gain_ > kIdleGain && length > 0.0) || gap < 0.9 * least_gap_ ? 0 : idle_steps + 1;
      must_factor_ = must_factor_ || idle_steps >= kMostIdleRoughSteps;
      least_gap_ = std::min(least_gap_, gap);
      damp_after(length);
      if (is_hinge_) move_centres(descent);
      first_gain = std::max(first_gain, gain_);
      if (!is_hinge_ && length == 1.0 && gain_ < state_->enough_gain * first_gain) return;
    }
  }

 private:
  [[nodiscard]] bool factors() const {
    const double usual_epochs =
        state_->enough_gain > 0.0 ? std::max(kFewestEpochs, state_->last_epochs) : kUsualEpochs;
    return rows_->width() <= kSmallFace ||
           (rows_->width() <= kLargestFace &&
            (must_factor_ || epochs_per_factored_step(*rows_, state_->model) <= usual_epochs));
  }

  Sums derivatives() {
    const bool is_kept = curvature_.cols() == rows_->width() &&
                         (loss_ == MarginLoss::kSquared ||
                          (loss_ == MarginLoss::kLogistic && !was_kept_ &&
                           gain_ < std::max(kGainThatKeepsCurvature, fit_->tolerance)));
    was_kept_ = is_kept;
    const Curvature wanted = factors() ? Curvature::kFull : Curvature::kDiagonal;
    Sums sums = passes_->derivatives(loss_, state_->model, is_kept ? Curvature::kNone : wanted);
    if (!is_kept) curvature_ = std::move(sums.curvature);
    return sums;
  }

  Vector step(const Vector& descent) {
    const LinearFit& fit = *fit_;
    Vector damping =
        std::max(state_->damping, kLeastDamping) * state_->rounding.sharpness * fit.column_scales;
    damping.head(damping.size() - 1).array() += fit.form.ridge;
    const StepProblem problem{
        .fit = fit, .model = state_->model, .descent = descent, .damping = damping};
    Vector target;
    if (curvature_.cols() == rows_->width()) {
      target = factored_step(problem, curvature_, state_->multipliers);
    } else {
      if (!coordinates_) coordinates_.emplace(*rows_);
      const double patience = kPatience * epochs_per_factored_step(*rows_, state_->model);
      double epochs = std::min(kMostEpochsInStep, patience);
      const double accuracy = std::clamp(std::sqrt(gain_), kFinestAccuracy, kRoughestAccuracy);
      target = coordinates_->step(problem, curvature_, accuracy, epochs, state_->multipliers);
      state_->last_epochs = std::min(kMostEpochsInStep, patience) - epochs;
      must_factor_ = must_factor_ || (epochs <= 0.0 && patience < kMostEpochsInStep);
    }
    return feasible_with_zeros(fit, std::move(target), fit.column_scales);
  }

  double step_length(const Vector& direction, const Sums& sums, double chord, double slope) {
    // Coordinate descent may stop too far outside the bands. Once, it goes on from its multipliers.
    must_factor_ = must_factor_ || (went_uphill_ && !(slope < 0.0));
    went_uphill_ = !(slope < 0.0);
    if (went_uphill_) {
      return 0.0;
    }
    if (loss_ == MarginLoss::kSquared) return 1.0;
    passes_->set_line(direction);
    const auto along = [&](double length) {
      Sums at = passes_->along(loss_, length);
      at.scalars[Sums::kLoss] += length * chord;
      at.scalars[Sums::kSlope] += chord;
      return at;
    };
    const double start = (is_hinge_ ? along(0.0) : sums).scalars[Sums::kLoss];
    return line_search(along, fit_->form, state_->model, direction, start, slope, 1.0);
  }

  void damp_after(double length) {
    double& damping = state_->damping;
    if (length == 1.0) damping /= kDampingFactor;
    if (length >= kSeverelyCutStep) return;
    const double excess = std::sqrt(1.0 / std::max(length, kLeastDamping));
    damping = std::min(1.0, std::max(damping, kLeastDamping) * kDampingFactor * excess);
  }

  /// Only where the rounded problem is solved does the dual point bound the hinge's optimum.
  void move_centres(const Vector& descent) {
    const LinearFit& fit = *fit_;
    const double gap = std::min(kWidestSettledGap, fit.relative_gap());
    const Vector slopes = descent - product(fit.normals, state_->multipliers);
    const Vector excess = (fit.prices.excess(slopes) - fit.slope_rounding).cwiseMax(0.0);
    const bool is_feasible =
        excess.maxCoeff() <= gap * fit.form.lasso ||
        excess.squaredNorm() <= kSettledGain * gap * fit.objective * fit.form.ridge;
    // Past rounding, further steps have shown that they can mend no more.
    unmeasurable_steps_ = gain_ > kUnmeasurableGain ? 0 : unmeasurable_steps_ + 1;
    const bool is_settled = gain_ <= std::max(kUnmeasurableGain, kSettledGain * gap * gap);
    if (!(is_settled && is_feasible) && unmeasurable_steps_ <= 2) return;
    unmeasurable_steps_ = 0;
    HingeRounding& rounding = state_->rounding;
    rounding.centres = rounding.shares;
    rounding.sharpness = std::min(kSharpest, kSharpening * rounding.sharpness);
  }

  LinearFit* fit_;
  RowSweep* rows_;
  ProximalState* state_;
  MarginLoss loss_;
  bool is_hinge_;
  std::unique_ptr<NewtonPasses> passes_;
  std::optional<CoordinateSteps> coordinates_;
  Matrix curvature_;
  bool was_kept_ = false;
  bool went_uphill_ = false;
  bool must_factor_ = false;  ///< once coordinate descent has proved too slow
  double gain_ = 1.0;         ///< that the last step promised, relative to the objective
  double least_gap_ = 1.0;
  int unmeasurable_steps_ = 0;
};

}  // namespace

void run_proximal_newton(LinearFit& fit, RowSweep& rows, MarginLoss loss, ProximalState& state) {
  ProximalNewton(fit, rows, loss, state).run();
}

}  // namespace fairmargin
