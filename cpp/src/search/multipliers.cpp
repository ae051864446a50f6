#include "search/multipliers.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace fairmargin {
namespace {

/// Of a band's width, on each side.
constexpr double kMostTightening = 0.35;
/// A floor below this only rules out rates of zero.
constexpr double kNominalFloor = 1e-6;
/// The rates are linearised and move in steps of a row, so finer digits are of no use.
constexpr double kSettled = 2e-6;
constexpr double kNegligible = 1e-9;
// The factors on a rate's share of its reach.
constexpr double kAfterJump = 0.5;
constexpr double kAfterShortfall = 1.4;
constexpr double kLeastReachShare = 0.03;
// A sweep costs up to means² operations.
constexpr double kWorkPerSolve = 1e6;
constexpr double kFewestSweeps = 5;
constexpr double kMostSweeps = 300;
constexpr Index kMostMeansForAnyGram = 64;
/// With more, there are too few sweeps to repay it.
constexpr Index kMostMeansForGram = 192;

}  // namespace

/// r - Gλ, as λ changes. With many means, G itself would be the costliest part.
class LinearisedRates {
 public:
  /// For a diagonal G.
  LinearisedRates(Vector rates, Vector own) : rates_(std::move(rates)), own_(std::move(own)) {}

  LinearisedRates(Vector rates, const Matrix& normals) : rates_(std::move(rates)) {
    if (normals.cols() <= std::clamp(2 * normals.rows(), kMostMeansForAnyGram, kMostMeansForGram)) {
      gram_ = transposed_product(normals, normals);
      own_ = gram_.diagonal();
    } else {
      normals_ = &normals;
      step_.setZero(normals.rows());
      own_ = normals.colwise().squaredNorm();
    }
  }

  double operator[](Index mean) const {
    return rates_[mean] - (normals_ ? normals_->col(mean).dot(step_) : 0.0);
  }

  /// G's diagonal.
  [[nodiscard]] double own(Index mean) const { return own_[mean]; }

  void raise_multiplier(Index mean, double change) {
    if (gram_.size() > 0) {
      rates_ -= change * gram_.col(mean);
    } else if (normals_) {
      step_ += change * normals_->col(mean);
    } else {
      rates_[mean] -= change * own_[mean];
    }
  }

 private:
  const Matrix* normals_ = nullptr;  ///< where there is no G
  Vector rates_;
  Vector step_;  ///< Nλ, likewise
  Matrix gram_;
  Vector own_;
};

RateMultipliers::RateMultipliers(const RateBounds& bounds, const Vector& rates,
                                 const Windows& windows)
    : reach_shares_(Vector::Ones(rates.size())), sides_(Vector::Zero(rates.size())) {
  for (std::size_t k = 0; k < bounds.bands().size(); ++k) {
    const RateBounds::Band& band = bounds.bands()[k];
    add_band(band, band.typical_rate(rates, bounds.shares()),
             windows.empty() ? std::vector<Window>{} : windows[k]);
  }
}

void RateMultipliers::add_band(const RateBounds::Band& band, double typical,
                               const std::vector<Window>& windows) {
  const RateLimits& limits = band.limits;
  // A rate of negative predictions is 1 - r.
  const double flip = limits.of_negatives ? -1.0 : 1.0;
  const double offset = limits.of_negatives ? 1.0 : 0.0;
  const auto add_cut = [&](Index k, double side, Index level, double slope, double limit,
                           double width) {
    cuts_.push_back({.mean = band.first + k,
                     .sign = side * flip,
                     .level = level,
                     .slope = slope,
                     .limit = limit - side * offset,
                     .room = kMostTightening * width});
  };
  for (Index k = 0; k < std::ssize(windows); ++k) {
    const auto [low, high] = windows[k];
    if (low > kNominalFloor) add_cut(k, -1.0, 0, 0.0, -low, high - low);
    if (high < 1.0) add_cut(k, 1.0, 0, 0.0, high, high - low);
  }
  if (!windows.empty()) return;

  const auto add_cuts = [&](double side, Index level, double slope, double limit, double width) {
    // Around a level, a reference has the cut on one side, and the other rates that on the other.
    const double side_of_first = level == 0 ? 0.0 : static_cast<double>(limits.comparison);
    for (Index k = 0; k < band.count; ++k) {
      if (side_of_first == 0.0 || (k == 0) == (side == side_of_first))
        add_cut(k, side, level, slope, limit, width);
    }
  };
  const auto add_level = [&](double start) {
    levels_.push_back(start);
    return std::ssize(levels_) - 1;
  };
  const double range = limits.at_most - limits.at_least;
  if (limits.at_least > kNominalFloor) add_cuts(-1.0, 0, 0.0, -limits.at_least, range);
  if (limits.at_most < 1.0) add_cuts(1.0, 0, 0.0, limits.at_most, range);
  if (const double gap = limits.max_gap; gap < 1.0 && band.count > 1) {
    const Index level = add_level(typical - 0.5 * gap);
    add_cuts(-1.0, level, 1.0, 0.0, gap);
    add_cuts(1.0, level, -1.0, gap, gap);
  }
  if (const double ratio = limits.min_ratio; ratio > 0.0 && band.count > 1) {
    const Index level = add_level(2.0 * typical / (1.0 + ratio));
    add_cuts(-1.0, level, ratio, 0.0, (1.0 - ratio) * typical);
    add_cuts(1.0, level, -1.0, 0.0, (1.0 - ratio) * typical);
  }
}

