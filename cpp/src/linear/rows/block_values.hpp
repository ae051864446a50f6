// A value for each row of a block, which a pass keeps on its stack.
#pragma once

#include <array>

#include "linear/passes/sums.hpp"
#include "linear/rows/margin_loss_kernels.hpp"
#include "linear/rows/row_kernels.hpp"

namespace fairmargin {

using BlockValues = std::array<double, kRowsInBlock>;

struct BlockTerms {
  BlockValues values;
  BlockValues duals;
  BlockValues curvatures;

  LossTerms out() {
    return {.values = values.data(), .duals = duals.data(), .curvatures = curvatures.data()};
  }
};

inline Eigen::Map<const Vector> head(const double* values, const RowBlock& block) {
  return {values, block.count};
}

/// weight_of(row of the training set) for each of the block's rows, padded with zeros.
template <class WeightOf>
BlockValues weights_for(const RowBlock& block, const WeightOf& weight_of) {
  BlockValues weights{};
  for (Index r = 0; r < block.count; ++r) weights[r] = weight_of(block.first + r);
  return weights;
}

/// Adds the values of each class to its kDualTerms.
template <class Values>
void add_dual_terms(const RowBlock& block, const Values& values, Sums& sums) {
  const auto signs = head(block.signs, block).array();
  sums.scalars[Sums::kDualTerms] += 0.5 * (values * (1.0 - signs)).sum();
  sums.scalars[Sums::kDualTerms + 1] += 0.5 * (values * (1.0 + signs)).sum();
}

}  // namespace fairmargin
