#include <gtest/gtest.h>

#include <algorithm>

#include "samples.hpp"

namespace fairmargin {
namespace {

using samples::FairTask;
using samples::running_on;

KernelSvmSettings with_landmarks(Index landmarks, double tolerance) {
  KernelSvmSettings settings;
  settings.kernel.gamma = 0.2;
  settings.tolerance = tolerance;
  settings.landmarks = landmarks;
  return settings;
}

TEST(Nystroem, WithEveryRowALandmarkReachesTheExactOptimum) {
  for (const double density : {1.0, 0.3}) {
    const FairTask task(67, 7, 3, 2.0, density);
    const double optimum =
        fit_kernel_svm(task.problem(0.1), with_landmarks(0, 1e-9)).front().certificate.objective;
    for (const InstructionSet set : supported_instruction_sets()) {
      const KernelSvmResult result =
          fit_kernel_svm(task.problem(0.1), with_landmarks(100, 1e-8), running_on(1, set)).front();
      EXPECT_EQ(result.certificate.status, Status::kOptimal);
      EXPECT_NEAR(result.certificate.objective, optimum, 1e-6 * optimum);
    }
  }
}

TEST(Nystroem, ThreadsDoNotChangeTheModel) {
  const FairTask task(2500, 5, 2, 1.0);
  const KernelSvmSettings settings = with_landmarks(65, 1e-3);
  const KernelSvmResult alone = fit_kernel_svm(task.problem(), settings, running_on(1)).front();
  EXPECT_EQ(std::ranges::count(alone.coefficients, 0.0), 2500 - 65);
  EXPECT_LT(alone.certificate.constraint_residual, 1e-9);
  EXPECT_EQ(fit_kernel_svm(task.problem(), settings, running_on(3)).front().coefficients,
            alone.coefficients);
}

}  // namespace
}  // namespace fairmargin
