// How far an exact fit's solution can be trusted.
#pragma once

#include "base/team.hpp"
#include "kernel/kernel_matrix.hpp"
#include "svm/solution.hpp"

namespace fairmargin {

/// The largest error of a sample of the solution's scores.
double sampled_score_error(const Solution& solution, KernelMatrix<double>& kernel);

/// The duality gap, with what errors of this size in the scores could hide.
double gap_with_rounding(const Solution& solution, const DualState& state, double score_error);

/// That of a convex problem. `certificate` has the gap with rounding.
Status status_of(const Certificate& certificate, double violation, double score_error,
                 double tolerance, bool out_of_budget);

bool may_be_indefinite(const Kernel& kernel);

/// Tests a sample of the kernel's `rows`. Only directions that keep Σβ count, so a kernel may be
/// off by a constant or a centring.
bool sample_is_indefinite(KernelMatrix<double>& kernel, Index rows, Team& team);

}  // namespace fairmargin
