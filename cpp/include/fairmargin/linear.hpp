#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "fairmargin/problem.hpp"

namespace fairmargin {

/// Of the margin m = sign · score.
enum class LinearLoss : std::uint8_t {
  kHinge,         ///< max(0, 1 - m)
  kSquaredHinge,  ///< max(0, 1 - m)²
  kLogistic,      ///< ln(1 + e^-m)
  /// exp(strength σ(-m)) ln(1 + e^-m). It is not convex, so the result is a stationary point, and
  /// the duality gap is NaN.
  kFbi,
  kSquared,  ///< (target - score)², for a problem with targets. It takes no bounds on rates.
};

/// What a weight may be besides zero.
enum class WeightSign : std::int8_t { kNegative = -1, kAny = 0, kPositive = 1, kZero = 2 };

struct LinearSettings {
  LinearLoss loss = LinearLoss::kHinge;
  std::span<const double> strengths;  ///< for kFbi: each row's ξ ln(ratio)
  /// The largest duality gap, relative to the objective. For kFbi, the share of the objective that
  /// a Newton step could still gain.
  double tolerance = 1e-6;
  /// A negative value picks a finite budget.
  Index max_iterations = -1;
  ProgressCallback progress;
  /// Optional: one for each band, in place of epsilon. The constraints' means are then taken of the
  /// predictions (0 or 1) and not of the scores. Where no model is found within the limits, the
  /// result is the nearest, so measure its `scores`.
  std::span<const RateLimits> rate_limits{};
  /// Without one, the intercept is zero. Bounds on rates need one.
  bool has_intercept = true;
  /// Whether the penalty (1 - l1_ratio) ½‖w‖² + l1_ratio ‖w‖₁ is in the objective. The hinges need
  /// it. Without it, `tolerance` is as for kFbi and the duality gap is NaN.
  bool is_penalised = true;
  /// Optional, for one output: the weights and then the intercept of a similar problem's model.
  /// Newton's method starts from it. With max_iterations = 0 it is only measured.
  std::span<const double> warm_start{};
  /// Optional, beside rate_limits on two classes: each mean's variance, in units of one row's. For
  /// n even and independent rows it is 1 / n. The result then has an `optimism`.
  std::span<const double> mean_noise{};
  /// These two make a *sparse* model, whose zeros are exact. It has one output and a convex loss.
  /// A search under rate_limits moves only the weights that are not zero, and keeps their signs.
  double l1_ratio = 0.0;
  std::span<const WeightSign> signs{};  ///< optional: one for each column
};

struct LinearResult {
  Certificate certificate;
  std::vector<double> weights;
  double intercept = 0.0;
  std::vector<double> scores;  ///< on the problem's rows; NaN on those that were ignored
  /// Roughly by how much the search under rate_limits flatters a rate, beside that of new rows.
  double optimism = 0.0;
};

/// Fits f(x) = weights·x + intercept. Returns one result, or one for each of `problem.classes`.
/// With many classes the hinges go one against the rest. The other losses are of the softmax, and
/// their classes' scores add up to zero.
std::vector<LinearResult> fit_linear(const Problem& problem, const LinearSettings& settings = {},
                                     const Execution& execution = {});

/// weights·x + intercept for each row x of `features`.
std::vector<double> linear_scores(const MatrixView& features, std::span<const double> weights,
                                  double intercept, const Execution& execution = {});

}  // namespace fairmargin
