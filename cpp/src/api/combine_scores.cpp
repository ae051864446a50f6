#include "api/combine_scores.hpp"

#include <algorithm>
#include <stdexcept>

#include "data/classes.hpp"
#include "search/combination.hpp"

namespace fairmargin {

std::vector<double> combine_scores(const Problem& problem, std::span<const RateLimits> limits,
                                   const Execution& execution) {
  if (problem.classes != 0) check_classes(problem);
  Team team(execution);
  const TrainingSet data(problem, Preparation::kUnshifted, team);
  require_both_classes(data);
  const Index bands = std::ssize(problem.constraints.band_starts) - 1;
  if (bands < 1 || std::ssize(limits) % bands != 0) {
    throw std::invalid_argument("Each set of limits needs one entry for each band.");
  }
  const Index sets = std::ssize(limits) / bands;
  const Vector start = first_scores_alone(problem, column_count(problem.features));
  std::vector<double> models(sets * start.size());
  team.for_each_job(sets, [&](Index set, Team& own) {
    const RateBounds bounds(problem, limits.subspan(set * bands, bands));
    const Vector found = search_combinations(problem, data, bounds, start, {}, own).model;
    std::copy_n(found.data(), start.size(), models.begin() + set * start.size());
  });
  return models;
}

}  // namespace fairmargin
