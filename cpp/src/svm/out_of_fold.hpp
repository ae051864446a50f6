#pragma once

#include "fairmargin/kernel_svm.hpp"
#include "parallel/team.hpp"

namespace fairmargin {

/// fit_kernel_svm, for settings with a max_gap and a problem with constraints.
KernelSvmResult fit_with_bounded_rates(const Problem& problem, const KernelSvmSettings& settings,
                                       Team& team);

}  // namespace fairmargin
