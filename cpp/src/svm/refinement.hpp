#pragma once

#include <memory>

#include "kernel/kernel_data.hpp"
#include "svm/active_set.hpp"
#include "svm/constraint_term.hpp"

namespace fairmargin {

std::shared_ptr<const Rows<float>> float32_rows(const Rows<double>& rows, Team& team);

/// Makes the scores near the margin again, in the next wider arithmetic: see precision.hpp.
class Refinement {
 public:
  Refinement(const KernelData& data, const KernelSvmSettings& settings, DualState& state,
             Team& team)
      : data_(&data), settings_(&settings), state_(&state), team_(&team) {}

  /// For a new decomposition: on these rows of integers, or without any in float32.
  void start(std::shared_ptr<const Rows<float>> integers);

  /// `constraints` is null if their part of the scores is made in float64. Returns whether the
  /// scores needed refining.
  bool refine(const ActiveSet& active, const Violation& violation,
              const ConstraintTerm* constraints, double allowed_gap);

  [[nodiscard]] Index evaluations() const { return evaluations_; }

 private:
  const KernelData* data_;
  const KernelSvmSettings* settings_;
  DualState* state_;
  Team* team_;
  std::shared_ptr<const Rows<float>> integers_;
  bool has_refined_ = false;  ///< Until then, the scores have all the errors of the rounding.
  Index evaluations_ = 0;
};

}  // namespace fairmargin
