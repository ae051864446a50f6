#pragma once

#include "kernel/kernel_data.hpp"

namespace fairmargin {

/// A rough guess at the time of an exact fit on the CPU. Zero for a kernel that it cannot judge.
double rough_seconds(KernelKind kind, const KernelData& data, int threads);

}  // namespace fairmargin
