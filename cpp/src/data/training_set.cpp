#include "data/training_set.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace fairmargin {
namespace {

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

bool partitions(std::span<const Index> starts, Index total) {
  if (starts.empty()) return total == 0;
  return starts.front() == 0 && starts.back() == total && std::ranges::is_sorted(starts);
}

void check(const Constraints& constraints, Index rows) {
  const Index columns = std::max<Index>(0, std::ssize(constraints.starts) - 1);
  require(constraints.rows.size() == constraints.coefficients.size() &&
              partitions(constraints.starts, std::ssize(constraints.rows)) &&
              partitions(constraints.band_starts, columns),
          "The constraints' offsets do not fit their entries.");
  require(std::ranges::all_of(constraints.rows, [&](Index row) { return 0 <= row && row < rows; }),
          "A constraint names a row that does not exist.");
}

void require_whole_means(const Constraints& constraints) {
  for (Index column = 0; column + 1 < std::ssize(constraints.starts); ++column) {
    const auto first = constraints.coefficients.begin();
    const double total = std::accumulate(first + constraints.starts[column],
                                         first + constraints.starts[column + 1], 0.0);
    require(std::abs(total - 1.0) < 1e-6, "Each constraint's coefficients must sum to one.");
  }
}

void check(const Problem& problem) {
  check_layout(problem.features);
  const Index rows = row_count(problem.features);
  require(std::ssize(problem.signs) == rows && std::ssize(problem.costs) == rows,
          "Each row needs one sign and one cost.");
  require(std::ranges::all_of(problem.signs, [](int sign) { return sign == 1 || sign == -1; }),
          "Signs must be +1 or -1.");
  require(std::ranges::all_of(problem.costs, [](double cost) { return 0 <= cost && cost < 1e100; }),
          "C times the weights must be at least 0 and below 1e100: scale them down.");
  check(problem.constraints, rows);
  if (problem.targets.empty()) return;
  require(std::ssize(problem.targets) == rows && std::ranges::count(problem.signs, 1) == rows,
          "With targets, each row needs one, and the sign +1.");
  require(std::ranges::all_of(problem.targets, [](double y) { return std::abs(y) < 1e100; }) &&
              problem.tube >= 0.0,
          "The targets must be finite and below 1e100, and the tube not negative.");
}

std::vector<Index> rows_that_matter(const Problem& problem, std::span<const Index> scored) {
  std::vector<std::uint8_t> constrained(problem.costs.size());
  for (const Index row : problem.constraints.rows) constrained[row] = 1;
  for (const Index row : scored) constrained[row] = 1;
  std::vector<Index> rows;
  rows.reserve(constrained.size());
  for (Index row = 0; row < std::ssize(constrained); ++row) {
    if (problem.costs[row] > 0.0 || constrained[row] != 0) rows.push_back(row);
  }
  return rows;
}

bool equal(const Row<double>& a, const Row<double>& b) {
  return a.size == b.size && std::equal(a.values, a.values + a.size, b.values) &&
         std::equal(a.columns, a.columns + a.size, b.columns);
}

/// For each row, the first with the same hash for which are_equal(other, row) holds.
template <class AreEqual>
std::vector<Index> first_equals(const std::vector<std::uint64_t>& hashes, const AreEqual& are_equal,
                                Team& team) {
  const int bits = static_cast<int>(std::bit_width(2 * hashes.size() + 1));
  std::vector<Index> table(std::size_t{1} << bits, -1);
  std::vector<Index> first(hashes.size());
  for (Index row = 0; row < std::ssize(hashes); ++row) {
    if (row % 65536 == 0) team.poll();
    std::size_t slot = hashes[row] >> (64 - bits);
    for (; table[slot] >= 0; slot = (slot + 1) & (table.size() - 1)) {
      if (hashes[table[slot]] == hashes[row] && are_equal(table[slot], row)) break;
    }
    if (table[slot] < 0) table[slot] = row;
    first[row] = table[slot];
  }
  return first;
}

/// For each row, the first row with the same entries and tag.
template <class TagOf>
std::vector<Index> first_copies(const Rows<double>& rows, const TagOf& tag_of, Team& team) {
  constexpr Index kTellingEntries = 4;
  std::vector<std::uint64_t> hashes(rows.size());
  std::vector<std::uint8_t> is_in_doubt(rows.size(), 1);
  const auto hash_first = [&](Index entries) {
    team.for_chunks(rows.size(), 4096, [&](Index begin, Index end, int /*worker*/) {
      for (Index row = begin; row < end; ++row) {
        if (is_in_doubt[row] == 0) continue;
        const auto [kind, target] = tag_of(row);
        Row<double> part = rows[row];
        part.size = std::min(part.size, entries);
        hashes[row] = hash_of(part, kind + target);
      }
    });
  };
  // A few entries tell most dense rows apart, and those rows need not be read any further.
  if (rows.dense() && rows.columns() > kTellingEntries * kTellingEntries) {
    hash_first(kTellingEntries);
    const auto alike = first_equals(hashes, [](Index /*a*/, Index /*b*/) { return true; }, team);
    for (Index row = 0; row < rows.size(); ++row)
      is_in_doubt[row] = is_in_doubt[alike[row]] = alike[row] == row ? 0 : 1;
    if (std::ranges::count(is_in_doubt, 1) == 0) return alike;
  }
  hash_first(rows.columns());
  const auto are_equal = [&](Index a, Index b) {
    return tag_of(a) == tag_of(b) && equal(rows[a], rows[b]);
  };
  return first_equals(hashes, are_equal, team);
}

/// The rows that are their own first copy, shortest first: loops over the entries of successive
/// rows then have the same length, which the branch predictor needs.
std::vector<Index> distinct_by_size(const Rows<double>& rows, const std::vector<Index>& first) {
  constexpr Index kLongest = 255;
  const auto bucket = [&](Index row) { return std::min(rows[row].size, kLongest); };
  std::vector<Index> next(kLongest + 2);
  for (Index row = 0; row < rows.size(); ++row) next[bucket(row) + 1] += first[row] == row ? 1 : 0;
  std::partial_sum(next.begin(), next.end(), next.begin());
  std::vector<Index> order(next.back());
  for (Index row = 0; row < rows.size(); ++row) {
    if (first[row] == row) order[next[bucket(row)]++] = row;
  }
  return order;
}

std::vector<ScoreMean> merge_means(const Constraints& constraints,
                                   const std::vector<Index>& merged_into, Index merged_rows) {
  std::vector<ScoreMean> means;
  std::vector<Index> entry_of(merged_rows, -1);
  for (Index column = 0; column + 1 < std::ssize(constraints.starts); ++column) {
    ScoreMean& mean = means.emplace_back();
    for (Index k = constraints.starts[column]; k < constraints.starts[column + 1]; ++k) {
      const Index row = merged_into[constraints.rows[k]];
      if (entry_of[row] < 0) {
        entry_of[row] = std::ssize(mean.rows);
        mean.rows.push_back(row);
        mean.coefficients.push_back(0.0);
      }
      mean.coefficients[entry_of[row]] += constraints.coefficients[k];
    }
    for (const Index row : mean.rows) entry_of[row] = -1;
  }
  return means;
}

template <class Signs>
void require_a_cost_for_each_sign(const Signs& signs, std::span<const double> costs) {
  require(signs.size() == costs.size(), "Each row needs one sign and one cost.");
  for (const int sign : {-1, 1}) {
    std::size_t row = 0;
    while (row < costs.size() && (signs[row] != sign || costs[row] < 1e-100)) ++row;
    require(row < costs.size(), "Each class needs a row whose weight times C is at least 1e-100.");
  }
}

}  // namespace

