#include "kernel/kernel_data.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "kernel/feature_kernel.hpp"

namespace fairmargin {
namespace {

Preparation preparation_for(const KernelSvmSettings& settings) {
  check_kernel(settings.kernel);
  if (!(settings.tolerance > 0.0) || !(settings.cache_megabytes >= 0.0)) {
    throw std::invalid_argument("The tolerance must be positive, and the cache size not negative.");
  }
  if (settings.kernel.kind == KernelKind::kPrecomputed) return Preparation::kNoFeatures;
  return settings.kernel.kind == KernelKind::kPolynomial ? Preparation::kUnshifted
                                                         : Preparation::kShifted;
}

/// A bound on the kernel's values, from the rows' squared norms. Throws if float64 cannot hold the
/// largest, or cannot hold a typical one beside it.
double largest_polynomial_value(const Kernel& kernel, std::vector<double> norms) {
  const auto value = [&](double norm) {
    return std::pow(kernel.gamma * norm + std::abs(kernel.coef0), kernel.degree);
  };
  const double largest = value(std::ranges::max(norms));
  std::erase(norms, 0.0);
  if (norms.empty()) return largest;
  const auto median = norms.begin() + std::ssize(norms) / 2;
  std::ranges::nth_element(norms, median);
  if (!(largest < 1e140) || largest > std::max(1e8, 1e15 * value(*median))) {
    throw std::invalid_argument(
        "The polynomial kernel's values span more than float64 can hold. X needs scaling: scale "
        "the features, or lower degree or gamma.");
  }
  return largest;
}

}  // namespace

KernelData::KernelData(const Problem& problem, const KernelSvmSettings& settings, Team& team,
                       std::span<const Index> scored)
    : TrainingSet(problem, preparation_for(settings), team, {}, scored) {
  require_both_classes(*this);
  const Kernel& kernel = settings.kernel;
  if (kernel.kind == KernelKind::kPrecomputed) return;
  std::vector<double> norms(size());
  team.for_chunks(size(), 4096, [&](Index begin, Index end, int /*worker*/) {
    for (Index i = begin; i < end; ++i) norms[i] = squared_norm((*rows)[i]);
  });
  largest_norm = std::ranges::max(norms);
  if (kernel.kind == KernelKind::kLinear) largest_diagonal = largest_norm;
  if (kernel.kind == KernelKind::kPolynomial) {
    largest_diagonal = largest_polynomial_value(kernel, std::move(norms));
  }
}

}  // namespace fairmargin
