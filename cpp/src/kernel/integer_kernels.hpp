// The products of rows that are rounded to integers, as integer_rows.hpp describes.
#pragma once

#include "kernel/tile_kernels.hpp"

namespace fairmargin {

/// Words whose products are summed in one register. At 16 bits, fewer allow a finer unit, and so at
/// 7, where each half of a word has a 16-bit sum. At 8, a panel's part still fits the first-level
/// cache.
template <int kBits>
constexpr Index kWordsInSum = kBits == 16 ? 32 : (kBits == 8 ? 96 : 12);

// The floats that follow a row's entries. A CPU multiplies signed bytes by unsigned ones, so a
// panel's are raised by 2^(bits - 1), which adds so many times the row's total to its products.
constexpr Index kTotalWord = 0;
constexpr Index kUnitWord = 1;
constexpr Index kSquaredNormWord = 2;
constexpr Index kTrailingWords = 3;

struct IntegerKernels {
  /// Each writes a dense row's words, and those that follow them, given its unit.
  void (*round_to_16)(const Row<double>& row, float unit, float* words);
  void (*round_to_bytes)(const Row<double>& row, float unit, float* words);

  // Each is null where it would be no faster than float32.
  TileKernels<float>::Products plain_16;
  TileKernels<float>::Products plain_7;
  TileKernels<float>::Products vnni_16;
  TileKernels<float>::Products vnni_8;

  template <InstructionSet>
  static IntegerKernels compiled_for();
};

/// The one that `set` can run, or null.
TileKernels<float>::Products integer_products(int bits, InstructionSet set);

}  // namespace fairmargin
