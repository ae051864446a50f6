// The instructions are spelled out. With all registers in use, the compiler's own code copies and
// spills; and VNNI then needs no build of its own.
#include "kernel/integer_kernels.hpp"

#include "base/simd/vector.hpp"

#ifdef __AVX512F__
#define FAIRMARGIN_VNNI(name) name " %[word], %[words], %[sum]"
#else
#define FAIRMARGIN_VNNI(name) "%{vex%} " name " %[word], %[words], %[sum]"
#endif

namespace fairmargin {
namespace {

template <class Entry>
void round_row(const Row<double>& row, float unit, float* words) {
  constexpr Index kEntriesInWord = sizeof(float) / sizeof(Entry);
  constexpr Index kEntriesInSum = kWordsInSum<8 * sizeof(Entry)> * kEntriesInWord;
  const Index count = (row.size + kEntriesInWord - 1) / kEntriesInWord;
  const double per_unit = 1.0 / unit;
  double total = 0.0;
  double squares = 0.0;
  words[count - 1] = 0.0F;
  for (Index first = 0; first < row.size; first += kEntriesInSum) {
    const Index length = simd::min(kEntriesInSum, row.size - first);
    Entry entries[kEntriesInSum];
    std::int32_t own_total = 0;
    std::int32_t own_squares = 0;
    for (Index k = 0; k < length; ++k) {
      const double value = row.values[first + k] * per_unit;
      const auto entry = static_cast<std::int32_t>(value + __builtin_copysign(0.5, value));
      entries[k] = static_cast<Entry>(entry);
      own_total += entry;
      own_squares += entry * entry;
    }
    total += own_total;
    squares += own_squares;
    std::memcpy(words + first / kEntriesInWord, entries, length * sizeof(Entry));
  }
  words[count + kTotalWord] = static_cast<float>(total);
  words[count + kUnitWord] = unit;
  words[count + kSquaredNormWord] = static_cast<float>(squares * unit * unit);
}

#ifdef __AVX2__

using simd::load;
using Floats = simd::Vector<float>;
using Integers = simd::Vector<std::int32_t>;

constexpr Index kLanes = simd::kLanes<float>;
constexpr Index kStrip = kStripWidth<float>;
// A tile's sums stay in registers.
constexpr Index kTileRows = 6;
constexpr Index kTileVectors = simd::kVectorBytes == 64 ? 4 : 2;
[[maybe_unused]] constexpr Integers kOneInEachHalf = Integers{} + 0x00010001;

/// Adds the products of the entries of `word` with those of each of `words` to `sums`.
template <int kBits, bool kHasVnni>
FAIRMARGIN_INLINE void add_products(const float& word, const Floats (&words)[kTileVectors],
                                    Integers (&sums)[kTileVectors]) {
  Integers repeated;
  asm("vbroadcastss %1, %0" : "=v"(repeated) : "m"(word));
  if constexpr (kBits == 7) {
    Integers product;
    asm("vpmaddubsw %[repeated], %[left], %[product]\n\t"
        "vpmaddubsw %[repeated], %[right], %[repeated]\n\t"
        "vpaddw %[product], %[first], %[first]\n\t"
        "vpaddw %[repeated], %[second], %[second]"
        : [first] "+x"(sums[0]), [second] "+x"(sums[1]), [repeated] "+&x"(repeated),
          [product] "=&x"(product)
        : [left] "x"(words[0]), [right] "x"(words[1]));
    return;
  } else if constexpr (!kHasVnni) {
    Integers product;
    asm("vpmaddwd %[left], %[repeated], %[product]\n\t"
        "vpmaddwd %[right], %[repeated], %[repeated]\n\t"
        "vpaddd %[product], %[first], %[first]\n\t"
        "vpaddd %[repeated], %[second], %[second]"
        : [first] "+x"(sums[0]), [second] "+x"(sums[1]), [repeated] "+&x"(repeated),
          [product] "=&x"(product)
        : [left] "x"(words[0]), [right] "x"(words[1]));
    return;
  }
#pragma GCC unroll 4
  for (Index v = 0; v < kTileVectors; ++v) {
    Integers sum = sums[v];
    if constexpr (kBits == 8) {
      asm(FAIRMARGIN_VNNI("vpdpbusd")
          : [sum] "+v"(sum)
          : [words] "v"(words[v]), [word] "v"(repeated));
    } else {
      asm(FAIRMARGIN_VNNI("vpdpwssd")
          : [sum] "+v"(sum)
          : [words] "v"(words[v]), [word] "v"(repeated));
    }
    sums[v] = sum;
  }
}

/// Adds a tile's products over words [begin, end) to `out`, or with the first words stores them.
/// `strips` are `depth` words long. Inlined or unrolled, it spills.
template <int kBits, bool kHasVnni>
[[gnu::noinline]] void add_tile(const float* const* rows, const float* strips, Index depth,
                                Index begin, Index end, float* out) {
  Integers sums[kTileRows][kTileVectors] = {};
  Index k = begin;
  do {
    Floats words[kTileVectors];
#pragma GCC unroll 4
    for (Index v = 0; v < kTileVectors; ++v) {
      words[v] = load(strips + (v * kLanes / kStrip * depth + k) * kStrip + v * kLanes % kStrip);
    }
#pragma GCC unroll 6
    for (Index r = 0; r < kTileRows; ++r) add_products<kBits, kHasVnni>(rows[r][k], words, sums[r]);
  } while (++k < end);
  const auto write = [&](bool is_first) __attribute__((always_inline)) {
#pragma GCC unroll 24
    for (Index part = 0; part < kTileRows * kTileVectors; ++part) {
      const Index r = part / kTileVectors;
      float* total = out + r * kPanelWidth<float> + part % kTileVectors * kLanes;
      Integers whole = sums[r][part % kTileVectors];
      if constexpr (kBits == 7) asm("vpmaddwd %1, %0, %0" : "+x"(whole) : "xm"(kOneInEachHalf));
      const auto sum = __builtin_convertvector(whole, Floats);
      simd::store(total, is_first ? sum : load(total) + sum);
    }
  };
  begin == 0 ? write(true) : write(false);
}

template <int kBits, bool kHasVnni>
void products(const Row<float>* rows, const float* offsets, Index count, const Panel<float>& panel,
              float* block) {
  const Index depth = rows[0].size;
  const Index words = depth - kTrailingWords;
  // A short last tile repeats its final row, into the block's spare storage.
  const float* values[kBlockRows];
  for (Index r = 0; r < kBlockRows; ++r) values[r] = rows[simd::min(r, count - 1)].values;
  for (Index first = 0; first < panel.width; first += kTileVectors * kLanes) {
    for (Index begin = 0; begin < words; begin += kWordsInSum<kBits>) {
      for (Index top = 0; top < count; top += kTileRows) {
        add_tile<kBits, kHasVnni>(values + top, panel.values + first * depth, depth, begin,
                                  simd::min(begin + kWordsInSum<kBits>, words),
                                  block + top * kPanelWidth<float> + first);
      }
    }
  }
  for (Index lane = 0; lane < panel.width; lane += kLanes) {
    const float* strip = panel.values + lane / kStrip * kStrip * depth;
    const Floats units = load(strip + (words + kUnitWord) * kStrip + lane % kStrip);
    const Floats panel_offsets = load(panel.offsets + lane);
    for (Index r = 0; r < count; ++r) {
      float* total = block + r * kPanelWidth<float> + lane;
      Floats sum = load(total);
      if constexpr (kBits < 16) sum -= float{1U << (kBits - 1U)} * values[r][words + kTotalWord];
      simd::store(total,
                  sum * (units * values[r][words + kUnitWord]) + (panel_offsets + offsets[r]));
    }
  }
}

#endif

}  // namespace

template <InstructionSet>
IntegerKernels IntegerKernels::compiled_for() {
  IntegerKernels kernels{};
  kernels.round_to_16 = round_row<std::int16_t>;
  kernels.round_to_bytes = round_row<std::int8_t>;
#ifdef __AVX2__
  kernels.vnni_16 = products<16, true>;
  kernels.vnni_8 = products<8, true>;
#ifndef __AVX512F__
  kernels.plain_16 = products<16, false>;
  kernels.plain_7 = products<7, false>;
#endif
#endif
  return kernels;
}

template IntegerKernels IntegerKernels::compiled_for<simd::kCompiledSet>();

}  // namespace fairmargin
