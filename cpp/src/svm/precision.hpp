// float32 kernel values are twice as fast, and good enough unless the coefficients are large. So
// the solver starts in float32 where that may do, checks a sample of the final scores in float64,
// and carries on in float64 if they are off by a fair part of the tolerance. Wide dense rows
// are twice as fast again as 16-bit integers, under the same check.
#pragma once

#include "kernel/kernel_data.hpp"
#include "svm/solution.hpp"

namespace fairmargin {

/// Groups that float32 can barely tell apart would turn its noise into a constraint. This is the
/// least ConstraintTerm::conditioning() that it is trusted with.
constexpr double kLeastFloat32Conditioning = 1e-6;

/// Whether a solve is worth starting in float32, with the data's costs multiplied by `cost_scale`.
bool float32_may_do(const KernelSvmSettings& settings, const KernelData& data, double cost_scale);

/// Whether that solve may round the rows to 16 bits, and would gain by it.
bool integers_may_do(const KernelSvmSettings& settings, const KernelData& data, double cost_scale,
                     InstructionSet set);

/// The share of the tolerance that such a solve aims at, which leaves room for its errors.
constexpr double kToleranceShareForIntegers = 0.6;

/// Whether its solution stands, given the error of its scores in float64.
bool float32_did(const Solution& solution, const DualState& state, double score_error,
                 double tolerance);

}  // namespace fairmargin
