#include "rates/folds.hpp"

#include <algorithm>
#include <stdexcept>

#include "data/constraint_entries.hpp"

namespace fairmargin {
namespace {

/// Rows count as equal by chance if more than one in so many of the repeated ones has a twin with
/// the other label.
constexpr Index kRepeatsPerConflict = 10;
/// Fewer copies than one in so many rows change no rate.
constexpr Index kRowsPerCopy = 100;

double label_of(const Problem& problem, Index row) {
  return problem.targets.empty() ? problem.signs[row] : problem.targets[row];
}

/// For each row, a number that it shares with the rows that must be in its fold.
std::vector<Index> inseparable_rows(const Problem& problem, bool has_features, Team& team) {
  const Index rows = std::ssize(problem.signs);
  if (problem.units.empty()) {
    if (!has_features) return index_range(rows);
    const auto copies = resampled_copies({problem, Preparation::kShifted, team}, team);
    return copies.empty() ? index_range(rows) : copies;
  }
  if (std::ssize(problem.units) != rows ||
      !std::ranges::all_of(problem.units, [&](Index unit) { return 0 <= unit && unit < rows; })) {
    throw std::invalid_argument("Each row needs a unit, from zero up to the number of rows.");
  }
  return {problem.units.begin(), problem.units.end()};
}

}  // namespace

std::vector<Index> resampled_copies(const TrainingSet& data, Team& team) {
  std::vector<Index> units = data.merged_into;
  const Index kept = std::ssize(units) - std::ranges::count(units, TrainingSet::kIgnored);
  if (kRowsPerCopy * (kept - data.size()) < kept) return {};
  const std::vector<Index> firsts = data.first_with_same_features(team);
  const std::vector<double>& labels = data.targets.empty() ? data.signs : data.targets;
  std::vector<Index> counts(data.size());
  std::vector<bool> has_conflict(data.size());
  for (Index& unit : units) {
    const bool is_ignored = unit == TrainingSet::kIgnored;
    if (!is_ignored && labels[unit] != labels[firsts[unit]]) has_conflict[firsts[unit]] = true;
    unit = is_ignored ? 0 : firsts[unit];
    counts[unit] += Index{!is_ignored};
  }
  Index repeated = 0;
  Index conflicting = 0;
  for (Index i = 0; i < data.size(); ++i) {
    if (counts[i] > 1) repeated += counts[i];
    if (has_conflict[i]) conflicting += counts[i];
  }
  return kRepeatsPerConflict * conflicting > repeated ? std::vector<Index>{} : units;
}

std::vector<double> chance_copies(const TrainingSet& data, Team& team) {
  const bool are_resampled = !resampled_copies(data, team).empty();
  std::vector<double> copies(data.size());
  for (const Index i : data.merged_into) {
    if (i != TrainingSet::kIgnored) copies[i] = are_resampled ? 1.0 : copies[i] + 1.0;
  }
  return copies;
}

std::vector<Index> deal_folds(const Problem& problem, bool has_features, Team& team) {
  std::vector<Index> cells(problem.costs.size());
  for_each_entry(problem.constraints, [&](Index mean, Index row, double /*coefficient*/) {
    if (cells[row] == 0) cells[row] = mean + 1;
  });
  std::vector<Index> order = index_range(std::ssize(cells));
  std::erase_if(order, [&](Index row) { return problem.costs[row] == 0.0 && cells[row] == 0; });
  std::ranges::stable_sort(
      order, {}, [&](Index row) { return std::pair(label_of(problem, row), cells[row]); });
  std::vector<Index> folds(cells.size(), -1);
  const std::vector<Index> units = inseparable_rows(problem, has_features, team);
  std::vector<Index> unit_folds(cells.size(), -1);
  Index dealt = 0;
  for (const Index row : order) {
    Index& fold = unit_folds[units[row]];
    if (fold < 0) fold = dealt++ % kFolds;
    folds[row] = fold;
  }
  return folds;
}

}  // namespace fairmargin