double ScoreMean::of(const double* scores) const {
  double total = 0.0;
  for (std::size_t k = 0; k < rows.size(); ++k) total += coefficients[k] * scores[rows[k]];
  return total;
}

TrainingSet::TrainingSet(const Problem& problem, Preparation preparation, Team& team,
                         std::span<const double> row_strengths, std::span<const Index> scored) {
  check_problem(problem);
  const std::vector<Index> kept = rows_that_matter(problem, scored);
  std::vector<Index> first;
  std::vector<Index> order;
  if (preparation == Preparation::kNoFeatures) {
    first = order = index_range(std::ssize(kept));
  } else {
    const bool stay = preparation == Preparation::kCentred && are_centred(problem.features, kept);
    if (!stay && preparation != Preparation::kUnshifted)
      shift = median_shift(problem.features, kept);
    Rows<double> all = stay ? Rows<double>::in_place(problem.features, kept, team)
                            : Rows<double>::read(problem.features, kept, shift, team);
    // Strengths are never negative, so one number can tell both sign and strength.
    const auto tag_of = [&](Index position) {
      const Index row = kept[position];
      return std::pair(
          problem.signs[row] * (1.0 + (row_strengths.empty() ? 0.0 : row_strengths[row])),
          problem.targets.empty() ? 0.0 : problem.targets[row]);
    };
    first = first_copies(all, tag_of, team);
    order = distinct_by_size(all, first);
    if (all.dense()) {
      all.keep(order);
    } else {
      all = Rows<double>::gather(all, order, team);
    }
    rows = std::make_shared<const Rows<double>>(std::move(all));
  }
  merge(problem, row_strengths, kept, first, order);
}

