#include "kernel/integer_rows.hpp"

#include <algorithm>
#include <cmath>

#include "base/algebra.hpp"
#include "base/simd/dispatch.hpp"

namespace fairmargin {
namespace {

/// Of the 16-bit entries of one sum. Its square is below 2³¹, with room for rounding.
constexpr double kLargestNorm = 46300.0;
constexpr Index kUnitSampleRows = 64;
/// With fewer, products take too small a share of the time.
constexpr Index kFewestColumnsForIntegers = 48;

// A sum of 7-bit products has 24 terms x (z + 64), so it is at most ‖x‖ ‖z‖ + 64 |Σx|. Rounding
// adds at most 2.5 to a norm and 12 to Σx. These limits on ‖x‖ and 2 ‖x‖ + |Σx| keep it below 2¹⁵.
constexpr double kLargest7BitNorm = 125.5;
constexpr double kLargest7BitReach = 494.0;

double unit_for_16_bit_sums(const Eigen::Map<const Vector>& values) {
  constexpr Index kEntries = 2 * kWordsInSum<16>;
  double norm = 0.0;
  for (Index first = 0; first < values.size(); first += kEntries)
    norm = std::max(norm, values.segment(first, std::min(kEntries, values.size() - first)).norm());
  return norm / kLargestNorm;
}

double unit_for_7_bit_sums(const Eigen::Map<const Vector>& values) {
  constexpr Index kEntries = 4 * kWordsInSum<7>;
  double unit = 0.0;
  for (Index first = 0; first < values.size(); first += kEntries) {
    const Index length = std::min(kEntries, values.size() - first);
    Eigen::Array<double, 4, kWordsInSum<7>> words = decltype(words)::Zero();
    std::copy_n(values.data() + first, length, words.data());
    for (const Index top : {0, 2}) {
      const auto half = words.middleRows<2>(top);
      const double norm = std::sqrt(half.square().sum());
      unit = std::max(
          {unit, norm / kLargest7BitNorm, (2.0 * norm + std::abs(half.sum())) / kLargest7BitReach});
    }
  }
  return unit;
}

}  // namespace

// The finest with which no entry overflows, and no sum of products with any other row.
float unit_of(const Row<double>& row, int bits) {
  const Eigen::Map<const Vector> values(row.values, row.size);
  double unit = std::max(1e-30, values.cwiseAbs().maxCoeff() / ((1 << (bits - 1)) - 1));
  if (bits == 16) unit = std::max(unit, unit_for_16_bit_sums(values));
  if (bits == 7) unit = std::max(unit, unit_for_7_bit_sums(values));
  return static_cast<float>(unit);
}

std::shared_ptr<const Rows<float>> rounded_rows(const Rows<double>& rows,
                                                std::span<const Index> which, int bits,
                                                Team& team) {
  const Index words = Team::chunk_count(rows.columns(), 32 / bits);
  const auto kernels = simd::select<IntegerKernels>(team.instruction_set());
  const auto round = bits == 16 ? kernels.round_to_16 : kernels.round_to_bytes;
  Rows<float> rounded = Rows<float>::filled(std::ssize(which), words + kTrailingWords, team,
                                            [&](Index position, int /*worker*/, float* out) {
                                              const Row<double>& row = rows[which[position]];
                                              round(row, unit_of(row, bits), out);
                                            });
  rounded.integer_bits = bits;
  return std::make_shared<const Rows<float>>(std::move(rounded));
}

double typical_unit(const Rows<double>& rows, int bits) {
  const std::vector<Index> sample = evenly_spaced(kUnitSampleRows, rows.size());
  double squares = 0.0;
  for (const Index row : sample) squares += std::pow(unit_of(rows[row], bits), 2);
  return std::sqrt(squares / static_cast<double>(sample.size()));
}

bool integers_pay(const Kernel& kernel, const Rows<double>& rows, int bits, InstructionSet set) {
  return kernel.kind == KernelKind::kRbf && rows.dense() &&
         rows.columns() >= kFewestColumnsForIntegers && integer_products(bits, set) != nullptr;
}

TileKernels<float>::Products integer_products(int bits, InstructionSet set) {
  const auto kernels = simd::select<IntegerKernels>(set);
  const bool has_vnni = simd::has_vnni(set);
  if (bits == 16) return has_vnni ? kernels.vnni_16 : kernels.plain_16;
  if (bits != (has_vnni ? 8 : 7)) return nullptr;
  return has_vnni ? kernels.vnni_8 : kernels.plain_7;
}

}  // namespace fairmargin
