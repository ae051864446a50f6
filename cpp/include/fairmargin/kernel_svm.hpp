#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "fairmargin/problem.hpp"

namespace fairmargin {

enum class KernelKind : std::uint8_t {
  kRbf,         ///< exp(-gamma ‖x - z‖²)
  kLinear,      ///< x·z
  kPolynomial,  ///< (gamma x·z + coef0)^degree
  kPrecomputed  ///< the features are a dense, symmetric matrix of kernel values
};

struct Kernel {
  KernelKind kind = KernelKind::kRbf;
  double gamma = 1.0;
  double coef0 = 0.0;
  int degree = 3;
};

/// An earlier result for the same rows and costs, of two classes.
struct SearchStart {
  std::span<const double> coefficients;
  std::span<const double> centre_coefficients;
  double intercept = 0.0;
  std::span<const double> scores;  ///< each by a model that has not bent to that row
  std::span<const double> fitted_scores;
  double objective = 0.0;
  double duality_gap = 0.0;
};

struct KernelSvmSettings {
  Kernel kernel;
  /// The largest violation of the optimality conditions, in units of score, as in LIBSVM.
  double tolerance = 1e-3;
  double cache_megabytes = 200.0;
  /// Of pair steps. A negative value picks a finite budget that grows with the rows.
  Index max_iterations = -1;
  /// If positive, the model is the best one that so many rows span (Nystroem's approximation), and
  /// the certificate is that of this smaller problem. For RBF and polynomial kernels. `tolerance`
  /// then bounds the relative duality gap, and an iteration is a Newton step.
  Index landmarks = 0;
  /// Optional: a number for each row. Rows that share one are sure of some landmarks. By default,
  /// the classes are.
  std::span<const Index> landmark_strata;
  /// Optional: each row's alpha from a similar problem. It is made feasible first.
  std::span<const double> warm_start;
  ProgressCallback progress;
  /// Optional: told, before each exact solve, a rough guess at how long it will take.
  std::function<void(double seconds)> forecast;
  /// Optional: as in LinearSettings, but of cross-validated predictions. The result's `scores` are
  /// then the held-out ones, and its duality gap is from the optimum without the limits. A linear
  /// kernel goes to fit_linear, which measures on the training rows.
  std::span<const RateLimits> rate_limits{};
  bool with_own_parts = false;  ///< whether to estimate them. Landmarks and costly centres cannot.
  /// If positive, the model holds its constraints by moving along about so many averages of the
  /// rows. Otherwise it holds every compared row, with a coefficient that reveals its means. The
  /// certificate is still that of the exact problem. Landmark models ignore it.
  Index centres = 0;
  /// Optional, with `rate_limits`: the model to correct, which spares the fits without limits. The
  /// result's duality gap is then from that model's problem, and its centres are that model's.
  std::optional<SearchStart> start{};
};

struct KernelSvmResult {
  Certificate certificate;
  /// The model is f(x) = Σ coefficientsᵢ K(xᵢ, x) + intercept, over the problem's rows.
  std::vector<double> coefficients;
  double intercept = 0.0;
  std::vector<double> weights;  ///< for a linear kernel: f(x) = weights·x + intercept
  std::vector<double> scores;   ///< f on the problem's rows; NaN on those that were ignored
  std::vector<double> alpha;    ///< the hinge losses' multipliers, for warm starts of exact fits
  double violation = 0.0;       ///< what `tolerance` bounds
  Index kernel_evaluations = 0;
  bool used_float64 = false;
  /// Where `scores` are held-out ones: the model's own. Otherwise it is empty.
  std::vector<double> fitted_scores{};
  /// If asked for: an estimate of how much lower each row's score would be, had it been left out.
  std::vector<double> own_parts{};
  /// With `centres`: the further terms of f. There are none where they would not serve.
  OwnedRows centres{};
  std::vector<double> centre_coefficients{};
};

/// Solves the problem with the hinge loss or, given targets, as a support vector regression. That
/// takes no GPU, warm start or bounds on rates. Returns one result, or one for each of
/// `problem.classes`, which go one against the rest and take no GPU or warm start.
std::vector<KernelSvmResult> fit_kernel_svm(const Problem& problem,
                                            const KernelSvmSettings& settings = {},
                                            const Execution& execution = {});

/// Solves the problem once for each scale, with its costs multiplied by that scale. The solves
/// share kernel values, and each starts from the one before, so an ascending order is the fastest.
/// Not for many classes, `rate_limits`, landmarks or a linear kernel.
std::vector<KernelSvmResult> fit_kernel_svm_path(const Problem& problem,
                                                 std::span<const double> cost_scales,
                                                 const KernelSvmSettings& settings = {},
                                                 const Execution& execution = {});

/// Σⱼ coefficientsⱼ K(supportⱼ, x) for each row x of `features`, in float64. Not for kPrecomputed.
std::vector<double> kernel_scores(const Kernel& kernel, const MatrixView& support,
                                  std::span<const double> coefficients, const MatrixView& features,
                                  const Execution& execution = {});

}  // namespace fairmargin
