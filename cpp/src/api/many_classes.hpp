// Fits for more than two classes. Each returns a result for each class, whose certificates add up
// to the whole model's.
#pragma once

#include <vector>

#include "data/class_problem.hpp"
#include "fairmargin/kernel_svm.hpp"
#include "fairmargin/linear.hpp"

namespace fairmargin {

/// The hinges go one against the rest. The other losses are of the softmax, and their classes'
/// scores add up to zero.
std::vector<LinearResult> fit_linear_classes(const ClassProblem& problem,
                                             const LinearSettings& settings,
                                             const Execution& execution);

/// One against the rest, on the CPU.
std::vector<KernelSvmResult> fit_kernel_classes(const ClassProblem& problem,
                                                const KernelSvmSettings& settings,
                                                const Execution& execution);

}  // namespace fairmargin