TrainingSet::TrainingSet(const Problem& block, Shift common_shift, Team& team,
                         std::span<const double> row_strengths)
    : shift(std::move(common_shift)) {
  check(block);
  const std::vector<Index> kept = rows_that_matter(block, {});
  rows =
      std::make_shared<const Rows<double>>(Rows<double>::read(block.features, kept, shift, team));
  const std::vector<Index> each = index_range(std::ssize(kept));
  merge(block, row_strengths, kept, each, each);
}

void TrainingSet::merge(const Problem& problem, std::span<const double> row_strengths,
                        const std::vector<Index>& kept, const std::vector<Index>& first,
                        const std::vector<Index>& order) {
  merged_into.assign(problem.costs.size(), kIgnored);
  for (const Index position : order) {
    merged_into[kept[position]] = size();
    original_row.push_back(kept[position]);
    signs.push_back(problem.signs[kept[position]]);
    if (!row_strengths.empty()) strengths.push_back(row_strengths[kept[position]]);
    if (!problem.targets.empty()) targets.push_back(problem.targets[kept[position]]);
  }
  tube = targets.empty() ? 0.0 : std::min(problem.tube, 1e101);
  costs.resize(signs.size());
  for (std::size_t position = 0; position < kept.size(); ++position) {
    const Index row = merged_into[kept[first[position]]];
    merged_into[kept[position]] = row;
    costs[row] += problem.costs[kept[position]];
  }

  const Constraints& constraints = problem.constraints;
  means = merge_means(constraints, merged_into, size());
  bands = checked_bands(constraints.band_starts, constraints.epsilon);
}

TrainingSet TrainingSet::reweighted(const Problem& problem) const {
  check_problem(problem);
  require(problem.costs.size() == merged_into.size() &&
              problem.targets.empty() == targets.empty() &&
              std::ranges::none_of(problem.constraints.rows,
                                   [&](Index row) { return merged_into[row] == kIgnored; }),
          "The problem must have the rows that were prepared.");
  TrainingSet other = *this;
  for (Index i = 0; i < size(); ++i) {
    other.signs[i] = problem.signs[original_row[i]];
    if (!targets.empty()) other.targets[i] = problem.targets[original_row[i]];
  }
  std::ranges::fill(other.costs, 0.0);
  for (std::size_t row = 0; row < merged_into.size(); ++row) {
    if (merged_into[row] != kIgnored) other.costs[merged_into[row]] += problem.costs[row];
  }
  other.means = merge_means(problem.constraints, merged_into, size());
  other.bands = checked_bands(problem.constraints.band_starts, problem.constraints.epsilon);
  return other;
}

