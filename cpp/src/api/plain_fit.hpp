#pragma once

#include "api/accelerator.hpp"
#include "svm/out_of_fold.hpp"

namespace fairmargin {

/// Picks the exact solver or the landmark one. The team must outlive the result.
PlainFit plain_fit_on(Team& team, const Accelerator* accelerator);

}  // namespace fairmargin
