// The entry points of the kernel SVM, which choose the solver.
#include "fairmargin/kernel_svm.hpp"

#include <cmath>
#include <numeric>
#include <stdexcept>

#include "api/accelerator.hpp"
#include "api/linear_kernel.hpp"
#include "api/many_classes.hpp"
#include "api/plain_fit.hpp"
#include "data/classes.hpp"
#include "kernel/feature_kernel.hpp"
#include "nystroem/nystroem_solver.hpp"
#include "rates/rate_bounds.hpp"
#include "svm/kernel_svm_solver.hpp"
#include "svm/out_of_fold.hpp"

namespace fairmargin {
namespace {

void check_support(const Problem& problem, const KernelSvmSettings& settings,
                   const Execution& execution) {
  if (problem.classes != 0) {
    check_classes(problem);
    if (execution.accelerator || !settings.warm_start.empty()) {
      throw std::invalid_argument("More than two classes take no GPU and no warm start.");
    }
  } else if (!problem.targets.empty() &&
             (execution.accelerator || bounds_rates(settings) || !settings.warm_start.empty())) {
    throw std::invalid_argument("A regression takes no GPU, warm start or bounds on rates.");
  }
  if (!execution.accelerator) return;
  check_device_kernel(settings.kernel);
  if (settings.landmarks > 0) throw std::invalid_argument("Landmark models do not run on a GPU.");
}

}  // namespace

PlainFit plain_fit_on(Team& team, const Accelerator* accelerator) {
  return [&team, accelerator](const Problem& part, const KernelSvmSettings& own, Indices scored) {
    if (own.landmarks > 0) return fit_nystroem(part, own, team, scored);
    KernelSvmSolver solver(part, own, team, accelerator, scored);
    if (own.kernel.kind == KernelKind::kLinear && part.targets.empty()) {
      return solve_linear_kernel(solver, own.tolerance, team);
    }
    return solver.solve(1.0);
  };
}

std::vector<KernelSvmResult> fit_kernel_svm(const Problem& problem,
                                            const KernelSvmSettings& settings,
                                            const Execution& execution) {
  check_support(problem, settings, execution);
  const bool is_bounded = bounds_rates(settings) && !problem.constraints.rows.empty();
  std::vector<KernelSvmResult> results;
  if (is_bounded && settings.kernel.kind == KernelKind::kLinear) {
    for (LinearResult& primal : fit_linear(problem, primal_settings(settings), execution)) {
      const OneVsRest own(problem, std::ssize(results));
      results.push_back(as_kernel_model(std::move(primal), own.problem(), execution));
    }
    return results;
  }
  if (problem.classes != 0) return fit_kernel_classes(problem, settings, execution);
  Team team(execution);
  const PlainFit fit_once = plain_fit_on(team, execution.accelerator);
  if (is_bounded) return fit_with_bounded_rates(problem, settings, fit_once, team);
  results.push_back(fit_once(problem, settings, {}));
  return results;
}

std::vector<KernelSvmResult> fit_kernel_svm_path(const Problem& problem,
                                                 std::span<const double> cost_scales,
                                                 const KernelSvmSettings& settings,
                                                 const Execution& execution) {
  if (problem.classes != 0 || bounds_rates(settings) || settings.landmarks > 0 ||
      settings.kernel.kind == KernelKind::kLinear) {
    throw std::invalid_argument(
        "A path takes two classes at most, and no rate_limits, landmarks or linear kernel.");
  }
  check_support(problem, settings, execution);
  Team team(execution);
  KernelSvmSolver solver(problem, settings, team, execution.accelerator);
  const double total_cost = std::accumulate(problem.costs.begin(), problem.costs.end(), 0.0);
  std::vector<KernelSvmResult> path;
  for (const double scale : cost_scales) {
    if (!(scale > 0.0) || !std::isnormal(scale * total_cost)) {
      throw std::invalid_argument("C times the weights must be positive, and must not overflow.");
    }
    path.push_back(solver.solve(scale));
  }
  return path;
}

}  // namespace fairmargin
