#pragma once

#include "base/team.hpp"
#include "svm/backend.hpp"

namespace fairmargin {

/// RowBackend::worst_violators, on the CPU.
Violators find_violators(const DualState& state, const ActiveSet& active,
                         const Violation& violation, Indices kept, Index count, Team& team);

}  // namespace fairmargin
