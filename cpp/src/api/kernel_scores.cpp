#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "api/accelerator.hpp"
#include "api/kernel_predictor.hpp"

namespace fairmargin {
namespace {

using SharedRows = KernelForm<double>::SharedRows;

constexpr Index kFewestEntriesInPlace = Index{1} << 18U;
constexpr Index kSampledSupport = 16;
/// Of a row's squared norm. Its rounding errors grow as the root of that.
constexpr double kMostGrowthUnshifted = 2.0;

void check_shapes(Index support_rows, Index support_columns, std::span<const double> coefficients,
                  const MatrixView& features) {
  check_layout(features);
  if (std::ssize(coefficients) != support_rows || column_count(features) != support_columns) {
    throw std::invalid_argument(
        "The support vectors, their coefficients and X do not have matching shapes.");
  }
}

/// Whether the rows are many and stay dense under the shift, and their norms would shrink little.
bool gains_little(const Shift& shift, const MatrixView& rows) {
  const Index columns = column_count(rows);
  if (row_count(rows) * columns < kFewestEntriesInPlace) return false;
  const Shift none;
  RowReader given(rows, none);
  RowReader shifted(rows, shift);
  return std::ranges::all_of(evenly_spaced(kSampledSupport, row_count(rows)), [&](Index row) {
    const Row<double> own = shifted.read(row);
    return 2 * own.size > columns &&
           squared_norm(given.read(row)) < kMostGrowthUnshifted * squared_norm(own);
  });
}

/// The support vectors less a shift, which is returned too. Copying many takes about as long as
/// finding the signs of a few thousand rows, so `may_stay` lets them be read where they are.
std::pair<SharedRows, Shift> read_support(const Kernel& kernel, const MatrixView& support,
                                          Team& team, bool may_stay = false) {
  check_kernel(kernel);
  check_layout(support);
  if (kernel.kind == KernelKind::kPrecomputed) {
    throw std::invalid_argument("A precomputed kernel has no support vectors.");
  }
  const std::vector<Index> all = index_range(row_count(support));
  Shift shift = kernel.kind == KernelKind::kRbf ? median_shift(support, all) : Shift{};
  if (may_stay && gains_little(shift, support))
    return {std::make_shared<const Rows<double>>(Rows<double>::in_place(support, all, team)),
            Shift{}};
  auto rows = std::make_shared<const Rows<double>>(Rows<double>::read(support, all, shift, team));
  return {std::move(rows), std::move(shift)};
}

/// Calls add(rows, order, sums) for each batch of X, whose copy is bounded that way. The rows are
/// stored as the support vectors are, so a score does not depend on the other rows.
template <class Add>
std::vector<double> in_batches(const MatrixView& features, const Shift& shift, bool dense,
                               Index models, Team& team, const Add& add) {
  const Index stored = dense ? column_count(features) : stored_per_row(features);
  const Index batch = std::max<Index>(1024, (Index{1} << 23) / stored);
  const Index count = row_count(features);
  std::vector<double> scores(count * models);
  for (Index start = 0; start < count; start += batch) {
    const Index size = std::min(batch, count - start);
    const SharedRows rows = std::make_shared<const Rows<double>>(
        Rows<double>::read(features, index_range(size, start), shift, team, dense));
    // Rows of equal length follow each other, for the branch predictor.
    std::vector<Index> order = index_range(size);
    std::ranges::stable_sort(order, {}, [&](Index row) { return (*rows)[row].size; });
    std::vector<double> sums(size * models);
    add(rows, order, sums.data());
    for (Index model = 0; model < models; ++model) {
      for (Index k = 0; k < size; ++k)
        scores[(start + order[k]) * models + model] = sums[model * size + k];
    }
  }
  return scores;
}

/// Null on the CPU.
std::unique_ptr<DeviceScorer> scorer_for(const Kernel& kernel, const Execution& execution) {
  if (!execution.accelerator) return nullptr;
  check_device_kernel(kernel);
  return execution.accelerator->scorer();
}

std::vector<double> finite(std::vector<double> scores) {
  if (!std::ranges::all_of(scores, [](double score) { return std::isfinite(score); })) {
    throw std::invalid_argument(
        "The scores overflow. X needs scaling like the training rows, or the model is damaged.");
  }
  return scores;
}

}  // namespace

std::vector<double> kernel_scores(const Kernel& kernel, const MatrixView& support,
                                  std::span<const double> coefficients, const MatrixView& features,
                                  const Execution& execution) {
  check_layout(support);
  check_shapes(row_count(support), column_count(support), coefficients, features);
  Team team(execution);
  const auto [sources, shift] = read_support(kernel, support, team);
  const std::unique_ptr<DeviceScorer> scorer = scorer_for(kernel, execution);
  const std::vector<Index> all = index_range(sources->size());
  const auto add = [&, &sources = sources](const SharedRows& rows, Indices order, double* sums) {
    if (scorer) {
      scorer->multiply_each({kernel, rows, sources, team}, order, all, coefficients, 1, sums,
                            [&] { team.poll(); });
    } else {
      FeatureKernel<double>(kernel, rows, sources, team).multiply(order, all, coefficients, sums);
    }
  };
  return finite(in_batches(features, shift, sources->dense(), 1, team, add));
}

KernelPredictor::KernelPredictor(const Kernel& kernel, const MatrixView& support,
                                 std::span<const double> for_signs, const Execution& execution)
    : rows_(row_count(support)), columns_(column_count(support)) {
  Team team(execution);
  auto [rows, shift] =
      read_support(kernel, support, team, !for_signs.empty() && !execution.accelerator);
  shift_ = std::move(shift);
  scorer_ = scorer_for(kernel, execution);
  if (scorer_) {
    sources_.emplace<KernelForm<double>>(kernel, std::make_shared<const Rows<double>>(), rows,
                                         team);
  } else if (for_signs.empty()) {
    sources_.emplace<PackedSources<double>>(kernel, rows, team);
  } else {
    check_shapes(rows_, columns_, for_signs, support);
    sources_.emplace<RoughScores>(kernel, rows, for_signs, team);
  }
}

std::vector<double> KernelPredictor::scores(std::span<const double> coefficients,
                                            std::span<const double> intercepts,
                                            const MatrixView& features,
                                            const Execution& execution) const {
  const Index models = std::ssize(intercepts);
  const auto* packed = std::get_if<PackedSources<double>>(&sources_);
  const auto* form = packed ? &packed->form : std::get_if<KernelForm<double>>(&sources_);
  if (models < 1 || (models > 1 && !form)) {
    throw std::invalid_argument("Each model needs an intercept, and only one can be rough.");
  }
  check_shapes(rows_ * models, columns_, coefficients, features);
  Team team(execution);
  if (const auto* rough = std::get_if<RoughScores>(&sources_)) {
    const auto add = [&](const SharedRows& rows, Indices order, double* scores) {
      rough->write(*rows, order, coefficients, intercepts[0], scores, team);
    };
    return in_batches(features, shift_, rough->is_dense(), 1, team, add);
  }
  const std::vector<Index> all = index_range(rows_);
  const auto add = [&](const SharedRows& rows, Indices order, double* sums) {
    if (packed) {
      FeatureKernel<double>(*packed, rows, team)
          .multiply_each(order, all, coefficients, models, sums);
    } else {
      scorer_->multiply_each({*form, rows, team}, order, all, coefficients, models, sums,
                             [&] { team.poll(); });
    }
  };
  std::vector<double> scores =
      in_batches(features, shift_, form->sources->dense(), models, team, add);
  for (Index k = 0; k < std::ssize(scores); ++k) scores[k] += intercepts[k % models];
  return finite(std::move(scores));
}

}  // namespace fairmargin
