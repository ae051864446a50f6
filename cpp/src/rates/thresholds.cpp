#include "rates/thresholds.hpp"

#include <cmath>

namespace fairmargin {

std::vector<double> nearby_offsets(double scale, int attempt) {
  constexpr double kSpacing = 0.03;
  const double nearer = kSpacing * scale * (2 * attempt + 1);
  const double further = kSpacing * scale * (2 * attempt + 2);
  return {nearer, -nearer, further, -further};
}

std::vector<double> widening_offsets(double spread) {
  constexpr double kFirst = 0.02;
  constexpr double kGrowth = 1.3;
  constexpr int kSteps = 22;  // the last is five times the spread
  std::vector<double> offsets;
  for (int step = 0; step < kSteps; ++step) {
    const double offset = kFirst * spread * std::pow(kGrowth, step);
    offsets.insert(offsets.end(), {-offset, offset});
  }
  return offsets;
}

std::vector<double> offsets_within_margin() {
  constexpr double kSpacing = 0.04;
  constexpr int kStepsEachWay = 20;
  std::vector<double> offsets;
  for (int step = -kStepsEachWay; step <= kStepsEachWay; ++step) offsets.push_back(kSpacing * step);
  return offsets;
}

std::vector<double> with_offset(std::vector<double> scores, double offset) {
  for (double& score : scores) score += offset;
  return scores;
}

}  // namespace fairmargin
