// Seeded inputs and plain formulas that the tests and benchmarks share.
#pragma once

#include <cmath>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "fairmargin/kernel_svm.hpp"

namespace fairmargin::samples {

inline std::vector<double> gaussian(Index count, unsigned seed, double density = 1.0) {
  std::mt19937 generator(seed);
  std::normal_distribution<double> normal;
  std::bernoulli_distribution is_stored(density);
  std::vector<double> values(count);
  for (double& value : values) value = is_stored(generator) ? normal(generator) : 0.0;
  return values;
}

/// Gaussian features, of which a share `density` is not zero.
struct Features {
  Features(Index row_total, Index column_total, double density = 1.0, unsigned seed = 0)
      : rows(row_total), columns(column_total), values(gaussian(rows * columns, seed, density)) {}

  [[nodiscard]] std::span<const double> row(Index i) const {
    return std::span(values).subspan(i * columns, columns);
  }
  [[nodiscard]] MatrixView view() const {
    return DenseView<double>{
        .values = values.data(), .rows = rows, .columns = columns, .row_stride = columns};
  }

  Index rows;
  Index columns;
  std::vector<double> values;
};

inline double kernel_value(const Kernel& kernel, std::span<const double> x,
                           std::span<const double> z) {
  double product = 0.0;
  double distance = 0.0;
  for (std::size_t k = 0; k < x.size(); ++k) {
    product += x[k] * z[k];
    distance += (x[k] - z[k]) * (x[k] - z[k]);
  }
  if (kernel.kind == KernelKind::kRbf) return std::exp(-kernel.gamma * distance);
  if (kernel.kind == KernelKind::kLinear) return product;
  return std::pow(kernel.gamma * product + kernel.coef0, kernel.degree);
}

/// Noisy labels, with one band over the positives of groups that differ in the first feature.
struct FairTask {
  FairTask(Index rows, Index columns, Index groups, double cost, double density = 1.0)
      : features(rows, columns, density), costs(rows, cost), band_starts{0, groups} {
    const std::vector<double> noise = gaussian(rows, 1);
    for (Index i = 0; i < rows; ++i) {
      double& first = features.values[i * columns];
      first = 3.0 * first + static_cast<double>(i % groups % 2);
      signs.push_back(first + noise[i] > 0.5 ? 1 : -1);
    }
    for (Index group = 0; group < groups; ++group) {
      for (Index i = group; i < rows; i += groups) {
        if (signs[i] > 0) members.push_back(i);
      }
      const Index size = std::ssize(members) - starts.back();
      coefficients.resize(members.size(), 1.0 / static_cast<double>(size));
      starts.push_back(std::ssize(members));
    }
  }

  [[nodiscard]] Problem problem(double epsilon = 0.0) const {
    return {.features = features.view(),
            .signs = signs,
            .costs = costs,
            .constraints = {.starts = starts,
                            .rows = members,
                            .coefficients = coefficients,
                            .band_starts = band_starts,
                            .epsilon = epsilon}};
  }

  Features features;
  std::vector<std::int8_t> signs;
  std::vector<double> costs;
  std::vector<Index> starts{0};
  std::vector<Index> members;
  std::vector<double> coefficients;
  std::vector<Index> band_starts;
};

inline Execution running_on(int threads, InstructionSet set = supported_instruction_sets().back()) {
  return {.threads = threads, .instruction_set = set, .check_interrupt = {}};
}

}  // namespace fairmargin::samples
