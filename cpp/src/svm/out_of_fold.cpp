// A bound on the gap between a kernel model's rates, measured out of fold.
//
// The Lagrangian of "least error, with the rates in their bands" is itself a classification
// problem: with multipliers λ, row i has the signed cost  signᵢ costᵢ - Σₖ λₖ aᵢₖ.  Its SVM is
// cross-validated, and λ is moved by a quasi-Newton step until the held-out rates fit the bands.
#include "svm/out_of_fold.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <utility>

#include "data/constraint_entries.hpp"
#include "data/training_set.hpp"
#include "qp/band_solver.hpp"
#include "rates/folds.hpp"
#include "rates/incumbent.hpp"
#include "rates/thresholds.hpp"

namespace fairmargin {
namespace {

constexpr int kMostRounds = 16;
// A gap far inside the bound has cost more accuracy than it had to, so it gets more rounds.
constexpr double kFarInsideShare = 0.4;  ///< of max_gap
constexpr int kLastRoundIfFarInside = 7;
// Held-out rates are noisy, so each round targets a share of max_gap, smaller than the last.
constexpr double kFirstTargetShare = 0.75;
constexpr double kTargetDecay = 0.93;
/// Of a step that would leave a class no cost.
constexpr int kMostHalvings = 20;
/// The floor under r (1 - r), without which a rate near 0 or 1 would ask for a huge step.
constexpr double kLeastRateSlope = 0.1;
/// The factor by which one noisy step may change the response.
constexpr double kMostResponseChange = 3.0;

class CrossValidator {
 public:
  CrossValidator(const Problem& problem, KernelSvmSettings settings, PlainFit plain_fit,
                 std::vector<Index> folds)
      : problem_(&problem),
        settings_(std::move(settings)),
        plain_fit_(std::move(plain_fit)),
        folds_(std::move(folds)) {
    settings_.progress = {};
  }

  /// Fits without the rows of fold `held_out`; with kFolds, on all rows.
  KernelSvmResult fit(const Vector& multipliers, Index held_out) {
    const Index rows = std::ssize(folds_);
    std::vector<double> costs = signed_costs(multipliers);
    std::vector<std::int8_t> signs(rows);
    std::vector<double>& alpha = alphas_[held_out];
    if (alpha.empty()) alpha = alphas_[kFolds];
    alpha.resize(rows);
    std::vector<Index> scored;
    for (Index row = 0; row < rows; ++row) {
      const double signed_cost = costs[row];
      signs[row] = signed_cost > 0.0 ? 1 : -1;
      costs[row] = folds_[row] == held_out ? 0.0 : std::abs(signed_cost);
      alpha[row] *= costs[row];
      // The tilt may leave a row no cost, and it still needs its score.
      if (held_out == kFolds ? folds_[row] >= 0 && costs[row] == 0.0 : folds_[row] == held_out) {
        scored.push_back(row);
      }
    }
    const Problem tilted{
        .features = problem_->features, .signs = signs, .costs = costs, .constraints = {}};
    settings_.warm_start = alpha;
    KernelSvmResult result = plain_fit_(tilted, settings_, scored);
    if (result.certificate.status != Status::kOptimal) status = result.certificate.status;
    iterations += result.certificate.iterations;
    evaluations += result.kernel_evaluations;
    // Kept as shares of the costs, so that a row on its bound stays there when its cost changes.
    for (Index row = 0; row < std::ssize(result.alpha); ++row)
      alpha[row] = costs[row] > 0 ? result.alpha[row] / costs[row] : 0;
    return result;
  }

  std::vector<double> held_out_scores(const Vector& multipliers) {
    std::vector<double> scores(folds_.size(), std::nan(""));
    for (Index fold = 0; fold < kFolds; ++fold) {
      const KernelSvmResult result = fit(multipliers, fold);
      for (std::size_t row = 0; row < scores.size(); ++row) {
        if (folds_[row] == fold) scores[row] = result.scores[row];
      }
    }
    return scores;
  }

  /// Whether each class keeps some cost outside every fold, which a fit needs.
  [[nodiscard]] bool keeps_both_classes(const Vector& multipliers) const {
    const std::vector<double> costs = signed_costs(multipliers);
    for (const double sign : {-1.0, 1.0}) {
      std::array<bool, kFolds> present{};
      for (std::size_t row = 0; row < costs.size(); ++row) {
        if (sign * costs[row] >= 1e-100) present[folds_[row]] = true;
      }
      if (std::ranges::count(present, true) < 2) return false;
    }
    return true;
  }

  Status status = Status::kOptimal;  ///< unless any fit fell short
  Index iterations = 0;
  Index evaluations = 0;

 private:
  [[nodiscard]] std::vector<double> signed_costs(const Vector& multipliers) const {
    std::vector<double> costs(folds_.size());
    std::ranges::transform(problem_->signs, problem_->costs, costs.begin(), std::multiplies{});
    for_each_entry(problem_->constraints, [&](Index mean, Index row, double coefficient) {
      costs[row] -= multipliers[mean] * coefficient;
    });
    return costs;
  }

