// As in rates/descent.cpp, a step goes down the smoothed errors, under the true rates plus the
// gradients of smoothed ones. Here the smoothing is a softmax s of the scores over half a
// bandwidth.
#include "linear/class_search.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "linear/rows/softmax_passes.hpp"
#include "qp/cholesky.hpp"
#include "rates/multipliers.hpp"
#include "rates/pressure.hpp"

namespace fairmargin {
namespace {

// The values below were tuned on `bench/many_classes.py rules`.

/// The shares of all costs that lie within a bandwidth of a tie, in each descent's first steps and
/// in its last. A later descent is made only if the earlier ones were dear.
constexpr std::array<std::array<double, 2>, 2> kCrowds{{{0.35, 0.12}, {0.6, 0.25}}};
constexpr double kDearClassBounds = 0.02;
constexpr int kUsualClassSteps = 20;
constexpr int kMostClassSteps = 60;
constexpr int kClassNarrowingSteps = 15;
constexpr int kFirstPolishedStep = 6;
constexpr double kSettledClassErrors = 0.002;

constexpr int kClassStepsPerMetric = 4;
constexpr Index kWidestClassMetric = 1000;
/// Every row counts so much in each class's metric, or columns that are absent near its boundary
/// would take huge steps.
constexpr double kLeastSteepness = 0.002;
/// In bandwidths, where the rows near a boundary are all of one class.
constexpr double kClassStepLength = 1.5;
constexpr double kClassStepDecay = 0.1;
constexpr double kNegligibleShare = 1e-3;

/// What a unit of excess is worth in errors, in successive rounds of polishing.
constexpr std::array kUsualPrices{0.3, 3.0};
constexpr std::array kLastPrices{0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, 1e4, 1e6, 1e6};

/// One class's part of the metric.
class ClassMetric {
 public:
  ClassMetric() = default;

  ClassMetric(Matrix scatter, double ridge, Team& team) {
    const bool is_diagonal = scatter.cols() == 1;
    const Vector diagonal = is_diagonal ? Vector(scatter.col(0)) : Vector(scatter.diagonal());
    Vector added = (1e-8 * diagonal).cwiseMax(1e-150);
    added.head(added.size() - 1).array() += ridge;
    if (is_diagonal) {
      inverse_roots_ = (diagonal + added).cwiseSqrt().cwiseInverse();
    } else {
      factor_ = Cholesky(scatter, added, team);
    }
  }

  void whiten(Eigen::Ref<Matrix> gradients) const {
    if (inverse_roots_.size() == 0)
      gradients = factor_.solve_lower(gradients);
    else
      gradients.array().colwise() *= inverse_roots_.array();
  }

  [[nodiscard]] Vector step(const Vector& whitened) const {
    if (inverse_roots_.size() == 0) return factor_.solve_upper(whitened);
    return whitened.cwiseProduct(inverse_roots_);
  }

 private:
  Cholesky factor_;
  Vector inverse_roots_;
};

class ClassStepper {
 public:
  ClassStepper(const ClassRules& rules, const ClassRates& start, double bandwidth, double ridge)
      : rules_(&rules),
        rows_(rules.rows),
        start_(&start.model()),
        first_bandwidth_(bandwidth),
        ridge_(ridge),
        metrics_(start_->cols()),
        multipliers_(*rules.bounds, start.rates(), {}) {}

  void press(int step, double excess) { pressure_.learn(step, excess); }

