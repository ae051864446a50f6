#include "rates/descent.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "rates/metric.hpp"
#include "rates/multipliers.hpp"
#include "rates/pressure.hpp"

namespace fairmargin {
namespace {

// The values below were tuned on `bench/rules.py groupings` and `bench/max_gap.py`.

// A descent ends after the usual steps if it has settled within the bounds.
constexpr int kUsualSteps = 20;
constexpr int kMostSteps = 40;
constexpr int kNarrowingSteps = 15;
constexpr int kQuietStepsToSettle = 4;
// As shares of all costs: a gain that does not count, and how far a settled descent's best may be
// behind its iterates, which are often just outside the bounds.
constexpr double kNegligibleErrors = 0.0005;
constexpr double kSettledErrors = 0.002;

/// The metric is a pass's dearest part, and changes slowly.
constexpr int kStepsPerMetric = 4;
constexpr Index kWidestFullMetric = 1000;

/// Where the rows near the boundary are all of one class, the first step would move their scores
/// by this many first bandwidths. Step k is 1 + decay k times shorter.
constexpr double kStepLength = 3.5;
constexpr double kStepDecay = 0.1;

// How far the bandwidth may go in a step, and from its first value. Equal rows may crowd at zero.
constexpr double kBandwidthStep = 2.0;
constexpr double kLeastBandwidthShare = 0.02;
constexpr double kMostBandwidthShare = 10.0;
constexpr double kLargestCrowd = 0.95;

// A histogram resolves thresholds and distances between these multiples of its bandwidth. Beyond
// them, a start is measured again.
constexpr double kFinelyResolved = 0.1;
constexpr double kCoarselyResolved = 4.0;
constexpr int kMostZooms = 24;
/// Scores that spread less than this are a constant model's rounding.
constexpr double kFinestBandwidth = 1e-14;

/// Plans the steps of one descent. With h the bandwidth and h₀ the first, it minimises
/// 2 h₀ × the smoothed errors + the ridge. A row on the boundary then pulls about as hard as under
/// the fit's own loss, so the user's regularisation keeps its meaning.
class Stepper {
 public:
  Stepper(const RateBounds& bounds, double first_bandwidth, double ridge)
      : bounds_(&bounds), first_bandwidth_(first_bandwidth), ridge_(ridge) {}

  void hold_to(const Vector& rates, const Windows& windows) {
    multipliers_.emplace(*bounds_, rates, windows);
  }

  void press(int step, double excess) { pressure_.learn(step, excess); }

  Vector step(const Vector& model, const Survey& survey, const Rates& rates, double bandwidth,
              double damping, Team& team) {
    const Index last = model.size() - 1;
    if (survey.metric.size() > 0) {
      metric_ = StepMetric(survey, 1.0 / (kStepLength * bandwidth), ridge_, team);
    }
    Vector downhill =
        first_bandwidth_ / bandwidth * survey.class_pulls.leftCols<2>().rowwise().sum();
    downhill.head(last) -= ridge_ * model.head(last);
    Vector whitened = damping * metric_.whiten(downhill);
    const Matrix normals = metric_.whiten(survey.mean_pulls / (2.0 * bandwidth));

    RateMultipliers& multipliers =
        multipliers_ ? *multipliers_ : multipliers_.emplace(*bounds_, rates.values, Windows{});
    multipliers.tighten(pressure_.margin());
    // What a rate gains if its rows' scores move by two bandwidths. No line holds further.
    const Vector reach = survey.mean_pulls.row(last).cwiseAbs();
    const Vector planned =
        multipliers.within_reach(rates.values, reach) + transposed_product(normals, whitened);
    const Vector ceilings = damping * 2.0 * first_bandwidth_ * pressure_.ceiling() *
                            rates.costs.sum() * bounds_->shares();
    whitened -= product(normals, multipliers.solve(planned, normals, ceilings));
    const Vector change = metric_.step(whitened);
    return std::min(1.0, bandwidth / metric_.typical_change(whitened, change)) * change;
  }