  const Problem* problem_;
  KernelSvmSettings settings_;
  PlainFit plain_fit_;
  std::vector<Index> folds_;
  std::array<std::vector<double>, kFolds + 1> alphas_;
};

struct Trial {
  Vector multipliers;
  std::vector<double> scores;  ///< held out, and without the offset
  double offset = 0.0;         ///< added to the intercept
};

/// Other thresholds count only if they are within the bounds, and beat a constant model.
void try_thresholds(const Problem& problem, const RateBounds& bounds, std::vector<Trial> trials,
                    Incumbent<Trial>& best, Team& team) {
  double worst_useful = std::numeric_limits<double>::infinity();
  for (const double score : kConstantScores) {
    const std::vector scores(problem.costs.size(), score);
    worst_useful = std::min(worst_useful, measure_rates(problem, scores).error_cost);
  }
  for (Trial& trial : trials) {
    team.poll();
    for (const double offset : offsets_within_margin()) {
      trial.offset = offset;
      const Rates rates = measure_rates(problem, with_offset(trial.scores, offset));
      if (bounds.gap(rates) < bounds.max_gap() && rates.error_cost < worst_useful)
        best.offer(trial, rates);
    }
  }
}

/// A first guess at -∂rates/∂λ. Changing a group's costs by a share κ moves its log-odds by about
/// κ, and so its rate r by about κ r (1 - r).
Matrix guess_response(const Problem& problem, const Vector& rates) {
  Vector total_costs = Vector::Zero(rates.size());
  for_each_entry(problem.constraints, [&](Index mean, Index row, double /*coefficient*/) {
    total_costs[mean] += problem.costs[row];
  });
  const Vector slopes = (rates.array() * (1.0 - rates.array())).max(kLeastRateSlope);
  return slopes.cwiseQuotient(total_costs.cwiseMax(1e-100)).asDiagonal();
}

/// The BFGS update, damped by kMostResponseChange.
void update_response(Matrix& response, const Vector& step, Vector fall) {
  const Vector expected = product(response, step);
  const double promised = step.dot(expected);
  if (!(promised > 0.0)) return;
  const double ratio = step.dot(fall) / promised;
  const double trusted = std::clamp(ratio, 1.0 / kMostResponseChange, kMostResponseChange);
  if (trusted != ratio) fall = expected + (trusted - 1.0) / (ratio - 1.0) * (fall - expected);
  response += product(fall, fall.transpose()) / (trusted * promised) -
              product(expected, expected.transpose()) / promised;
}

}  // namespace

KernelSvmResult fit_with_bounded_rates(const Problem& problem, const KernelSvmSettings& settings,
                                       const PlainFit& plain_fit, Team& team) {
  const double max_gap = settings.max_gap.value_or(1.0);
  if (!(max_gap >= 0.0)) throw std::invalid_argument("max_gap must not be negative or NaN.");
  const RateBounds bounds(TrainingSet(problem, Preparation::kNoFeatures, team).bands, max_gap);
  const bool has_features = settings.kernel.kind != KernelKind::kPrecomputed;
  CrossValidator validator(problem, settings, plain_fit, deal_folds(problem, has_features, team));
  Vector multipliers = Vector::Zero(bounds.rate_count());
  if (!validator.keeps_both_classes(multipliers)) {
    throw std::invalid_argument(
        "max_gap is measured out of fold, which needs two distinct rows a class.");
  }
  KernelSvmResult result = validator.fit(multipliers, kFolds);
  Trial last{.multipliers = multipliers, .scores = validator.held_out_scores(multipliers)};
  Rates rates = measure_rates(problem, last.scores);
  Incumbent<Trial> best(bounds);
  best.offer(last, rates);
  std::vector<Trial> tilted;

  Matrix response = guess_response(problem, rates.values);
  for (int round = 0; round < kMostRounds; ++round) {
    if (settings.progress) settings.progress(validator.iterations, bounds.gap(rates));
    if (best.gap() < max_gap &&
        (round == 0 || round > kLastRoundIfFarInside || best.gap() > kFarInsideShare * max_gap)) {
      break;
    }
    const double target = max_gap * kFirstTargetShare * std::pow(kTargetDecay, round);
    BandSolver solver(bounds.bands_of_width(target), team);
    solver.set_gram(response, 1e-14);
    multipliers = solver.solve(rates.values + product(response, last.multipliers));
    for (int halving = 0; halving < kMostHalvings && !validator.keeps_both_classes(multipliers);
         ++halving) {
      multipliers = 0.5 * (multipliers + last.multipliers);
    }
    if (!validator.keeps_both_classes(multipliers)) break;
    Trial next{.multipliers = multipliers, .scores = validator.held_out_scores(multipliers)};
    Rates next_rates = measure_rates(problem, next.scores);
    update_response(response, next.multipliers - last.multipliers,
                    rates.values - next_rates.values);
    last = std::move(next);
    rates = std::move(next_rates);
    best.offer(last, rates);
    tilted.push_back(last);
  }
  if (best.gap() > max_gap) try_thresholds(problem, bounds, std::move(tilted), best, team);

  const Trial& chosen = best.candidate();
  const bool is_tilted = !chosen.multipliers.isZero(0.0);
  if (is_tilted) result = validator.fit(chosen.multipliers, kFolds);
  // Only the free model is known to be the best, and only if it is within the bound.
  if (is_tilted || chosen.offset != 0.0 || best.gap() > max_gap + kRateRounding) {
    result.certificate.status = Status::kSearched;
  }
  if (validator.status != Status::kOptimal) result.certificate.status = validator.status;
  result.intercept += chosen.offset;
  result.fitted_scores = with_offset(std::move(result.scores), chosen.offset);
  result.scores = with_offset(chosen.scores, chosen.offset);
  result.certificate.iterations = validator.iterations;
  result.kernel_evaluations = validator.evaluations;
  return result;
}

}  // namespace fairmargin
