#pragma once

#include <span>
#include <vector>

#include "fairmargin/execution.hpp"

namespace fairmargin {

/// The rows and values of a sparse vector, in the form that kernel products take.
struct SparseVector {
  std::vector<Index> rows;
  std::vector<double> values;

  void add(Index row, double value) {
    if (value == 0.0) return;
    rows.push_back(row);
    values.push_back(value);
  }

  static SparseVector of(std::span<const double> dense) {
    SparseVector sparse;
    for (Index row = 0; row < std::ssize(dense); ++row) sparse.add(row, dense[row]);
    return sparse;
  }
};

}  // namespace fairmargin
