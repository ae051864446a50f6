#pragma once

#include <functional>

#include "base/team.hpp"
#include "fairmargin/kernel_svm.hpp"

namespace fairmargin {

/// A fit without bounds on rates, which also scores the listed rows.
using PlainFit = std::function<KernelSvmResult(const Problem&, const KernelSvmSettings&,
                                               std::span<const Index> scored)>;

/// fit_kernel_svm, for settings with bounds on rates and a problem with constraints.
std::vector<KernelSvmResult> fit_with_bounded_rates(const Problem& problem,
                                                    const KernelSvmSettings& settings,
                                                    const PlainFit& plain_fit, Team& team);

}  // namespace fairmargin
