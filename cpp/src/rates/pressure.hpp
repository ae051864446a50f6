#pragma once

#include <algorithm>

namespace fairmargin {

/// How hard a descent presses its rates into their bounds. Once the first steps are over, each miss
/// tightens the limits by a share of itself, and lets the multipliers grow. Each hit halves the
/// tightening.
class RatePressure {
 public:
  /// Learns by how much the model that `step` starts from misses the bounds.
  void learn(int step, double excess) {
    if (step < kUnhurriedSteps) return;
    margin_ = excess > 0.0 ? margin_ + kTighteningShare * excess : 0.5 * margin_;
    if (excess > 0.0) ceiling_ = std::min(kLastCeiling, ceiling_ * kCeilingGrowth);
  }

  /// By how much to move the limits inwards.
  [[nodiscard]] double margin() const { return margin_; }

  /// What a unit of a group's rate may cost, in units of that group's own costs. A low ceiling
  /// keeps a tiny group from dragging all the others along before it has tried to move itself.
  [[nodiscard]] double ceiling() const { return ceiling_; }

 private:
  // Tuned on `bench/rules.py groupings` and `bench/max_gap.py`.
  static constexpr int kUnhurriedSteps = 4;
  static constexpr double kTighteningShare = 0.25;
  static constexpr double kFirstCeiling = 4.0;
  static constexpr double kCeilingGrowth = 1.5;
  static constexpr double kLastCeiling = 3000.0;

  double margin_ = 0.0;
  double ceiling_ = kFirstCeiling;
};

}  // namespace fairmargin
