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

/// A mean's entries, in the data's order: rows of equal length then follow each other, for the
/// branch predictor. No two means' `shared` parts have a row in common, and each is large or empty.
struct SplitMean {
  ScoreMean shared;
  ScoreMean rest;
};

SplitMean split(const ScoreMean& mean, const std::vector<bool>& is_cached,
                std::vector<bool>& is_shared) {
  std::vector<Index> order = index_range(std::ssize(mean.rows));
  std::erase_if(order, [&](Index k) { return is_cached[mean.rows[k]]; });
  std::ranges::sort(order, {}, [&](Index k) { return mean.rows[k]; });
  const bool shares = std::ranges::count_if(order, [&](Index k) {
                        return !is_shared[mean.rows[k]];
                      }) >= kFewestRowsToShare;
  SplitMean parts;
  for (const Index k : order) {
    const Index row = mean.rows[k];
    ScoreMean& part = shares && !is_shared[row] ? parts.shared : parts.rest;
    part.rows.push_back(row);
    part.coefficients.push_back(mean.coefficients[k]);
    is_shared[row] = is_shared[row] || shares;
  }
  return parts;
}

}  // namespace

template <class Real>
Matrix kernel_mean_products(const TrainingSet& data, KernelMatrix<Real>& kernel, bool only_compared,
                            const KernelCache<Real>* cache) {
  std::vector<bool> is_cached(data.size());
  for (Index row = 0; cache && row < data.size(); ++row) is_cached[row] = cache->holds(row);
  std::vector<bool> is_shared(data.size());
  std::vector<bool> is_wanted(data.size(), !only_compared);
  std::vector<SplitMean> means;
  for (const ScoreMean& mean : data.means) {
    means.push_back(split(mean, is_cached, is_shared));
    for (const Index row : mean.rows) is_wanted[row] = true;
  }
  std::vector<Index> all = index_range(data.size());
  std::erase_if(all, [&](Index row) { return !is_wanted[row] || is_cached[row]; });
  std::vector<Index> others = all;
  std::erase_if(others, [&](Index row) { return is_shared[row]; });

  Matrix mean_products = Matrix::Zero(data.size(), std::ssize(means));
  const auto add = [&](Indices rows, const std::vector<double>& sums, Index column) {
    for (std::size_t k = 0; k < rows.size(); ++k) mean_products(rows[k], column) += sums[k];
  };
  const auto add_products = [&](Indices targets, const ScoreMean& sources, Index column) {
    if (targets.empty() || sources.rows.empty()) return;
    std::vector<double> sums(targets.size());
    kernel.multiply(targets, sources.rows, sources.coefficients, sums.data());
    add(targets, sums, column);
  };
  for (Index k = 0; k < mean_products.cols(); ++k) {
    const auto& [rows, weights] = means[k].shared;
    add_products(all, means[k].rest, k);
    add_products(others, means[k].shared, k);
    for (Index j = 0; j <= k && !rows.empty(); ++j) {
      const ScoreMean& other = means[j].shared;
      if (other.rows.empty()) continue;
      std::vector<double> sums(rows.size());
      std::vector<double> other_sums(other.rows.size());
      const Side own{.rows = rows, .weights = weights, .sums = sums.data()};
      if (j == k) {
        multiply_within(own, kernel);
      } else {
        kernel.multiply_both_ways(
            own, {.rows = other.rows, .weights = other.coefficients, .sums = other_sums.data()});
        add(other.rows, other_sums, k);
      }
      add(rows, sums, j);
    }
  }
  for (Index k = 0; cache && k < mean_products.cols(); ++k)
    cache->complete_products(data.means[k], &mean_products(0, k));
  return mean_products;
}

SharedMeanProducts::SharedMeanProducts(TrainingSet all) : distinct_(std::move(all)) {
  std::vector<ScoreMean>& means = distinct_.means;
  for (ScoreMean& mean : std::exchange(means, {})) {
    column_of_.push_back(std::ranges::find(means, mean) - means.begin());
    if (column_of_.back() == std::ssize(means)) means.push_back(std::move(mean));
  }
}

template Matrix kernel_mean_products(const TrainingSet&, KernelMatrix<float>&, bool,
                                     const KernelCache<float>*);
template Matrix kernel_mean_products(const TrainingSet&, KernelMatrix<double>&, bool,
                                     const KernelCache<double>*);

}  // namespace fairmargin
