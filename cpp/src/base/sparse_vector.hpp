#pragma once

#include <algorithm>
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
    const Index count = std::ssize(dense) - std::count(dense.begin(), dense.end(), 0.0);
    SparseVector sparse{.rows = std::vector<Index>(count), .values = std::vector<double>(count)};
    // Without a branch, which would be mispredicted: a zero is overwritten.
    for (Index row = 0, k = 0; k < count; k += Index{dense[row++] != 0.0}) {
      sparse.rows[k] = row;
      sparse.values[k] = dense[row];
    }
    return sparse;
  }
};

}  // namespace fairmargin