void RateMultipliers::tighten(double margin) {
  for (Cut& cut : cuts_) cut.margin = std::min(margin, std::max(0.0, cut.room));
}

Vector RateMultipliers::within_reach(Vector rates, const Vector& reach) {
  Vector outside = Vector::Zero(rates.size());
  for (const Cut& cut : cuts_) {
    const double excess = violation(cut, rates[cut.mean]);
    if (excess > std::abs(outside[cut.mean]) + kNegligible) outside[cut.mean] = cut.sign * excess;
  }
  for (Index mean = 0; mean < rates.size(); ++mean) {
    if (outside[mean] == 0.0) continue;
    const double side = std::copysign(1.0, outside[mean]);
    const double factor = side == -std::exchange(sides_[mean], side) ? kAfterJump : kAfterShortfall;
    reach_shares_[mean] = std::clamp(factor * reach_shares_[mean], kLeastReachShare, 1.0);
    const double wanted = std::abs(outside[mean]);
    rates[mean] -= side * (wanted - reach_shares_[mean] * std::min(wanted, reach[mean]));
  }
  return rates;
}

Vector RateMultipliers::solve(Vector rates, const Matrix& normals, const Vector& ceilings) {
  return solve_for(LinearisedRates(std::move(rates), normals), ceilings);
}

Vector RateMultipliers::solve_apart(Vector rates, Vector diagonal, const Vector& ceilings) {
  return solve_for(LinearisedRates(std::move(rates), std::move(diagonal)), ceilings);
}

Vector RateMultipliers::solve_for(LinearisedRates planned, const Vector& ceilings) {
  // A level moves by `mobility` times the force on it: as readily as its stiffest rate does.
  std::vector<double> mobility(levels_.size(), std::numeric_limits<double>::infinity());
  std::vector<double> forces(levels_.size());
  Vector multipliers = Vector::Zero(ceilings.size());
  for (Cut& cut : cuts_) {
    cut.multiplier = std::min(cut.multiplier, ceilings[cut.mean]);
    multipliers[cut.mean] += cut.sign * cut.multiplier;
    forces[cut.level] += cut.slope * cut.multiplier;
    const double own = planned.own(cut.mean);
    if (own > 0.0) mobility[cut.level] = std::min(mobility[cut.level], own);
  }
  std::ranges::replace(mobility, std::numeric_limits<double>::infinity(), 0.0);
  for (Index mean = 0; mean < ceilings.size(); ++mean)
    planned.raise_multiplier(mean, multipliers[mean]);

  const auto means = static_cast<double>(ceilings.size());
  const double sweeps = std::clamp(kWorkPerSolve / (means * means), kFewestSweeps, kMostSweeps);
  for (int sweep = 0; sweep < static_cast<int>(sweeps); ++sweep) {
    double largest_move = 0.0;
    for (std::size_t level = 1; level < levels_.size(); ++level) {
      levels_[level] -= mobility[level] * forces[level];
      largest_move = std::max(largest_move, std::abs(mobility[level] * forces[level]));
    }
    for (Cut& cut : cuts_) {
      const double excess = violation(cut, planned[cut.mean]);
      const double give = planned.own(cut.mean) + mobility[cut.level] * cut.slope * cut.slope;
      if ((excess <= 0.0 && cut.multiplier == 0.0) || !(give > 0.0)) continue;
      const double change =
          std::clamp(cut.multiplier + excess / give, 0.0, ceilings[cut.mean]) - cut.multiplier;
      if (change == 0.0) continue;
      cut.multiplier += change;
      multipliers[cut.mean] += cut.sign * change;
      planned.raise_multiplier(cut.mean, cut.sign * change);
      forces[cut.level] += cut.slope * change;
      levels_[cut.level] -= mobility[cut.level] * cut.slope * change;
      largest_move = std::max(largest_move, std::abs(change) * give);
    }
    if (largest_move < kSettled) break;
  }
  return multipliers;
}

}  // namespace fairmargin