TrainingSet TrainingSet::narrowed(std::span<const Index> columns, Team& team) const {
  TrainingSet other = *this;
  other.rows = std::make_shared<const Rows<double>>(Rows<double>::narrowed(*rows, columns, team));
  other.shift = {};
  for (std::size_t k = 0; k < shift.columns.size(); ++k) {
    const auto place = std::ranges::lower_bound(columns, shift.columns[k]);
    if (place == columns.end() || *place != shift.columns[k]) continue;
    other.shift.columns.push_back(static_cast<Column>(place - columns.begin()));
    other.shift.values.push_back(shift.values[k]);
  }
  return other;
}

std::vector<Index> TrainingSet::first_with_same_features(Team& team) const {
  return first_copies(*rows, [](Index /*row*/) { return std::pair(1.0, 0.0); }, team);
}

std::vector<Index> TrainingSet::to_one_vs_rest(Index label, std::span<const Index> band_classes) {
  for (Index i = 0; i < size(); ++i) signs[i] = targets[i] == static_cast<double>(label) ? 1 : -1;
  targets.clear();
  std::vector<ScoreMean> all_means = std::exchange(means, {});
  const std::vector<Index> all_starts = std::exchange(bands.starts, {0});
  std::vector<Index> places;
  for (Index band = 0; band + 1 < std::ssize(all_starts); ++band) {
    if (band_classes[band] != label) continue;
    for (Index k = all_starts[band]; k < all_starts[band + 1]; ++k) {
      means.push_back(std::move(all_means[k]));
      places.push_back(k);
    }
    bands.starts.push_back(std::ssize(means));
  }
  return places;
}

std::vector<double> TrainingSet::expand(const std::vector<double>& values) const {
  std::vector<double> expanded(merged_into.size());
  std::ranges::transform(merged_into, expanded.begin(),
                         [&](Index row) { return row == kIgnored ? std::nan("") : values[row]; });
  return expanded;
}

std::vector<double> TrainingSet::constraint_coefficients(
    std::span<const double> multipliers) const {
  std::vector<double> values(size());
  for (Index k = 0; k < std::ssize(multipliers); ++k) {
    for (std::size_t entry = 0; entry < means[k].rows.size(); ++entry) {
      values[means[k].rows[entry]] -= multipliers[k] * means[k].coefficients[entry];
    }
  }
  return values;
}

double TrainingSet::constraint_residual(const double* scores) const {
  std::vector<double> values;
  values.reserve(means.size());
  for (const ScoreMean& mean : means) values.push_back(mean.of(scores));
  return bands.excess(values.data());
}

void check_problem(const Problem& problem) {
  check(problem);
  require_whole_means(problem.constraints);
}

void require_a_cost(std::span<const double> costs) {
  require(std::ranges::any_of(costs, [](double cost) { return cost >= 1e-100; }),
          "A row's weight times C, or over alpha, must be at least 1e-100.");
}

void require_both_classes(const TrainingSet& data) {
  if (!data.targets.empty()) return require_a_cost(data.costs);
  require_a_cost_for_each_sign(data.signs, data.costs);
}

void require_both_classes(std::span<const std::int8_t> signs, std::span<const double> costs) {
  require_a_cost_for_each_sign(signs, costs);
}

Bands checked_bands(std::span<const Index> starts, double epsilon) {
  require(epsilon >= 0.0, "epsilon must not be negative or NaN.");
  Bands bands{.epsilon = std::min(epsilon, 1e150)};
  if (starts.empty()) return bands;
  require(partitions(starts, starts.back()) && std::ranges::adjacent_find(starts) == starts.end(),
          "The constraints' offsets do not fit their entries.");
  bands.starts.assign(starts.begin(), starts.end());
  return bands;
}

}  // namespace fairmargin
