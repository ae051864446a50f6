#pragma once

#include <vector>

#include "base/simd/aligned.hpp"
#include "data/rows.hpp"

namespace fairmargin {

/// Dense rows, each rounded to 16-bit multiples of a unit of its own. AVX2 multiplies those twice
/// as fast as float32 values. The products are exact, so the kernel is that of the rounded rows.
///
/// A row's words hold two neighbouring entries each, and then its unit. They are typed as floats,
/// and only ever copied as such, so that they are packed and passed like any other rows.
class IntegerRows {
 public:
  IntegerRows(const Rows<double>& rows, Team& team);

  /// The root mean square of the units that these rows would get, from a sample.
  static double typical_unit(const Rows<double>& rows);

  [[nodiscard]] Index size() const { return std::ssize(squared_norms_); }
  [[nodiscard]] Index words() const { return words_; }
  [[nodiscard]] const std::vector<double>& squared_norms() const { return squared_norms_; }

  Row<float> operator[](Index row) const {
    return {.columns = nullptr, .values = values_.data() + row * words_, .size = words_};
  }

 private:
  Index words_;
  simd::AlignedBuffer<float> values_;
  std::vector<double> squared_norms_;
};

}  // namespace fairmargin
