#include "rates/leave_one_out.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "qp/cholesky.hpp"
#include "rates/folds.hpp"

namespace fairmargin {
namespace {

// Spans cost the cube of the free support vectors. So they are measured for a sample of the rows,
// the *probes*, against a sample of those vectors, the *basis*.
constexpr Index kRowsPerProbe = 8;
constexpr Index kLeastProbes = 160;
constexpr Index kMostProbes = 256;
/// So many rows of the smallest groups are their own probes, since a few decide such a group's
/// rate.
constexpr Index kMostOwnProbes = 256;
constexpr Index kFreeVectorsPerBasisRow = 4;
constexpr Index kLeastBasis = 128;
constexpr Index kMostBasis = 768;
// Where the parts are this large on average, the basis may grow until its cube is so many times the
// solver's steps. That takes a tenth of the solver's time at most.
constexpr double kLargeMeanPart = 0.3;
constexpr double kCubedBasisPerStep = 5000.0;
constexpr Index kLargestBasis = 2048;
/// Relative to the typical kernel value of a row with itself. Adding a large constant to the kernel
/// stands in for the free intercept.
constexpr double kInterceptVariance = 10.0;
constexpr double kSpanJitter = 1e-9;
/// Relative to a support vector's mean coefficient: one that moves no score.
constexpr double kNegligibleCoefficient = 0.01;
/// The margin's width, or twice the targets' spread. Other rows change their roles before that.
constexpr double kLargestPart = 2.0;
/// Relative to a row's cost: how near to a bound its dual variable counts as on it.
constexpr double kOnBound = 1e-6;

std::vector<Index> sample_of(const std::vector<Index>& rows, Index most) {
  std::vector<Index> sample = evenly_spaced(most, std::ssize(rows));
  for (Index& entry : sample) entry = rows[entry];
  return sample;
}

/// The coefficient that each row takes with it. Its equals take over what their costs allow.
Vector departing_coefficients(const TrainingSet& data, const DualModel& model, Team& team) {
  const std::vector<double> copies = chance_copies(data, team);
  Vector departing(data.size());
  for (Index i = 0; i < data.size(); ++i) {
    const double others = model.cost_scale * data.costs[i] * (1.0 - 1.0 / copies[i]);
    departing[i] = std::copysign(std::max(0.0, std::abs(model.beta[i]) - others), model.beta[i]) +
                   (model.coefficients[i] - model.beta[i]) / copies[i];
  }
  return departing;
}

/// Moves the rows of the groups that fit into kMostOwnProbes to the front, and counts them. A row's
/// cell is 0 if it is in no group.
Index smallest_groups_first(const TrainingSet& data, const std::vector<Index>& cells,
                            std::vector<Index>& rows) {
  std::vector<Index> sizes(data.means.size() + 1);
  for (const Index i : rows) ++sizes[cells[i]];
  std::vector<Index> order = index_range(std::ssize(sizes));
  order.erase(order.begin());
  std::ranges::stable_sort(order, {}, [&](Index cell) { return sizes[cell]; });
  std::vector<bool> is_small(sizes.size());
  Index total = 0;
  for (const Index cell : order) is_small[cell] = (total += sizes[cell]) <= kMostOwnProbes;
  return std::ranges::stable_partition(rows, [&](Index i) { return bool{is_small[cells[i]]}; })
             .begin() -
         rows.begin();
}

struct Spans {
  Vector squares;        ///< if each doubling of the basis shrinks them as the last one did
  double further = 1.0;  ///< a factor, if the shrinking goes on speeding up
};

/// The probes'. `free` is ascending.
Spans spans_of(const std::vector<Index>& probes, const std::vector<Index>& free, Index basis_size,
               const KernelBlock& kernel, Team& team) {
  const Index count = std::ssize(probes);
  // In this order, the first quarter and the first half of the basis are even samples too.
  const std::vector<Index> spaced = sample_of(free, basis_size);
  std::vector<Index> basis;
  for (const std::size_t first : {0, 2, 1, 3}) {
    for (std::size_t k = first; k < spaced.size(); k += 4) basis.push_back(spaced[k]);
  }
  constexpr Index kDiagonalBlock = 16;
  Vector spans(count);
  for (Index first = 0; first < count; first += kDiagonalBlock) {
    const auto own = std::span(probes).subspan(first, std::min(kDiagonalBlock, count - first));
    spans.segment(first, std::ssize(own)) = kernel(own, own).diagonal();
  }
  const Index size = std::ssize(basis);
  if (size == 0) return {.squares = spans};
  const double constant = kInterceptVariance * spans.cwiseAbs().mean();
  const Cholesky factor(kernel(basis, basis).array() + constant,
                        Vector::Constant(size, std::max(kSpanJitter * constant, 1e-150)), team);
  // A row of the basis has the span 1 / (K⁻¹)ᵢᵢ, and any other Kᵢᵢ - kᵢᵀ K⁻¹ kᵢ.
  Matrix columns = kernel(basis, probes).array() + constant;
  std::vector<Index> places(count);
  for (Index k = 0; k < count; ++k) {
    places[k] = std::ranges::find(basis, probes[k]) - basis.begin();
    if (places[k] < size) columns.col(k) = Vector::Unit(size, places[k]);
  }
  constexpr Index kProbesPerTask = 64;
  team.for_chunks(count, kProbesPerTask, [&](Index begin, Index end, int /*worker*/) {
    columns.middleCols(begin, end - begin) =
        factor.solve_lower(columns.middleCols(begin, end - begin));
  });
  double by_all = 0.0;
  double by_half = 0.0;
  double by_quarter = 0.0;
  for (Index k = 0; k < count; ++k) {
    const double whole = spans[k] + constant;
    const double spanned = columns.col(k).squaredNorm();
    spans[k] = places[k] < size ? 1.0 / spanned : std::max(0.0, whole - spanned);
    if (places[k] < size) continue;
    by_all += spans[k];
    by_half += whole - columns.col(k).head(size / 2).squaredNorm();
    by_quarter += whole - columns.col(k).head(size / 4).squaredNorm();
  }
  const bool shrinks = by_quarter > by_half && by_half > by_all && by_all > 0.0;
  if (!shrinks) return {.squares = spans};
  const double last = std::log(by_half / by_all);
  const double growth = std::clamp(last / std::log(by_quarter / by_half), 1.001, 2.0);
  const double doublings = std::log2(static_cast<double>(free.size()) / static_cast<double>(size));
  const double all_growth = growth * (std::pow(growth, doublings) - 1.0) / (growth - 1.0);
  return {.squares = spans * std::exp(-last * doublings),
          .further = std::exp(-last * (all_growth - doublings))};
}

}  // namespace

std::vector<double> own_parts(const TrainingSet& data, const DualModel& model,
                              const KernelBlock& kernel, Team& team) {
  const Vector departing = departing_coefficients(data, model, team);
  std::vector<Index> free;
  std::vector<int> roles(data.size());  // idle, free or at its cost
  double total = 0.0;
  for (Index i = 0; i < data.size(); ++i) {
    const double alpha = std::abs(model.beta[i]);
    const double cost = model.cost_scale * data.costs[i];
    roles[i] = alpha > (1.0 - kOnBound) * cost ? 2 : int{alpha > 1e-9 * std::min(1.0, cost)};
    if (roles[i] == 1) free.push_back(i);
    total += alpha;
  }
  const auto supports = static_cast<double>(data.size() - std::ranges::count(roles, 0));
  const double negligible = kNegligibleCoefficient * total / std::max(1.0, supports);
  std::vector<Index> rows = index_range(data.size());
  std::erase_if(rows, [&](Index i) { return !(std::abs(departing[i]) > negligible); });

  // Each row borrows the span of a probe of its own kind, so each group keeps its own spans.
  std::vector<Index> cells(data.size());
  for (Index mean = 0; mean < std::ssize(data.means); ++mean) {
    for (const Index i : data.means[mean].rows) cells[i] = mean + 1;
  }
  std::ranges::stable_sort(rows, {},
                           [&](Index i) { return std::tuple(roles[i], data.signs[i], cells[i]); });
  std::vector<double> parts(data.size());
  if (rows.empty()) return parts;
  const Index small = smallest_groups_first(data, cells, rows);
  const std::vector<Index> borrowing(rows.begin() + small, rows.end());
  std::vector<Index> probes =
      sample_of(borrowing, std::clamp(std::ssize(rows) / kRowsPerProbe, kLeastProbes, kMostProbes));
  const Index lent = std::ssize(probes);
  probes.insert(probes.begin(), rows.begin(), rows.begin() + small);
  const auto set_parts = [&](const Vector& spans) {
    for (Index k = 0; k < std::ssize(rows); ++k) {
      const Index probe = k < small ? k : small + (k - small) * lent / std::ssize(borrowing);
      parts[rows[k]] = std::clamp(departing[rows[k]] * spans[probe], -kLargestPart, kLargestPart);
    }
  };
  const Index usual =
      std::clamp(std::ssize(free) / kFreeVectorsPerBasisRow, kLeastBasis, kMostBasis);
  const auto affordable =
      static_cast<Index>(std::cbrt(kCubedBasisPerStep * static_cast<double>(model.steps)));
  const Index larger = std::min({affordable, std::ssize(free), kLargestBasis});
  Spans spans = spans_of(probes, free, usual, kernel, team);
  set_parts(spans.squares);
  // Large parts come with a large C, whose free vectors reach into the tail of the kernel's
  // eigenvalues. Those fall faster than any power.
  if (as_vector(parts).lpNorm<1>() > kLargeMeanPart * static_cast<double>(rows.size())) {
    if (2 * larger > 3 * usual) spans = spans_of(probes, free, larger, kernel, team);
    set_parts(spans.further * spans.squares);
  }
  return parts;
}

}  // namespace fairmargin