  Matrix step(const ClassRates& now, double bandwidth, int number) {
    const Index width = rows_->width();
    const Index classes = start_->cols();
    const Index means = now.rates().size();
    const double damping = 1.0 / (1.0 + kClassStepDecay * number);
    soften(now.scores(), bandwidth);
    if (number % kClassStepsPerMetric == 0) renew_metrics(bandwidth);

    // A column for each rate's gradient, then the way downhill, and the way that scales the scores.
    Matrix gradients = Matrix::Zero(width * classes, means + 2);
    Vector reach(means);
    rows_->team().for_each(means, [&](Index mean, int /*worker*/) {
      reach[mean] = add_rate_gradient(mean, 2.0 / bandwidth, &gradients(0, mean));
    });
    const Matrix pulls = error_and_scale_pulls(now.scores());
    Matrix strayed = now.model() - *start_;
    strayed.bottomRows<1>().setZero();
    gradients.col(means) =
        (4.0 * first_bandwidth_ / bandwidth * pulls.leftCols(classes) - ridge_ * strayed)
            .reshaped();
    gradients.col(means + 1) = pulls.rightCols(classes).reshaped();
    for (Index k = 0; k < classes; ++k) metrics_[k].whiten(gradients.middleRows(k * width, width));
    // Smoothed rates would meet any bound by shrinking the scores, so no step may scale them.
    const Vector scaling = gradients.col(means + 1).normalized();
    for (auto column : gradients.colwise()) column -= scaling.dot(column) * scaling;

    const Matrix normals = gradients.leftCols(means);
    Vector whitened = damping * gradients.col(means);
    multipliers_.tighten(pressure_.margin());
    const Vector planned =
        multipliers_.within_reach(now.rates(), reach) + transposed_product(normals, whitened);
    const Vector ceilings = damping * 2.0 * first_bandwidth_ * pressure_.ceiling() *
                            rows_->costs().sum() * rules_->bounds->shares();
    whitened -= product(normals, multipliers_.solve(planned, normals, ceilings));
    Matrix change(width, classes);
    for (Index k = 0; k < classes; ++k)
      change.col(k) = metrics_[k].step(whitened.segment(k * width, width));
    // A lead moves with two scores, and no line holds beyond about a bandwidth.
    const double in_weights = ridge_ * change.topRows(width - 1).squaredNorm();
    const double typical =
        std::sqrt(std::max(0.0, whitened.squaredNorm() - in_weights) / metric_total_);
    return std::min(1.0, 0.5 * bandwidth / typical) * change;
  }

 private:
  void soften(const Matrix& scores, double bandwidth) {
    constexpr double kLeastExponent = -40.0;
    shares_.resize(scores.cols(), rows_->data().size());
    rows_->team().for_chunks(shares_.cols(), 1024, [&](Index begin, Index end, int /*worker*/) {
      const auto own = scores.middleRows(begin, end - begin);
      const Matrix powers = ((own.colwise() - own.rowwise().maxCoeff()) * (2.0 / bandwidth))
                                .array()
                                .max(kLeastExponent)
                                .exp();
      shares_.middleCols(begin, end - begin) =
          (powers.array().colwise() / powers.rowwise().sum().array()).transpose();
    });
  }

  void renew_metrics(double bandwidth) {
    const Curvature kind =
        rows_->width() <= kWidestClassMetric ? Curvature::kFull : Curvature::kDiagonal;
    const double scale = 4.0 / (kClassStepLength * bandwidth);
    metric_total_ = 0.0;
    for (Index k = 0; k < std::ssize(metrics_); ++k) {
      const auto steepness = [&](Index i) {
        return scale * rows_->costs()[i] *
               (shares_(k, i) * (1.0 - shares_(k, i)) + kLeastSteepness);
      };
      Matrix scatter =
          rows_
              ->run(0, kind,
                    [&](const RowBlock& block, Sums& sums) {
                      rows_->add_curvature(block, weights_for(block, steepness).data(), kind, sums);
                    })
              .curvature;
      metric_total_ += scatter(scatter.rows() - 1, scatter.cols() - 1);
      metrics_[k] = ClassMetric(std::move(scatter), ridge_, rows_->team());
    }
  }

  /// Returns what the rate gains if its class's score rises by two bandwidths.
  double add_rate_gradient(Index mean, double scale, double* gradient) const {
    const auto& [rows, coefficients] = rows_->data().means[mean];
    const Index owner = rules_->mean_classes[mean];
    const Index width = rows_->width();
    double reach = 0.0;
    for (std::size_t entry = 0; entry < rows.size(); ++entry) {
      const auto shares = shares_.col(rows[entry]);
      const double steepness = shares[owner] * (1.0 - shares[owner]);
      if (steepness < kNegligibleShare * kNegligibleShare) continue;
      reach += 4.0 * coefficients[entry] * steepness;
      for (Index k = 0; k < shares.size(); ++k) {
        const double slope = k == owner ? steepness : -shares[owner] * shares[k];
        if (std::abs(slope) < kNegligibleShare * steepness) continue;
        add_scaled((*rows_->data().rows)[rows[entry]], scale * coefficients[entry] * slope,
                   gradient + k * width);
        gradient[k * width + width - 1] += scale * coefficients[entry] * slope;
      }
    }
    return reach;
  }

