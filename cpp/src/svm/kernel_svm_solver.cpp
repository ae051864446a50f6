#include "svm/kernel_svm_solver.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "kernel/feature_kernel.hpp"
#include "kernel/integer_rows.hpp"
#include "kernel/precomputed_kernel.hpp"
#include "rates/leave_one_out.hpp"
#include "svm/cpu_backend.hpp"
#include "svm/fixed_point.hpp"
#include "svm/forecast.hpp"
#include "svm/precision.hpp"

namespace fairmargin {
namespace {

// Residuals are of order one, so nothing finer can be told apart.
constexpr double kFinestTolerance = 1e-14;
// The default budget of pair steps.
constexpr Index kBaseIterations = 1'000'000;
constexpr Index kIterationsPerRow = 2000;
/// Filling the cache may take one in so many of them.
constexpr Index kBudgetPerFilling = 4;
// While the relative gap is above this share of the tolerance, the violation is cut, at most by
// this factor.
constexpr double kGapShare = 0.6;
constexpr double kTightening = 0.1;
/// Of the tolerance: the least violation that narrow arithmetic aims at.
constexpr double kFinestNarrowShare = 0.01;

// A centred solve: how far its first pass goes, and each next one beside what the last has left.
constexpr double kFirstCentredViolation = 0.1;
constexpr double kCentredTightening = 0.1;
constexpr double kSettledViolation = 2.0;  // in tolerances
constexpr double kPassesPerDigit = 3.0;    // of the tolerance, at most
/// Of the objective. Beyond it, centres spoil the scores of new rows.
constexpr double kMostCostOfCentres = 0.3;
/// The same for a regression, where most rows are support vectors, so that centres save little.
constexpr double kMostCostOfCentresInRegression = 0.03;
/// Of the targets' spread: how far a bound on the own parts may move the means.
constexpr double kMostDoubtInMeans = 0.04;
constexpr double kAnyViolation = std::numeric_limits<double>::infinity();

}  // namespace

KernelSvmSolver::KernelSvmSolver(const Problem& problem, KernelData data,
                                 const KernelSvmSettings& settings, Team& team)
    : problem_(&problem),
      settings_(&settings),
      team_(&team),
      data_(std::move(data)),
      state_(data_, 1.0),
      refinement_(data_, settings, state_, team),
      max_iterations_(settings.max_iterations >= 0
                          ? settings.max_iterations
                          : kBaseIterations + kIterationsPerRow * data_.size()) {}

KernelSvmSolver::KernelSvmSolver(const Problem& problem, KernelData data,
                                 const KernelSvmSettings& settings, Team& team,
                                 SharedMeanProducts& shared, std::vector<Index> places)
    : KernelSvmSolver(problem, std::move(data), settings, team) {
  shared_ = &shared;
  places_ = std::move(places);
}

KernelSvmSolver::KernelSvmSolver(const Problem& problem, const KernelSvmSettings& settings,
                                 Team& team, const DeviceBackends* device, Indices scored)
    : KernelSvmSolver(problem, KernelData(problem, settings, team, scored), settings, team) {
  device_ = device;
  if (settings.forecast && !device) {
    settings.forecast(rough_seconds(settings.kernel.kind, data_, team.size()));
  }
  if (settings.warm_start.empty()) return;
  if (settings.warm_start.size() != problem.costs.size()) {
    throw std::invalid_argument("A warm start needs one alpha for each row.");
  }
  std::vector<double> alpha(data_.size());
  for (std::size_t row = 0; row < problem.costs.size(); ++row) {
    const Index i = data_.merged_into[row];
    if (i != TrainingSet::kIgnored) alpha[i] += settings.warm_start[row];
  }
  state_.start_from(alpha);
}

std::unique_ptr<KernelMatrix<double>> KernelSvmSolver::precise_kernel() const {
  if (settings_->kernel.kind == KernelKind::kPrecomputed) {
    return precomputed_kernel(problem_->features, data_.original_row, *team_);
  }
  return std::make_unique<FeatureKernel<double>>(settings_->kernel, data_.rows, data_.rows, *team_);
}

template <class Use>
auto KernelSvmSolver::with_precise_kernel(const Use& use) const {
  return use(double_ ? double_->kernel() : *precise_kernel());
}

Rounding KernelSvmSolver::rounding_of(const Solution& solution) const {
  return with_precise_kernel([&](auto& kernel) {
    // The centres' part of the scores is made in float64.
    return centred_ ? Rounding(state_.beta, state_.scores, state_, false, kernel)
                    : Rounding(solution.coefficients, solution.scores, state_, false, kernel);
  });
}

// The losses multiply a violation by C, so with few of them the relative gap can be far larger.
SecondLook KernelSvmSolver::second_look(const ConstraintTerm& constraints, bool may_refine) {
  const double finest = may_refine ? kFinestNarrowShare * settings_->tolerance : kFinestTolerance;
  return [this, &constraints, may_refine, finest](
             const ActiveSet& active, const Violation& violation, double& tolerance) mutable {
    // At the optimum, the objective is from half of the linear part to all of it.
    const double allowed = settings_->tolerance * 0.5 * state_.linear_part();
    const double gap = gap_among(active, state_, violation);
    const bool tightens = gap > kGapShare * allowed && tolerance > finest;
    if (tightens)
      tolerance = std::max(
          finest, violation.width() * std::max(kTightening, 0.7 * kGapShare * allowed / gap));
    return (std::exchange(may_refine, false) &&
            refinement_.refine(active, violation, centred_ ? nullptr : &constraints, allowed)) ||
           tightens;
  };
}

std::vector<double> KernelSvmSolver::own_parts_of(const Solution& solution,
                                                  ConstraintTerm constraints) const {
  // The estimate is of the exact model, so it needs one that is near that.
  if (solution.approximation > kMostCostOfCentres * solution.certificate.objective) return {};
  const std::vector<double> parts = with_precise_kernel([&](auto& kernel) {
    const auto block = [&](Indices rows, Indices columns) {
      Matrix values(rows.size(), columns.size());
      std::vector<double*> out;
      for (auto column : values.colwise()) out.push_back(column.data());
      kernel.fill(columns, rows, out.data());
      if (data_.means.empty()) return values;
      values -= product(constraints.face_coordinates(rows),
                        constraints.face_coordinates(columns).transpose());
      return values;
    };
    return own_parts(data_,
                     {.beta = state_.beta,
                      .coefficients = solution.coefficients,
                      .cost_scale = cost_scale_,
                      .steps = iterations_},
                     block, *team_);
  });
  const bool is_in_doubt = centred_ && centred_->overstates_own_parts() &&
                           data_.constraint_residual(parts.data()) > kMostDoubtInMeans;
  return is_in_doubt ? std::vector<double>{} : data_.expand(parts);
}

bool KernelSvmSolver::kernel_is_indefinite() const {
  return may_be_indefinite(settings_->kernel) && with_precise_kernel([&](auto& kernel) {
           return sample_is_indefinite(kernel, data_.size(), *team_);
         });
}

template <class Real>
std::unique_ptr<Decomposition<Real>> KernelSvmSolver::decompose(
    const std::shared_ptr<const Rows<Real>>& rows) {
  std::unique_ptr<Backend<Real>> backend;
  if (device_) {
    backend = device_->backend(KernelForm<Real>(settings_->kernel, rows, rows, *team_), state_,
                               [team = team_] { team->poll(); });
  } else {
    std::unique_ptr<KernelMatrix<Real>> kernel;
    if constexpr (sizeof(Real) == 8) {
      kernel = precise_kernel();
    } else {
      auto own = std::make_unique<FeatureKernel<Real>>(settings_->kernel, rows, rows, *team_);
      own->code_targets();
      kernel = std::move(own);
    }
    backend = std::make_unique<CpuBackend<Real>>(std::move(kernel), state_,
                                                 settings_->cache_megabytes, *team_);
  }
  const int arithmetic = sizeof(Real) == 4 && uses_integers_ ? 2 : int{sizeof(Real)};  // in bytes
  const bool is_centred = settings_->centres > 0 && !data_.means.empty();
  auto decomposition = std::make_unique<Decomposition<Real>>(state_, std::move(backend), *team_);
  if (!shared_ && !data_.means.empty())
    decomposition->fill_cache(iterations_, max_iterations_ / kBudgetPerFilling,
                              settings_->progress);
  KernelMatrix<Real>& kernel = decomposition->kernel();
  Matrix mean_products =
      shared_ ? shared_->of(places_, kernel, arithmetic)
              : kernel_mean_products(data_, kernel, is_centred, decomposition->whole_cache());
  if (is_centred) {
    mean_products =
        centred_.emplace(data_, *settings_, mean_products, *precise_kernel(), *team_).products();
  }
  decomposition->constrain(data_, std::move(mean_products));
  return decomposition;
}

void KernelSvmSolver::drop_float32() {
  if (single_) earlier_evaluations_ += single_->kernel().evaluations();
  single_.reset();
  refinement_.start(nullptr);
}

// The decomposition holds the means of ũ, plus offsets. The right offsets are those of its own
// solution, so it goes on until they settle. Whatever is left, the true means then set ρ.
template <class Real>
Solution KernelSvmSolver::run_centred(Decomposition<Real>& decomposition, CentredMeans& centred,
                                      double tolerance) {
  ConstraintTerm& constraints = decomposition.constraints();
  const auto within_constraints = [&] {
    constraints.set_offsets(constraints.true_offsets(state_));
    const Violation violation =
        decomposition.solve(kAnyViolation, iterations_, max_iterations_, {});
    Solution solution(data_, state_, constraints, decomposition.residuals(), violation);
    centred.certify(solution, state_, constraints.multipliers());
    return solution;
  };
  const SecondLook look = second_look(constraints, sizeof(Real) == 4);
  FixedPoint offsets(data_.bands, constraints.true_offsets(state_));
  const double most_cost =
      data_.targets.empty() ? kMostCostOfCentres : kMostCostOfCentresInRegression;
  const double most_passes = kPassesPerDigit * std::max(3.0, -std::log10(tolerance));
  std::optional<DualState> best;
  double least_objective = std::numeric_limits<double>::infinity();
  double violation = 0.0;
  double target = std::max(tolerance, kFirstCentredViolation);
  for (int pass = 1;; ++pass) {
    constraints.set_offsets(offsets.next());
    violation = decomposition
                    .solve(target, iterations_, max_iterations_, settings_->progress,
                           target == tolerance ? look : SecondLook{})
                    .width();
    offsets.was_mapped_to(constraints.true_offsets(state_));
    Solution solution = within_constraints();
    const bool is_last = pass >= most_passes || iterations_ >= max_iterations_;
    const bool is_settled =
        solution.violation_width <= kSettledViolation * tolerance && target == tolerance;
    // The early passes are rough, so near the limit only the last one decides.
    const double slack = is_settled || is_last ? 1.0 : 2.0;
    if (centred.has_centres() && centred.cost_at(constraints.multipliers()) >
                                     slack * most_cost * solution.certificate.objective) {
      centred.project_onto_clusters(*precise_kernel(), *team_);
      decomposition.set_mean_products(centred.products());
      gave_up_centres_ = true;
      return run_centred(decomposition, centred, tolerance);
    }
    if (is_settled || is_last) {
      if (!is_settled && best && least_objective < solution.certificate.objective) {
        state_ = *std::move(best);
        solution = within_constraints();
      }
      solution.violation_width = std::max(0.0, violation);
      return solution;
    }
    if (solution.certificate.objective < least_objective) {
      least_objective = solution.certificate.objective;
      best = state_;
    }
    target = std::max(tolerance, std::min(kCentredTightening * solution.violation_width,
                                          kCentredTightening * target));
  }
}

template <class Real>
Solution KernelSvmSolver::run(Decomposition<Real>& decomposition, double tolerance) {
  if (centred_) {
    Solution solution = run_centred(decomposition, *centred_, tolerance);
    squared_norm_ = as_vector(solution.coefficients).dot(as_vector(solution.scores));
    return solution;
  }
  const Violation violation =
      decomposition.solve(tolerance, iterations_, max_iterations_, settings_->progress,
                          second_look(decomposition.constraints(), sizeof(Real) == 4));
  Solution solution(data_, state_, decomposition.constraints(), decomposition.residuals(),
                    violation);
  squared_norm_ = as_vector(solution.coefficients).dot(as_vector(solution.scores));
  return solution;
}

template <class Real>
KernelSvmResult KernelSvmSolver::finish(const Solution& solution,
                                        const Decomposition<Real>& decomposition,
                                        const Rounding& rounding) const {
  const Vector& multipliers = decomposition.constraints().multipliers();
  KernelSvmResult result =
      solution.expand(*problem_, data_, state_, centred_ ? Vector{} : multipliers);
  result.used_float64 = sizeof(Real) == 8;
  result.kernel_evaluations =
      earlier_evaluations_ + refinement_.evaluations() + decomposition.kernel().evaluations();
  Certificate& certificate = result.certificate;
  certificate.iterations = iterations_;
  certificate.duality_gap += rounding.in_gap;
  certificate.status = status_of(certificate, solution, rounding.largest, settings_->tolerance,
                                 iterations_ >= max_iterations_);
  if (kernel_is_indefinite()) {
    certificate.status = Status::kIndefiniteKernel;
    certificate.duality_gap = std::nan("");
  }
  if (settings_->with_own_parts)
    result.own_parts = own_parts_of(solution, decomposition.constraints());

  const bool is_linear = settings_->kernel.kind == KernelKind::kLinear;
  if (is_linear) {
    const std::vector<double>& of_rows = centred_ ? state_.beta : solution.coefficients;
    result.weights.resize(data_.rows->columns());
    for (Index i = 0; i < data_.size(); ++i) {
      add_scaled((*data_.rows)[i], of_rows[i], result.weights.data());
    }
  }
  if (centred_) centred_->add_to(result, multipliers);
  if (is_linear) result.intercept -= dot(data_.shift.as_row(), result.weights.data());
  return result;
}

KernelSvmResult KernelSvmSolver::solve(double cost_scale) {
  state_.rescale(cost_scale / cost_scale_, squared_norm_);
  cost_scale_ = cost_scale;
  iterations_ = 0;
  if (std::exchange(gave_up_centres_, false)) {  // They may serve at these costs.
    single_.reset();
    double_.reset();
  }
  return solve_dual();
}

KernelSvmResult KernelSvmSolver::solve_from(std::span<const double> alpha, Index iterations_spent) {
  state_.start_from(alpha);
  iterations_ = iterations_spent;
  // Their scores belong to the old β.
  single_.reset();
  double_.reset();
  return solve_dual();
}

std::optional<KernelSvmResult> KernelSvmSolver::solve_in_float32(double tolerance) {
  if (!single_) {
    const auto rows = uses_integers_
                          ? rounded_rows(*data_.rows, index_range(data_.size()), 16, *team_)
                          : float32_rows(*data_.rows, *team_);
    refinement_.start(uses_integers_ ? rows : nullptr);
    single_ = decompose(rows);
  }
  if (!(single_->constraints().conditioning() > kLeastFloat32Conditioning)) return {};
  const Solution solution =
      run(*single_, (uses_integers_ ? kToleranceShareForIntegers : 1.0) * tolerance);
  const Rounding rounding = rounding_of(solution);
  if (iterations_ < max_iterations_ && !float32_did(solution, rounding, tolerance)) return {};
  return finish(solution, *single_, rounding);
}

KernelSvmResult KernelSvmSolver::solve_dual() {
  const double tolerance = std::max(settings_->tolerance, kFinestTolerance);
  if (!double_ && float32_may_do(*settings_, data_, cost_scale_)) {
    if (!device_ && (uses_integers_ || !single_)) {
      uses_integers_ = integers_may_do(*settings_, data_, cost_scale_, team_->instruction_set());
      if (uses_integers_) {
        if (auto result = solve_in_float32(tolerance)) return *std::move(result);
      }
      uses_integers_ = false;
      drop_float32();
    }
    if (auto result = solve_in_float32(tolerance)) return *std::move(result);
  }
  drop_float32();
  if (!double_) double_ = decompose(data_.rows);
  const Solution solution = run(*double_, tolerance);
  return finish(solution, *double_, rounding_of(solution));
}

}  // namespace fairmargin
