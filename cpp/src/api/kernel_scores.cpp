#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "api/accelerator.hpp"
#include "kernel/feature_kernel.hpp"

namespace fairmargin {

std::vector<double> kernel_scores(const Kernel& kernel, const MatrixView& support,
                                  std::span<const double> coefficients, const MatrixView& features,
                                  const Execution& execution) {
  check_kernel(kernel);
  if (execution.accelerator) check_device_kernel(kernel);
  check_layout(support);
  check_layout(features);
  if (kernel.kind == KernelKind::kPrecomputed || std::ssize(coefficients) != row_count(support) ||
      column_count(support) != column_count(features)) {
    throw std::invalid_argument(
        "The support vectors, their coefficients and X do not have matching shapes.");
  }
  Team team(execution);
  const std::vector<Index> sources = index_range(row_count(support));
  const Shift shift = kernel.kind == KernelKind::kRbf ? median_shift(support, sources) : Shift{};
  const auto read = [&](const MatrixView& matrix, Indices rows) {
    return std::make_shared<const Rows<double>>(Rows<double>::read(matrix, rows, shift, team));
  };
  const auto source_rows = read(support, sources);
  const auto kernel_on =
      [&](const KernelForm<double>::SharedRows& rows) -> std::unique_ptr<KernelMatrix<double>> {
    if (!execution.accelerator)
      return std::make_unique<FeatureKernel<double>>(kernel, rows, source_rows, team);
    return execution.accelerator->kernel({kernel, rows, source_rows, team},
                                         [&team] { team.poll(); });
  };

  // The copy of X is made a batch at a time, which bounds its memory.
  const Index batch = std::max<Index>(1024, (Index{1} << 23) / stored_per_row(features));
  std::vector<double> scores(row_count(features));
  for (Index start = 0; start < std::ssize(scores); start += batch) {
    const Index size = std::min(batch, std::ssize(scores) - start);
    const auto target_rows = read(features, index_range(size, start));
    // Rows of equal length follow each other, for the branch predictor.
    std::vector<Index> order = index_range(size);
    std::ranges::stable_sort(order, {}, [&](Index row) { return (*target_rows)[row].size; });
    std::vector<double> sums(size);
    kernel_on(target_rows)->multiply(order, sources, coefficients, sums.data());
    for (Index k = 0; k < size; ++k) scores[start + order[k]] = sums[k];
  }
  if (!std::ranges::all_of(scores, [](double score) { return std::isfinite(score); })) {
    throw std::invalid_argument(
        "The scores overflow. X needs scaling like the training rows, or the model is damaged.");
  }
  return scores;
}

}  // namespace fairmargin