 private:
  const RateBounds* bounds_;
  double first_bandwidth_;
  double ridge_;
  StepMetric metric_;
  std::optional<RateMultipliers> multipliers_;
  RatePressure pressure_;
};

}  // namespace

ScoreHistogram histogram_of(RatePasses& rows, const Vector& model, double bandwidth) {
  return {rows.survey(model, bandwidth, Detail::kHistogram).histogram, bandwidth};
}

Descents::Descents(const RateBounds& bounds, RatePasses& rows, const Rates& free, Index width,
                   const SearchSettings& settings, Team& team)
    : bounds_(&bounds),
      rows_(&rows),
      settings_(&settings),
      team_(&team),
      best_(bounds, free, width),
      free_errors_(free.errors()),
      rarer_share_(free.costs.minCoeff() / free.costs.sum()) {}

bool Descents::is_done() const {
  return ran_out() ||
         (best_.within().errors <= free_errors_ + kNegligibleErrors && !best_.is_hollow());
}

double Descents::bandwidth_of(const ScoreHistogram& histogram, double crowd) const {
  return histogram.distance_holding(std::min(kLargestCrowd, 2.0 * rarer_share_ * crowd));
}

Start Descents::start_at(Vector model, ScoreHistogram histogram, Smoothing smoothing,
                         std::optional<double> selected) {
  for (int zoom = 0;; ++zoom) {
    best_.offer(model, histogram);
    const double old = histogram.bandwidth();
    const double shift = selected ? histogram.threshold_selecting(*selected) : 0.0;
    model[model.size() - 1] -= shift;
    const bool is_centred = std::abs(shift) <= kFinelyResolved * old;
    const double bandwidth = is_centred ? bandwidth_of(histogram, smoothing.first_crowd) : old;
    if (bandwidth < kFinestBandwidth) {
      return {.model = Vector::Zero(model.size()), .bandwidth = 1.0, .smoothing = smoothing};
    }
    const bool is_resolved =
        kFinelyResolved * old < bandwidth && bandwidth < kCoarselyResolved * old;
    if ((is_centred && is_resolved) || zoom == kMostZooms) {
      return {.model = std::move(model), .bandwidth = bandwidth, .smoothing = smoothing};
    }
    histogram = histogram_of(*rows_, model, bandwidth);
  }
}

std::optional<double> Descents::descend(const Start& start, std::optional<Pinning> pinning) {
  Vector model = start.model;
  double bandwidth = start.bandwidth;
  const auto [first_crowd, last_crowd] = start.smoothing;
  const Detail with_metric =
      model.size() <= kWidestFullMetric ? Detail::kFullMetric : Detail::kDiagonalMetric;
  Stepper stepper(*bounds_, start.bandwidth, settings_->ridge);
  Rates rates;
  double errors = std::numeric_limits<double>::infinity();
  double fewest_within = errors;
  int last_gain = 0;
  for (int step = 0; !is_done(); ++step) {
    team_->poll();
    const Survey survey = rows_->survey(
        model, bandwidth, step % kStepsPerMetric == 0 ? with_metric : Detail::kGradients);
    const ScoreHistogram histogram(survey.histogram, bandwidth);
    histogram.read(ScoreHistogram::kZeroEdge, rates);
    errors = rates.errors();
    const double excess = bounds_->excess(rates.values);
    if (settings_->progress) settings_->progress(steps_, std::max(0.0, excess));
    ++steps_;
    const double within = best_.offer(model, histogram);
    if (within < fewest_within - kNegligibleErrors) last_gain = step;
    fewest_within = std::min(fewest_within, within);
    const bool is_settled =
        fewest_within < errors + kSettledErrors && step >= last_gain + kQuietStepsToSettle;
    if (step >= (is_settled ? kUsualSteps : kMostSteps)) break;

    if (pinning && step == pinning->step) {
      const Windows windows = reachable_windows(*bounds_, histogram, pinning->rank);
      if (windows.empty()) return {};
      stepper.hold_to(rates.values, windows);
    }
    stepper.press(step, excess);
    model += stepper.step(model, survey, rates, bandwidth, 1.0 / (1.0 + kStepDecay * step), *team_);
    if (!model.allFinite()) break;
    const double narrowed = std::min(1.0, (step + 1.0) / kNarrowingSteps);
    const double crowd = first_crowd * std::pow(last_crowd / first_crowd, narrowed);
    bandwidth = std::clamp(bandwidth_of(histogram, crowd), bandwidth / kBandwidthStep,
                           bandwidth * kBandwidthStep);
    bandwidth = std::clamp(bandwidth, kLeastBandwidthShare * start.bandwidth,
                           kMostBandwidthShare * start.bandwidth);
  }
  return errors;
}

}  // namespace fairmargin
