#pragma once

#include <memory>
#include <vector>

#include "base/bands.hpp"
#include "data/rows.hpp"
#include "fairmargin/problem.hpp"

namespace fairmargin {

/// One constraint column: a weighted mean of the listed rows' scores.
struct ScoreMean {
  std::vector<Index> rows;
  std::vector<double> coefficients;

  [[nodiscard]] double of(const double* scores) const;
  bool operator==(const ScoreMean&) const = default;
};

enum class Preparation : std::uint8_t {
  kShifted,    ///< for models that a shift of the rows leaves alone
  kCentred,    ///< the same, but rows that are_centred() stay as they are, in place if possible
  kUnshifted,  ///< for polynomial kernels
  kNoFeatures  ///< for precomputed kernels: rows are neither read nor merged
};

/// A checked Problem, without the rows that don't matter, and with equal rows of equal sign merged
/// into one that carries their costs and coefficients. Both problems have the same optimum.
struct TrainingSet {
  /// Rows whose `row_strengths` differ are kept apart. `scored` rows are kept though they cost
  /// nothing.
  TrainingSet(const Problem& problem, Preparation preparation, Team& team,
              std::span<const double> row_strengths = {}, std::span<const Index> scored = {});

  /// One block of a larger problem: the shift is given, and its means are partial sums. It serves
  /// one pass, which would not repay the search for equal rows.
  TrainingSet(const Problem& block, Shift common_shift, Team& team,
              std::span<const double> row_strengths);

  /// The same rows, with another problem's signs, costs and constraints. A row that was ignored
  /// must still be, and merged ones must still agree in their labels.
  [[nodiscard]] TrainingSet reweighted(const Problem& problem) const;

  /// The same rows with only the listed columns, which rise.
  [[nodiscard]] TrainingSet narrowed(std::span<const Index> columns, Team& team) const;

  /// For each row here, the first that has the same features.
  [[nodiscard]] std::vector<Index> first_with_same_features(Team& team) const;

  /// One value a row here, as one a row of the problem, with NaN for those ignored.
  [[nodiscard]] std::vector<double> expand(const std::vector<double>& values) const;

  /// By how much the widest band of these scores' means exceeds epsilon.
  [[nodiscard]] double constraint_residual(const double* scores) const;

  /// -Aρ: the part of a kernel model's coefficients that the means' multipliers ρ make.
  [[nodiscard]] std::vector<double> constraint_coefficients(
      std::span<const double> multipliers) const;

  /// Where the targets number classes: turns this into the problem of one against the rest, under
  /// the bands that `band_classes` gives to it. Returns their means' former places.
  std::vector<Index> to_one_vs_rest(Index label, std::span<const Index> band_classes);

  [[nodiscard]] Index size() const { return std::ssize(signs); }

  std::shared_ptr<const Rows<double>> rows;
  Shift shift;
  std::vector<double> signs;
  std::vector<double> costs;
  std::vector<double> strengths;  ///< empty if none were given
  std::vector<double> targets;    ///< the same. Rows whose targets differ are kept apart.
  double tube = 0.0;
  std::vector<ScoreMean> means;
  Bands bands;

  static constexpr Index kIgnored = -1;
  std::vector<Index> merged_into;   ///< for each row of the problem, its row here or kIgnored
  std::vector<Index> original_row;  ///< for each row here, the first of the problem's behind it

 private:
  /// Fills in all but `rows` and `shift`. `first` and `order` count positions in `kept`: each
  /// one's first copy, and the first copies in the order of `rows`.
  void merge(const Problem& problem, std::span<const double> row_strengths,
             const std::vector<Index>& kept, const std::vector<Index>& first,
             const std::vector<Index>& order);
};

/// Throws unless the problem's parts fit together. It reads no features.
void check_problem(const Problem& problem);

/// Throws unless each sign has a row with a positive cost or, with targets, any row has.
void require_both_classes(const TrainingSet& data);
void require_both_classes(std::span<const std::int8_t> signs, std::span<const double> costs);
void require_a_cost(std::span<const double> costs);

/// Throws unless the starts rise from zero, and epsilon is not negative.
Bands checked_bands(std::span<const Index> starts, double epsilon);

}  // namespace fairmargin
