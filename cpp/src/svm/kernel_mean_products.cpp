#include "svm/kernel_mean_products.hpp"

#include <algorithm>
#include <utility>

namespace fairmargin {
namespace {

/// Below so many rows a side, a product of its own costs more than sharing saves.
constexpr Index kFewestRowsToShare = 256;

Side part_of(const Side& side, Index first, Index count) {
  return {.rows = side.rows.subspan(first, count),
          .weights = side.weights.subspan(first, count),
          .sums = side.sums + first};
}

/// The side's products with itself, as triangles: each half with the other, and with itself.
template <class Real>
void multiply_within(const Side& whole, KernelMatrix<Real>& kernel) {
  for (std::vector<Side> left{whole}; !left.empty();) {
    const Side side = left.back();
    left.pop_back();
    const Index size = std::ssize(side.rows);
    if (size < 2 * kFewestRowsToShare) {
      kernel.multiply(side.rows, side.rows, side.weights, side.sums);
      continue;
    }
    // Sources in whole panels waste no lanes.
    const Index half = (size / kFewestRowsToShare / 2) * kFewestRowsToShare;
    left.push_back(part_of(side, half, size - half));
    left.push_back(part_of(side, 0, half));
    kernel.multiply_both_ways(left[left.size() - 2], left.back());
  }
}

ScoreMean in_row_order(const ScoreMean& mean) {
  std::vector<Index> order = index_range(std::ssize(mean.rows));
  std::ranges::sort(order, {}, [&](Index k) { return mean.rows[k]; });
  ScoreMean sorted;
  for (const Index k : order) {
    sorted.rows.push_back(mean.rows[k]);
    sorted.coefficients.push_back(mean.coefficients[k]);
  }
  return sorted;
}

/// The large means that have no row in common with an earlier such one.
std::vector<Index> sharing_means(const TrainingSet& data, std::vector<bool>& has_row) {
  std::vector<Index> sharing;
  for (Index k = 0; k < std::ssize(data.means); ++k) {
    const std::vector<Index>& rows = data.means[k].rows;
    if (std::ssize(rows) < kFewestRowsToShare ||
        std::ranges::any_of(rows, [&](Index row) { return has_row[row]; })) {
      continue;
    }
    for (const Index row : rows) has_row[row] = true;
    sharing.push_back(k);
  }
  return sharing;
}

}  // namespace

template <class Real>
Matrix kernel_mean_products(const TrainingSet& data, KernelMatrix<Real>& kernel) {
  // In the data's order, rows of equal length follow each other, for the branch predictor.
  std::vector<ScoreMean> means(data.means.size());
  std::ranges::transform(data.means, means.begin(), in_row_order);
  Matrix mean_products = Matrix::Zero(data.size(), std::ssize(data.means));
  const auto store = [&](Indices rows, const std::vector<double>& sums, Index column) {
    for (std::size_t k = 0; k < rows.size(); ++k) mean_products(rows[k], column) = sums[k];
  };
  std::vector<bool> is_shared(data.size());
  const std::vector<Index> sharing = sharing_means(data, is_shared);
  const std::vector<Index> all = index_range(data.size());
  std::vector<Index> others = all;
  std::erase_if(others, [&](Index row) { return is_shared[row]; });

  for (Index k = 0; k < mean_products.cols(); ++k) {
    const auto& [rows, weights] = means[k];
    const bool shares = std::ranges::binary_search(sharing, k);
    const Indices targets = shares ? others : all;
    std::vector<double> sums(targets.size());
    if (!targets.empty()) kernel.multiply(targets, rows, weights, sums.data());
    store(targets, sums, k);
    if (!shares) continue;
    for (const Index j : sharing) {
      if (j > k) break;
      const ScoreMean& other = means[j];
      sums.assign(rows.size(), 0.0);
      std::vector<double> other_sums(other.rows.size());
      const Side own{.rows = rows, .weights = weights, .sums = sums.data()};
      if (j == k) {
        multiply_within(own, kernel);
      } else {
        kernel.multiply_both_ways(
            own, {.rows = other.rows, .weights = other.coefficients, .sums = other_sums.data()});
        store(other.rows, other_sums, k);
      }
      store(rows, sums, j);
    }
  }
  return mean_products;
}

SharedMeanProducts::SharedMeanProducts(TrainingSet all) : distinct_(std::move(all)) {
  std::vector<ScoreMean>& means = distinct_.means;
  for (ScoreMean& mean : std::exchange(means, {})) {
    column_of_.push_back(std::ranges::find(means, mean) - means.begin());
    if (column_of_.back() == std::ssize(means)) means.push_back(std::move(mean));
  }
}

template Matrix kernel_mean_products(const TrainingSet&, KernelMatrix<float>&);
template Matrix kernel_mean_products(const TrainingSet&, KernelMatrix<double>&);

}  // namespace fairmargin