  /// For each class, Σ cost z times the slope of the row's own class's share. Then the same for the
  /// covariance of a change of the scores with the scores, under the shares.
  Matrix error_and_scale_pulls(const Matrix& scores) {
    const Index classes = shares_.rows();
    return rows_
        ->run(2 * classes, Curvature::kNone,
              [&](const RowBlock& block, Sums& sums) {
                const BlockValues centres =
                    weights_for(block, [&](Index i) { return shares_.col(i).dot(scores.row(i)); });
                for (Index k = 0; k < classes; ++k) {
                  const BlockValues gains = weights_for(block, [&](Index i) {
                    const auto label = static_cast<Index>(rows_->data().targets[i]);
                    return rows_->costs()[i] * shares_(label, i) *
                           (static_cast<double>(label == k) - shares_(k, i));
                  });
                  const BlockValues spreads = weights_for(block, [&](Index i) {
                    return rows_->costs()[i] * shares_(k, i) *
                           (scores(i, k) - centres[i - block.first]);
                  });
                  rows_->kernels().add_rows(block, gains.data(), &sums.vectors(0, k), 0);
                  rows_->kernels().add_rows(block, spreads.data(), &sums.vectors(0, classes + k),
                                            0);
                }
              })
        .vectors;
  }

  const ClassRules* rules_;
  RowSweep* rows_;
  const Matrix* start_;
  double first_bandwidth_;
  double ridge_;
  Matrix shares_;  ///< s, a column for each row
  std::vector<ClassMetric> metrics_;
  double metric_total_ = 0.0;  ///< of the intercepts' entries
  RateMultipliers multipliers_;
  RatePressure pressure_;
};

/// The best model within the bounds, and the best start for polishing one.
class ClassIncumbent {
 public:
  explicit ClassIncumbent(const RateBounds& bounds) : bounds_(&bounds) {}

  void offer(const ClassRates& candidate) {
    if (candidate.excess() <= 0.0) {
      if (!within || candidate.errors() < within->errors()) within = candidate;
    } else if (!nearest || cost_of(candidate) < cost_of(*nearest)) {
      nearest = candidate;
    }
  }

  void offer_polished(ClassRates candidate, double bandwidth, std::span<const double> prices) {
    for (const double price : prices) candidate.polish(bandwidth, price);
    offer(candidate);
  }

  [[nodiscard]] bool is_as_good_as(double errors) const {
    return within && within->errors() <= errors;
  }

  std::optional<ClassRates> within;
  std::optional<ClassRates> nearest;

 private:
  [[nodiscard]] double cost_of(const ClassRates& candidate) const {
    return candidate.errors() + bounds_->total_excess(candidate.rates());
  }

  const RateBounds* bounds_;
};

}  // namespace

ClassSearchResult search_classes(const ClassRules& rules, const Matrix& start,
                                 const SearchSettings& settings) {
  const ClassRates free(rules, start);
  if (free.excess() <= 0.0) return {.model = start, .errors = free.errors(), .is_within = true};
  ClassIncumbent best(*rules.bounds);
  best.offer(free);
  Index steps = 0;
  for (const auto [first_crowd, last_crowd] : kCrowds) {
    if (best.is_as_good_as(free.errors() + kDearClassBounds)) break;
    ClassRates now = free;
    double bandwidth = free.lead_holding(first_crowd);
    ClassStepper stepper(rules, free, bandwidth, settings.ridge);
    for (int step = 0; step < kMostClassSteps && steps != settings.most_steps; ++step) {
      if (settings.progress) settings.progress(steps, std::max(0.0, now.excess()));
      ++steps;
      stepper.press(step, now.excess());
      const Matrix moved = now.model() + stepper.step(now, bandwidth, step);
      if (!moved.allFinite()) break;
      now = ClassRates(rules, moved);
      best.offer(now);
      if (step >= kFirstPolishedStep && step % 2 == 0 &&
          !best.is_as_good_as(now.errors() + kSettledClassErrors)) {
        best.offer_polished(now, bandwidth, kUsualPrices);
      }
      if (best.is_as_good_as(step < kUsualClassSteps ? free.errors()
                                                     : now.errors() + kSettledClassErrors))
        break;
      const double narrowed = std::min(1.0, (step + 1.0) / kClassNarrowingSteps);
      bandwidth =
          std::clamp(now.lead_holding(first_crowd * std::pow(last_crowd / first_crowd, narrowed)),
                     0.5 * bandwidth, 2.0 * bandwidth);
    }
    if (best.nearest && !best.is_as_good_as(best.nearest->errors() + kSettledClassErrors)) {
      best.offer_polished(*best.nearest, bandwidth, kLastPrices);
    }
  }
  const ClassRates chosen = best.within.value_or(best.nearest.value_or(free));
  return {.model = chosen.model(),
          .errors = chosen.errors(),
          .is_within = best.within.has_value(),
          .ran_out = steps == settings.most_steps,
          .steps = std::max<Index>(1, steps)};
}

}  // namespace fairmargin
