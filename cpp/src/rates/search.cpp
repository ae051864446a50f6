// Errors and rates are step functions of the model, so the problem is neither smooth nor convex. A
// *descent* is sequential quadratic programming: each step goes down the smoothed errors, under the
// true rates plus the gradients of smoothed ones, while the smoothing narrows. The iterates dither
// around the bounds as single rows cross the boundary, so each is offered at many thresholds.
// Descents from other starts follow until two agree.
#include "rates/search.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <cstdio>
#include <limits>
#include <utility>

#include "rates/incumbent.hpp"
#include "rates/metric.hpp"
#include "rates/multipliers.hpp"

namespace fairmargin {
namespace {
double T(const char* name, double value) { const char* text = std::getenv(name); return text ? std::atof(text) : value; }

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr Index kWidestFullMetric = 1000;
const int kStepsPerMetric = T("PERM", 4);
const int kSteps = T("STEPS", 20);
const int kMostSteps = T("MOST", 40);
const double kWideBand = T("WIDE", 0.6);
const double kNarrowBand = T("NARROW", 0.12);
const double kStepLength = T("LEN", 2.0);
const double kDecay = T("DECAY", 0.1);
const double kTrust = T("TRUST", 1.0);
const double kReach = T("REACH", 2.0);
const double kFirstCeiling = T("CEIL", 4.0);
const double kCeilingGrowth = T("GROW", 1.3);
const double kLastCeiling = T("CEILMAX", 100);
const double kNegligibleLoss = T("NEG", 0.0005);
const double kAgreement = T("AGREE", 0.002);
const int kMostStarts = T("STARTS", 8);
const bool kTrace = T("TRACE", 0);
constexpr double kFinestBandwidth = 1e-7;
constexpr int kMostZooms = 8;

struct Start {
  Vector model;
  double bandwidth;
};

class Search {
 public:
  Search(const RateBounds& bounds, RatePasses& rows, const Rates& free, Index width,
         const SearchSettings& settings, Team& team)
      : best(bounds, free, width),
        bounds_(&bounds),
        rows_(&rows),
        settings_(&settings),
        team_(&team),
        free_(free),
        rarer_share_(free.costs.minCoeff() / free.costs.sum()) {}

  Start focus(Vector model, ScoreHistogram histogram, double band, std::optional<double> selected) {
    for (int zoom = 0; zoom < kMostZooms; ++zoom) {
      best.offer(model, histogram);
      const double old = histogram.bandwidth();
      const double shift = selected ? histogram.threshold_selecting(*selected) : 0.0;
      model[model.size() - 1] -= shift;
      const double bandwidth = std::abs(shift) > 0.1 * old ? old : bandwidth_of(histogram, band);
      if (bandwidth < kFinestBandwidth) return {Vector::Zero(model.size()), 1.0};
      if (std::abs(shift) <= 0.1 * old && bandwidth > 0.1 * old && bandwidth < 4 * old) return {model, bandwidth};
      histogram = look(model, bandwidth);
    }
    return {model, histogram.bandwidth()};
  }

  ScoreHistogram look(const Vector& model, double bandwidth) {
    return {rows_->survey(model, bandwidth, Detail::kHistogram).histogram, bandwidth};
  }

