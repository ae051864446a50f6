// Dense rows, each rounded to 7, 8 or 16 bits, in a unit of its own. A CPU multiplies
// those up to four times as fast as float32 values. The products are exact, so the kernel is that
// of the rounded rows.
//
// A row's *words* hold 32 bits of neighbouring entries each, and then the three of
// IntegerKernels. They are typed as floats, and only ever copied as such, so that they are packed
// and passed like any other rows.
#pragma once

#include "data/rows.hpp"
#include "fairmargin/kernel_svm.hpp"
#include "kernel/integer_kernels.hpp"

namespace fairmargin {

/// `bits` is 16, 8 or, for a CPU without VNNI, 7. Those take a byte too.
std::shared_ptr<const Rows<float>> rounded_rows(const Rows<double>& rows,
                                                std::span<const Index> which, int bits, Team& team);

template <class Real>
Real trailing_word(const Row<Real>& rounded, Index word) {
  return rounded.values[rounded.size - kTrailingWords + word];
}

/// The unit that a dense row would get. Rounding moves an entry by unit / √12.
float unit_of(const Row<double>& row, int bits);

/// The root mean square of the rows' units, from a sample.
double typical_unit(const Rows<double>& rows, int bits);

/// Whether this instruction set gains by rounding these rows, which must not be far from zero.
bool integers_pay(const Kernel& kernel, const Rows<double>& rows, int bits, InstructionSet set);

}  // namespace fairmargin
