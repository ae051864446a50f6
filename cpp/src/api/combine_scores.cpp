#include "api/combine_scores.hpp"

#include <algorithm>
#include <stdexcept>

#include "linear/combination.hpp"

namespace fairmargin {

namespace {

/// search(data, bounds, team) gives the `width` values of one set's model.
template <class Search>
std::vector<double> search_each_set(const Problem& problem, std::span<const RateLimits> limits,
                                    Index width, const Execution& execution, const Search& search) {
  Team team(execution);
  const TrainingSet data(problem, Preparation::kUnshifted, team);
  require_both_classes(data);
  const Index bands = std::ssize(problem.constraints.band_starts) - 1;
  if (bands < 1 || std::ssize(limits) % bands != 0) {
    throw std::invalid_argument("Each set of limits needs one entry for each band.");
  }
  const Index sets = std::ssize(limits) / bands;
  std::vector<double> models(sets * width);
  // A pass over so few columns is short, so threads are better spent on whole searches.
  team.for_each(sets, [&](Index set, int worker) {
    Execution own_share = execution;
    own_share.threads = std::max(1, execution.threads / static_cast<int>(sets));
    own_share.check_interrupt = [&] { team.poll(worker); };
    Team own(own_share);
    const RateBounds bounds(problem, limits.subspan(set * bands, bands), {});
    std::copy_n(search(data, bounds, own).data(), width, models.begin() + set * width);
  });
  return models;
}

}  // namespace

std::vector<double> combine_scores(const Problem& problem, std::span<const RateLimits> limits,
                                   const Execution& execution) {
  const Index width = column_count(problem.features) + 1;
  const auto search = [&](const TrainingSet& data, const RateBounds& bounds, Team& team) {
    return search_combinations(data, bounds, Vector::Unit(width, 0), {}, team).model;
  };
  return search_each_set(problem, limits, width, execution, search);
}

std::vector<double> combine_class_scores(const ClassProblem& problem,
                                         std::span<const RateLimits> limits,
                                         const Execution& execution) {
  problem.check();
  const Matrix free = Matrix::Identity(column_count(problem.rows.features) + 1, problem.classes);
  const auto search = [&](const TrainingSet& data, const RateBounds& bounds, Team& team) {
    return search_class_combinations(data, bounds, problem.mean_classes(), free, team).model;
  };
  return search_each_set(problem.rows, limits, free.size(), execution, search);
}

}  // namespace fairmargin
