// The vector loops of Cholesky factors and Gram matrices. Eigen's own are compiled for the baseline
// instruction set alone.
#pragma once

#include "fairmargin/execution.hpp"

namespace fairmargin {

constexpr Index kGramStrip = 16;

/// Matrices are column-major.
struct TriangleKernels {
  /// b becomes L⁻¹b, or L⁻ᵀb. L is size x size.
  void (*solve_lower)(const double* lower, Index size, double* b);
  void (*solve_upper)(const double* lower, Index size, double* b);

  /// The same as solve_lower, for each row of a kGramStrip x size matrix. `stride` is that of L.
  void (*solve_strip)(const double* lower, Index size, Index stride, double* strip);

  /// (kept, removed) becomes (c kept + s removed, c removed - s kept).
  void (*rotate)(double* kept, double* removed, Index size, double cosine, double sine);

  /// out(i, j) += factor Σₖ P(i, k) P(j, k), for i below `rows` and j below `columns` ≤ rows. P
  /// comes as whole matrices of kGramStrip x depth, one after another. `stride` is that of `out`.
  void (*add_gram)(double factor, const double* strips, Index depth, Index rows, Index columns,
                   Index stride, double* out);

  template <InstructionSet>
  static TriangleKernels compiled_for();
};

}  // namespace fairmargin
