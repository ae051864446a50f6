// Products of a block of rows with a model. A model is d weights and then the intercept, so every
// row has a last entry of 1 that is not stored. Its *width* is d + 1.
#pragma once

#include "data/row.hpp"

namespace fairmargin {

constexpr Index kRowsInBlock = 128;

struct RowBlock {
  const Row<double>* rows;
  const double* signs;
  Index first;  ///< its first row's place in the training set
  Index count;
  Index width;
  bool dense;
  const double* transposed;  ///< for NarrowRowKernels: the zᵢ, width x kRowsInBlock, zero-padded
  double* scratch;           ///< scratch_size(width) values, for dense add_outer_products
};

constexpr Index scratch_size(Index width) {
  return 2 * kRowsInBlock * (width + 16);
}

/// With zᵢ = signᵢ (xᵢ, 1). Rows of weight zero are skipped.
struct RowKernels {
  /// margins[i] = zᵢ·model, and zero up to the next multiple of kRowPadding
  void (*margins)(const RowBlock& block, const double* model, double* margins);
  /// sums += Σ weights[i] zᵢ. Rows of sign +1 go to sums + class_offset.
  void (*add_rows)(const RowBlock& block, const double* weights, double* sums, Index class_offset);
  /// The lower triangle of the column-major matrix += Σ weights[i] zᵢ zᵢᵀ
  void (*add_outer_products)(const RowBlock& block, const double* weights, double* matrix);
  /// The same, for the diagonal alone.
  void (*add_squares)(const RowBlock& block, const double* weights, double* diagonal);

  template <InstructionSet>
  static RowKernels compiled_for();
};

/// Faster stand-ins for rows with few features. Their weights must be padded.
struct NarrowRowKernels {
  decltype(RowKernels::margins) margins;
  decltype(RowKernels::add_rows) add_rows;
  decltype(RowKernels::add_outer_products) add_outer_products;

  template <InstructionSet>
  static NarrowRowKernels compiled_for();
};

}  // namespace fairmargin