  double descend(Start start, double first_band, double length) {
    auto& [model, bandwidth] = start;
    const double scale = bandwidth;
    const Index last = model.size() - 1;
    const Detail full = model.size() <= kWidestFullMetric ? Detail::kFullMetric : Detail::kDiagonalMetric;
    std::optional<RateMultipliers> multipliers;
    StepMetric metric;
    Rates rates;
    double fewest = kInfinity;
    double ceiling = kFirstCeiling;
    double margin = 0.0;
    int last_gain = 0;
    for (int step = 0; !is_done(); ++step) {
      const bool renews = step % kStepsPerMetric == 0;
      const Survey survey = rows_->survey(model, bandwidth, renews ? full : Detail::kGradients);
      const ScoreHistogram histogram(survey.histogram, bandwidth);
      histogram.read(ScoreHistogram::kZeroEdge, rates);
      const double excess = bounds_->excess(rates.values);
      const double found = best.offer(model, histogram);
      if (found < fewest - kNegligibleLoss) last_gain = step;
      fewest = std::min(fewest, found);
      team_->poll();
      if (settings_->progress) settings_->progress(steps, std::max(0.0, excess));
      if (kTrace) std::printf("%d h %.3f err %.4f sel %.3f ex %.4f found %.4f best %.4f ceil %.1f\n", step, bandwidth, rates.errors(), rates.selected(), excess, found, best.within().errors, ceiling);
      ++steps;
      const bool is_settled = fewest < rates.errors() + kAgreement && step >= last_gain + 4;
      if (step >= (is_settled ? kSteps : kMostSteps)) break;

      if (!multipliers) multipliers.emplace(*bounds_, rates.values);
      if (step > 3) {
        margin = excess > 0.0 ? margin + 0.25 * excess : 0.5 * margin;
        if (excess > 0.0) ceiling = std::min(kLastCeiling, ceiling * kCeilingGrowth);
      }
      multipliers->tighten(margin);
      const double sharpness = scale / bandwidth;
      if (renews) metric = StepMetric(survey, sharpness / (kStepLength * scale), settings_->ridge, *team_);
      Vector downhill = sharpness * (survey.class_pulls.col(0) + survey.class_pulls.col(1));
      downhill.head(last) -= settings_->ridge * model.head(last);
      const double damping = length / (1.0 + kDecay * step);
      Vector whitened = damping * metric.whiten(downhill);
      const Matrix normals = metric.whiten(survey.mean_pulls / (2.0 * bandwidth));
      const Vector reach = 0.5 * kReach * survey.mean_pulls.row(last).transpose();
      const Vector planned = multipliers->within_reach(rates.values, reach) + transposed_product(normals, whitened);
      const Vector ceilings = damping * 2.0 * scale * ceiling * rates.costs.sum() * bounds_->shares();
      whitened -= product(normals, multipliers->solve(planned, transposed_product(normals, normals), ceilings));
      const Vector change = metric.step(whitened);
      if (!change.allFinite()) break;
      model += std::min(1.0, kTrust * bandwidth / metric.typical_change(whitened, change)) * change;
      const double progress = std::min(1.0, (step + 1.0) / (0.75 * kSteps));
      const double band = first_band * std::pow(kNarrowBand / first_band, progress);
      bandwidth = std::clamp(bandwidth_of(histogram, band), std::max(0.5 * bandwidth, 0.02 * scale), std::min(2.0 * bandwidth, 10 * scale));
    }
    return fewest;
  }

  [[nodiscard]] bool ran_out() const { return steps == settings_->most_steps; }
  [[nodiscard]] bool is_done() const {
    return ran_out() || (best.within().errors <= free_.errors() + kNegligibleLoss && !best.is_hollow());
  }

  Incumbent best;
  Index steps = 0;

 private:
  [[nodiscard]] double bandwidth_of(const ScoreHistogram& histogram, double band) const {
    return histogram.distance_holding(std::min(0.95, 2.0 * rarer_share_ * band));
  }

  const RateBounds* bounds_;
  RatePasses* rows_;
  const SearchSettings* settings_;
  Team* team_;
  Rates free_;
  double rarer_share_;
};

}  // namespace

SearchResult search_within(const RateBounds& bounds, RatePasses& rows, const Vector& start,
                           const SearchSettings& settings, Team& team) {
  const ScoreHistogram first(rows.survey(start, 1.0, Detail::kHistogram).histogram, 1.0);
  Rates free;
  first.read(ScoreHistogram::kZeroEdge, free);
  if (bounds.excess(free.values) <= 0.0) return {.model = start, .is_start = true};

  Search search(bounds, rows, free, start.size(), settings, team);
  const double positives = free.costs[1] / free.costs.sum();
  const auto odds = [&](double factor) { return factor * positives / (1.0 + (factor - 1.0) * positives); };
  const std::array<double, 12> factors{1, 1, 2, 0.5, 4, 0.25, 1.4, 0.7, 10, 0.1, 3, 0.33};
  int agreeing = 0;
  for (int turn = 0; turn < kMostStarts && !search.is_done(); ++turn) {
    const double band = turn == 1 ? 0.5 * kWideBand : kWideBand;
    const bool as_is = turn == 0 && free.lift() > 0.1;
    const double before = search.best.within().errors;
    const double found = search.descend(search.focus(start, first, band, as_is ? std::nullopt : std::optional(odds(factors[turn % 12]))), band, 1.0);
    agreeing = found < before - kAgreement ? 0 : agreeing + int{found < before + kAgreement};
    if (agreeing >= T("NAGREE", 1) && !search.best.is_hollow()) break;
  }
  const Incumbent& best = search.best;
  const bool takes_miss = !best.within().exists() || (settings.prefers_useful && best.is_hollow());
  const Candidate& chosen = takes_miss && best.nearest().exists() ? best.nearest() : best.within();
  return {.model = chosen.exists() ? chosen.model : start, .ran_out = search.ran_out(), .steps = search.steps};
}

}  // namespace fairmargin
