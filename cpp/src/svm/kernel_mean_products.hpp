#pragma once

#include <map>
#include <vector>

#include "base/algebra.hpp"
#include "data/training_set.hpp"
#include "kernel/kernel_cache.hpp"

namespace fairmargin {

/// T = KA, where the columns of A are the data's means. A value between two rows of large means
/// is made once for both. With `only_compared`, rows that are in no mean may get zeros.
/// The values in a cache of whole columns are read, and not made again.
template <class Real>
Matrix kernel_mean_products(const TrainingSet& data, KernelMatrix<Real>& kernel,
                            bool only_compared = false, const KernelCache<Real>* cache = nullptr);

/// The same for the classes' problems of one set of rows. All their means are multiplied at once,
/// so that they share kernel values, and those that several classes have count once.
class SharedMeanProducts {
 public:
  /// `all` has every class's means.
  explicit SharedMeanProducts(TrainingSet all);

  /// T for the means at these places. `arithmetic` tells apart kernels that round differently.
  template <class Real>
  Matrix of(Indices places, KernelMatrix<Real>& kernel, int arithmetic) {
    if (places.empty()) return Matrix::Zero(distinct_.size(), 0);
    auto [made, is_new] = made_.try_emplace(arithmetic);
    if (is_new) made->second = kernel_mean_products(distinct_, kernel);
    Matrix mean_products(distinct_.size(), std::ssize(places));
    for (Index k = 0; k < mean_products.cols(); ++k)
      mean_products.col(k) = made->second.col(column_of_[places[k]]);
    return mean_products;
  }

  [[nodiscard]] Index count() const { return std::ssize(distinct_.means); }

 private:
  TrainingSet distinct_;
  std::vector<Index> column_of_;
  std::map<int, Matrix> made_;
};

}  // namespace fairmargin
