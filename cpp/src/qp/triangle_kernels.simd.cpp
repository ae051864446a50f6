#include "qp/triangle_kernels.hpp"

#include "base/simd/vector.hpp"

namespace fairmargin {
namespace {

using simd::load;
using simd::store;
using Doubles = simd::Vector<double>;
constexpr Index kLanes = simd::kLanes<double>;
/// Columns that share each load of a vector.
constexpr Index kColumns = 4;

void solve_lower(const double* __restrict lower, Index size, double* __restrict b) {
  for (Index first = 0; first < size; first += kColumns) {
    const Index end = simd::min(first + kColumns, size);
    for (Index j = first; j < end; ++j) {
      b[j] /= lower[j * size + j];
      for (Index i = j + 1; i < end; ++i) b[i] -= lower[j * size + i] * b[j];
    }
    if (end == size) return;
    const double* block = lower + first * size;
    const double x[kColumns]{b[first], b[first + 1], b[first + 2], b[first + 3]};
    for (Index i = end; i < size; ++i) {
      b[i] -= (block[i] * x[0] + block[size + i] * x[1]) +
              (block[2 * size + i] * x[2] + block[3 * size + i] * x[3]);
    }
  }
}

/// Takes the parts of the known ones among unknowns [begin, end) off kCount equations from `first`,
/// and solves these if they are in that range.
template <Index kCount>
void substitute(const double* lower, Index stride, Index first, Index begin, Index end,
                double* lanes) {
  constexpr Index kVectors = 2;
  const bool is_next = first < end;
  Doubles rest[kCount][kVectors];
  for (Index i = 0; i < kCount; ++i) {
    for (Index v = 0; v < kVectors; ++v)
      rest[i][v] = load(lanes + (first + i) * kGramStrip + v * kLanes);
  }
  for (Index j = begin; j < simd::min(first, end); ++j) {
    for (Index v = 0; v < kVectors; ++v) {
      const Doubles known = load(lanes + j * kGramStrip + v * kLanes);
      for (Index i = 0; i < kCount; ++i) rest[i][v] -= known * lower[j * stride + first + i];
    }
  }
#pragma GCC unroll 4
  for (Index j = 0; j < kCount; ++j) {
    const double* column = lower + (first + j) * stride + first;
#pragma GCC unroll 2
    for (Index v = 0; v < kVectors; ++v) {
      if (is_next) {
        rest[j][v] *= 1.0 / column[j];
        for (Index i = j + 1; i < kCount; ++i) rest[i][v] -= rest[j][v] * column[i];
      }
      store(lanes + (first + j) * kGramStrip + v * kLanes, rest[j][v]);
    }
  }
}

// A block of L's columns at a time, whose cache lines then serve several equations.
void solve_strip(const double* lower, Index size, Index stride, double* strip) {
  constexpr Index kBlock = 8 * kColumns;
  for (Index begin = 0; begin < size; begin += kBlock) {
    for (Index first = begin; first < size;) {
      const bool are_several = first + kColumns <= size;
      for (double* lanes = strip; lanes < strip + kGramStrip; lanes += 2 * kLanes) {
        (are_several ? substitute<kColumns> : substitute<1>)(lower, stride, first, begin,
                                                             begin + kBlock, lanes);
      }
      first += are_several ? kColumns : 1;
    }
  }
}

void solve_upper(const double* lower, Index size, double* b) {
  for (Index end = size; end > 0; end -= kColumns) {
    const Index first = simd::max(end - kColumns, Index{0});
    Doubles sums[kColumns] = {};
    Index rest = end;
    for (; end >= kColumns && rest + kLanes <= size; rest += kLanes) {
      for (Index j = 0; j < kColumns; ++j)
        sums[j] += load(lower + (first + j) * size + rest) * load(b + rest);
    }
    for (Index j = end - 1; j >= first; --j) {
      const double* column = lower + j * size;
      double total = 0.0;
      for (Index lane = 0; lane < kLanes; ++lane) total += sums[j - first][lane];
      for (Index i = rest; i < size; ++i) total += column[i] * b[i];
      for (Index i = j + 1; i < end; ++i) total += column[i] * b[i];
      b[j] = (b[j] - total) / column[j];
    }
  }
}

void rotate(double* __restrict kept, double* __restrict removed, Index size, double cosine,
            double sine) {
  for (Index i = 0; i < size; ++i) {
    const double value = kept[i];
    kept[i] = cosine * value + sine * removed[i];
    removed[i] = cosine * removed[i] - sine * value;
  }
}

void add_gram(double factor, const double* strips, Index depth, Index rows, Index columns,
              Index stride, double* out) {
  constexpr Index kTall = 2 * kLanes;
  const auto entries_of = [=](Index i) {
    return strips + (i - i % kGramStrip) * depth + i % kGramStrip;
  };
  for (Index row = 0; row < rows; row += kTall) {
    for (Index column = 0; column < columns; column += kColumns) {
      const double* left = entries_of(row);
      const double* right = entries_of(column);
      Doubles sums[kColumns][2] = {};
      for (Index k = 0; k < depth * kGramStrip; k += kGramStrip) {
        const Doubles entries[2]{load(left + k), load(left + k + kLanes)};
        for (Index j = 0; j < kColumns; ++j) {
          for (Index v = 0; v < 2; ++v) sums[j][v] += entries[v] * right[k + j];
        }
      }
      double tile[kColumns][kTall];
#pragma GCC unroll 8
      for (Index part = 0; part < 2 * kColumns; ++part) {
        store(&tile[part / 2][part % 2 * kLanes], sums[part / 2][part % 2]);
      }
      for (Index j = 0; j < simd::min(kColumns, columns - column); ++j) {
        double* target = out + (column + j) * stride + row;
        if (row + kTall <= rows) {
          for (Index i = 0; i < kTall; i += kLanes)
            store(target + i, load(target + i) + factor * load(&tile[j][i]));
        } else {
          for (Index i = 0; i < rows - row; ++i) target[i] += factor * tile[j][i];
        }
      }
    }
  }
}

}  // namespace

template <InstructionSet>
TriangleKernels TriangleKernels::compiled_for() {
  return {.solve_lower = fairmargin::solve_lower,
          .solve_upper = fairmargin::solve_upper,
          .solve_strip = fairmargin::solve_strip,
          .rotate = fairmargin::rotate,
          .add_gram = fairmargin::add_gram};
}

template TriangleKernels TriangleKernels::compiled_for<simd::kCompiledSet>();

}  // namespace fairmargin
