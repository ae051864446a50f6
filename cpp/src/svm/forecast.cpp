#include "svm/forecast.hpp"

#include <algorithm>

#include "kernel/feature_kernel.hpp"

namespace fairmargin {
namespace {

/// Fits make about so many kernel values for each pair of a row and a row of the rarer class.
constexpr double kValuesPerPair = 4.0;
/// On one thread, for a unit of cost_per_value().
constexpr double kSecondsPerUnit = 5e-11;

}  // namespace

double rough_seconds(KernelKind kind, const KernelData& data, int threads) {
  if (kind != KernelKind::kRbf && kind != KernelKind::kPolynomial) return 0.0;
  const Index positives =
      data.targets.empty() ? std::ranges::count(data.signs, 1.0) : data.size() / 2;
  const auto rarer = static_cast<double>(std::min(positives, data.size() - positives));
  const double values = kValuesPerPair * rarer * static_cast<double>(data.size());
  return kSecondsPerUnit * values * static_cast<double>(cost_per_value(*data.rows)) / threads;
}

}  // namespace fairmargin
