#pragma once

#include "base/team.hpp"
#include "fairmargin/kernel_svm.hpp"
#include "kernel/kernel_matrix.hpp"

namespace fairmargin {

/// The kernel SVM among the models that settings.landmarks rows span. The result has scores for
/// the `scored` rows too, though they cost nothing.
///
/// A rough fit on a few landmarks that cover the strata chooses the others, and starts the final
/// fit.
KernelSvmResult fit_nystroem(const Problem& problem, const KernelSvmSettings& settings, Team& team,
                             Indices scored = {});

}  // namespace fairmargin
