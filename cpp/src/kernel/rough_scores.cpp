#include "kernel/rough_scores.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/algebra.hpp"
#include "kernel/integer_rows.hpp"

namespace fairmargin {
namespace {

/// A float32 score counts if it is this many times its error's deviation from zero. That deviation
/// is itself taken as if every kernel value were 1.
constexpr double kDeviationsInErrorBound = 16.0;
constexpr double kFloat32Rounding = 0x1p-24;
/// In place of that. It also covers adding the terms in another order.
constexpr double kPreciseRounding = 0x1p-44;
// Within these, nothing in float32 overflows or underflows to any effect.
constexpr double kMostExtremeGamma = 1e15;
constexpr double kFurthestOffset = 1e6;

// A score must also be so many times its rounding's deviation from zero, and so many times the
// errors that were measured near some support vectors, at the *probes*.
constexpr double kAssumedDeviations = 5.5;
constexpr double kMeasuredDeviations = 12.0;
constexpr Index kProbes = 32;
constexpr double kLongestProbeMove = 0.25;
/// Of the spread of the probes' scores: a wider bound would leave too many signs in doubt. Those
/// that bytes leave cost less, as they are not yet made in float64.
constexpr double kWidestBound = 0.3;
constexpr double kWidestBoundOfBytes = 0.5;
constexpr Index kFewestVectorsForIntegers = 1024;

/// The size of a row's part in an RBF exponent.
double offset_size(const Kernel& kernel, const Row<double>& row) {
  return std::numbers::log2e * kernel.gamma * squared_norm(row);
}

/// An exponent is a sum of as many terms as the row has entries, rounded at the size of the two
/// rows' offsets. Where a value counts at all, those come to under three times the target's own.
double roundings_in_value(const Kernel& kernel, const Row<double>& target) {
  return 4.0 + (1.0 + 3.0 * offset_size(kernel, target)) * std::sqrt(target.size + 2.0) / 2.0;
}

/// Support vectors, each moved a little towards another. Few-valued rows may round exactly, as new
/// ones need not.
Rows<double> probes_of(const Rows<double>& support, Team& team) {
  const std::vector<Index> sample = evenly_spaced(kProbes, support.size());
  OwnedRows blends{.values = {}, .indices = {}, .starts = {0}};
  for (Index k = 0; k < kProbes; ++k) {
    const double share = kLongestProbeMove * static_cast<double>(k + 1) / kProbes;
    append_combination(blends, 1.0 - share, support[sample[k % sample.size()]], share,
                       support[sample[(k + 1) % sample.size()]]);
  }
  const std::vector<Index> columns(blends.indices.begin(), blends.indices.end());
  const CsrView<double, Index> view{.values = blends.values,
                                    .indices = columns,
                                    .starts = blends.starts,
                                    .rows = kProbes,
                                    .columns = support.columns()};
  return Rows<double>::read(view, index_range(kProbes), {}, team, support.dense());
}

/// Returns the weights of unit norm, and the coefficients' norm.
std::pair<Vector, double> normalised(std::span<const double> coefficients) {
  const Eigen::Map<const Vector> values(coefficients.data(), std::ssize(coefficients));
  const double norm = values.norm();
  return {values / norm, norm};
}

}  // namespace

RoughScores::RoughScores(const Kernel& kernel, const std::shared_ptr<const Rows<double>>& support,
                         std::span<const double> coefficients, Team& team)
    : kernel_(kernel), precise_(kernel, std::make_shared<const Rows<double>>(), support, team) {
  if (kernel.kind != KernelKind::kRbf || kernel.gamma <= 1.0 / kMostExtremeGamma ||
      kernel.gamma >= kMostExtremeGamma) {
    return;
  }
  const double furthest = -std::ranges::min(precise_.source_offsets);
  if (!(furthest < kFurthestOffset)) return;
  const bool may_round =
      support->size() >= kFewestVectorsForIntegers && furthest < -0.5 * kFarOffset<float>;
  const Vector weights = normalised(coefficients).first;
  const std::vector<Index> all = index_range(support->size());
  const std::vector<Index> each = index_range(kProbes);
  const Rows<double> probes = probes_of(*support, team);
  const Vector exact = as_vector(precise_sums(probes, each, span_of(weights), team));
  // Sets the tier's deviations, and returns the norm of the probes' bounds.
  const auto measure = [&](Tier& tier) {
    const Vector errors = as_vector(sums(tier, probes, each, span_of(weights), team)) - exact;
    const Vector assumed = as_vector(rounding_deviations(tier, probes, each, span_of(weights)));
    const double measured = errors.cwiseQuotient(assumed).norm() / std::sqrt(kProbes);
    tier.deviations = std::max(kAssumedDeviations, kMeasuredDeviations * measured);
    return tier.deviations * assumed.norm();
  };
  for (const int bits : {7, 8, 16}) {
    if (!may_round || !integers_pay(kernel, *support, bits, team.instruction_set())) continue;
    const auto rounded = rounded_rows(*support, all, bits, team);
    Tier tier{.bits = bits, .packed = {kernel, rounded, team}};
    for (const Index i : all) tier.units.push_back(trailing_word((*rounded)[i], kUnitWord));
    const double spread = (exact.array() - exact.mean()).matrix().norm();
    if (measure(tier) < (bits < 16 ? kWidestBoundOfBytes : kWidestBound) * spread)
      tiers_.push_back(std::move(tier));
  }
  if (!tiers_.empty() && tiers_.back().bits == 16) return;
  const auto rows = std::make_shared<const Rows<float>>(Rows<float>::gather(*support, all, team));
  tiers_.push_back({.bits = 0, .packed = {kernel, rows, team}});
  // Support vectors that are nearly equal share their errors.
  measure(tiers_.back());
}

// Rounding moves an entry by unit / √12, and so K(x, z) by that times 2γ ‖x - z‖ K, which is at
// most √(2γ/e). The support vectors' errors are independent, so they add up as the weights' norm
// does. The target's is common to all terms, which the probes allow for.
std::vector<double> RoughScores::rounding_deviations(const Tier& tier, const Rows<double>& targets,
                                                     Indices which,
                                                     std::span<const double> weights) const {
  std::vector<double> deviations(which.size());
  if (tier.bits == 0) {
    std::ranges::transform(which, deviations.begin(), [&](Index row) {
      return kFloat32Rounding * roundings_in_value(kernel_, targets[row]);
    });
    return deviations;
  }
  double squares = 0.0;
  for (std::size_t k = 0; k < weights.size(); ++k)
    squares += std::pow(weights[k] * tier.units[k], 2);
  std::ranges::transform(which, deviations.begin(), [&](Index row) {
    return std::hypot(std::sqrt(squares), unit_of(targets[row], tier.bits)) *
           std::sqrt(2.0 * kernel_.gamma / std::numbers::e / 12.0);
  });
  return deviations;
}

std::vector<double> RoughScores::sums(const Tier& tier, const Rows<double>& targets, Indices which,
                                      std::span<const double> weights, Team& team) {
  auto narrow =
      tier.bits != 0
          ? rounded_rows(targets, which, tier.bits, team)
          : std::make_shared<const Rows<float>>(Rows<float>::gather(targets, which, team));
  std::vector<double> totals(which.size());
  FeatureKernel<float>(tier.packed, std::move(narrow), team)
      .multiply(index_range(std::ssize(which)), index_range(std::ssize(weights)), weights,
                totals.data());
  return totals;
}

// The targets are few, so they are the ones to be packed, and the support vectors stream past.
std::vector<double> RoughScores::precise_sums(const Rows<double>& targets, Indices which,
                                              std::span<const double> weights, Team& team) const {
  KernelForm<double> form(
      precise_, std::make_shared<const Rows<double>>(Rows<double>::gather(targets, which, team)),
      team);
  std::swap(form.targets, form.sources);
  std::swap(form.target_offsets, form.source_offsets);
  std::vector<double> totals(which.size());
  std::vector<double> unused(weights.size());
  FeatureKernel<double>(std::move(form), team)
      .multiply_both_ways(
          {.rows = index_range(std::ssize(weights)), .weights = weights, .sums = unused.data()},
          {.rows = index_range(std::ssize(which)),
           .weights = std::vector<double>(which.size()),
           .sums = totals.data()});
  return totals;
}

// The values' errors are mostly as good as independent, so they add up as the weights' norm does.
void RoughScores::write(const Rows<double>& targets, Indices which,
                        std::span<const double> coefficients, double intercept, double* scores,
                        Team& team) const {
  std::fill_n(scores, which.size(), std::nan(""));
  if (tiers_.empty()) return;
  const auto [unit_weights, norm] = normalised(coefficients);
  const std::span<const double> weights = span_of(unit_weights);
  const double furthest = tiers_.front().bits == 0 ? kFurthestOffset : -0.5 * kFarOffset<float>;
  std::vector<Index> places = index_range(std::ssize(which));
  std::erase_if(places,
                [&](Index k) { return !(offset_size(kernel_, targets[which[k]]) < furthest); });
  for (std::size_t stage = 0; stage <= tiers_.size(); ++stage) {
    const Tier* tier = stage < tiers_.size() ? &tiers_[stage] : nullptr;
    std::vector<Index> rows(places.size());
    std::ranges::transform(places, rows.begin(), [&](Index k) { return which[k]; });
    const std::vector<double> totals = tier ? sums(*tier, targets, rows, weights, team)
                                            : precise_sums(targets, rows, weights, team);
    const std::vector<double> deviations =
        tier ? rounding_deviations(*tier, targets, rows, weights) : std::vector<double>{};
    for (std::size_t k = 0; k < totals.size(); ++k) {
      const double roundings = roundings_in_value(kernel_, targets[rows[k]]);
      // An error that all values share is a small part of their sum.
      double bound = kDeviationsInErrorBound * roundings * (1.0 + std::abs(totals[k])) *
                     (tier ? kFloat32Rounding : kPreciseRounding);
      if (tier) bound += tier->deviations * deviations[k];
      const double score = norm * totals[k] + intercept;
      if (std::abs(score) > norm * bound) scores[places[k]] = score;
    }
    std::erase_if(places, [&](Index k) { return !std::isnan(scores[k]); });
    if (places.empty()) break;
  }
}

}  // namespace fairmargin
