#include "svm/cpu_backend.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/algebra.hpp"
#include "base/simd/dispatch.hpp"
#include "svm/violators.hpp"

namespace fairmargin {
namespace {

/// Beyond this, the tile has too small a share of an update's values to be worth reading.
constexpr Index kMostRowsPerTileRow = 16;
constexpr double kLargestChangeByTile = 100.0;
// Many a free variable moves only once before its column is outdated.
constexpr int kMovesToKeepColumn = 2;
constexpr int kMovesToKeepQuickColumn = 7;

}  // namespace

template <class Real>
CpuBackend<Real>::CpuBackend(std::unique_ptr<KernelMatrix<Real>> kernel, DualState& state,
                             double cache_megabytes, Team& team)
    : kernel_(std::move(kernel)),
      state_(&state),
      team_(&team),
      cache_(*kernel_, state.size(), cache_megabytes, team),
      smo_(simd::select<SmoKernels<Real>>(team.instruction_set())),
      loops_(simd::select<TileKernels<Real>>(team.instruction_set())),
      score_changes_(state.size()),
      moves_(state.size()) {}

template <class Real>
void CpuBackend<Real>::take_over(const ActiveSet& active) {
  if (!std::ranges::includes(cache_.active(), active.rows())) moves_.assign(state_->size(), 0);
  cache_.set_active(active.rows());
}

template <class Real>
Measurement CpuBackend<Real>::measure(ActiveSet& active, std::span<const double> multipliers) {
  constexpr Index kChunk = 2048;
  std::vector<Measurement> parts(Team::chunk_count(active.size(), kChunk));
  DualState& state = *state_;
  const Index* rows = active.rows().data();
  double* residuals = active.residuals().data();
  team_->for_chunks(active.size(), kChunk, [&](Index begin, Index end, int /*worker*/) {
    for (Index k = begin; k < end; ++k) {
      const Index i = rows[k];
      state.scores[i] += std::exchange(score_changes_[k], 0.0);
      residuals[k] = state.linear_term(i) - state.scores[i];
    }
    for (Index column = 0; column < std::ssize(multipliers); ++column) {
      const double multiplier = multipliers[column];
      if (multiplier == 0.0) continue;
      const double* products = &mean_products_[column * state.size()];
      for (Index k = begin; k < end; ++k) residuals[k] += multiplier * products[rows[k]];
    }
    Measurement part;
    auto& [highest, lowest] = part.violation;
    for (Index k = begin; k < end; ++k) {
      const bool rises = state.can_rise(rows[k]);
      const bool falls = state.can_fall(rows[k]);
      highest = std::max(highest, residuals[k] - infinity_unless(rises));
      lowest = std::min(lowest, residuals[k] + infinity_unless(falls));
      part.free_count += static_cast<Index>(rises) & static_cast<Index>(falls);
      part.total += residuals[k];
    }
    for (Index k = begin; state.is_regression && k < end; ++k) {
      // An idle row could move either way.
      const double centre = residuals[k] + state.tube * state.signs[rows[k]];
      const double unless_idle = infinity_unless(state.is_idle(rows[k]));
      highest = std::max(highest, centre - state.tube - unless_idle);
      lowest = std::min(lowest, centre + state.tube + unless_idle);
    }
    parts[begin / kChunk] = part;
  });
  Measurement whole;
  for (const Measurement& part : parts) whole.include(part);
  if (state.is_regression) turn_idle_rows(active, whole.violation.middle());
  return whole;
}

template <class Real>
void CpuBackend<Real>::turn_idle_rows(ActiveSet& active, double intercept) {
  DualState& state = *state_;
  for (Index k = 0; k < active.size(); ++k) {
    const Index i = active.rows()[k];
    double& residual = active.residuals()[k];
    if (state.signs[i] * (residual - intercept) < -state.tube && state.is_idle(i)) {
      residual += state.turn(i);
    }
  }
}

template <class Real>
Violators CpuBackend<Real>::worst_violators(ActiveSet& active, const Violation& violation,
                                            Indices kept, Index count) {
  return find_violators(*state_, active, violation, kept, count, *team_);
}

template <class Real>
void CpuBackend<Real>::update_scores(Indices /*positions*/, const SparseVector& changes) {
  // In float32 a tile's values have fewer digits than a sum's, which takes a typical one off first.
  const bool reads_tile =
      !whole_cache() &&
      std::ssize(cache_.active()) < kMostRowsPerTileRow * std::ssize(tile_rows_) &&
      (sizeof(Real) == 8 || as_vector(changes.values).norm() < kLargestChangeByTile);
  SparseVector by_cache;
  SparseVector by_tile;
  std::vector<bool> still_free;
  Index room = cache_.spare_columns();
  const int moves_to_keep =
      kernel_->worth_caching() == WorthCaching::kAll ? kMovesToKeepColumn : kMovesToKeepQuickColumn;
  for (std::size_t k = 0; k < changes.rows.size(); ++k) {
    const Index row = changes.rows[k];
    moves_[row] = std::min(moves_[row] + 1, moves_to_keep);
    const bool will_recur = state_->is_free(row) && (moves_[row] == moves_to_keep || whole_cache());
    const bool is_cached = cache_.holds(row) || (will_recur && room-- > 0);
    if (reads_tile && !is_cached) {
      by_tile.add(row, changes.values[k]);
    } else {
      by_cache.add(row, changes.values[k]);
      still_free.push_back(will_recur);
    }
  }
  if (!by_cache.rows.empty())
    cache_.multiply(by_cache.rows, by_cache.values, still_free, score_changes_.data());
  if (!by_tile.rows.empty()) update_beside_tile(by_tile);
}

template <class Real>
void CpuBackend<Real>::update_beside_tile(const SparseVector& changes) {
  std::vector<Index> others;
  std::ranges::set_difference(cache_.active(), tile_rows_, std::back_inserter(others));
  std::vector<double> sums(others.size());
  if (!others.empty()) kernel_->multiply(others, changes.rows, changes.values, sums.data());
  for (std::size_t k = 0; k < others.size(); ++k)
    score_changes_[cache_.position_of(others[k])] += sums[k];

  // The tile is K - U Uᵀ, so the columns of U are added too.
  const Index moved = std::ssize(changes.rows);
  const Index rank = std::ssize(factors_) / stride_;
  std::vector<const Real*> columns;
  std::vector<double> weights = changes.values;
  weights.resize(moved + rank);
  for (Index s = 0, place = 0; s < moved; ++s) {
    while (tile_rows_[place] != changes.rows[s]) ++place;
    columns.push_back(tile_.data() + place * stride_);
    for (Index k = 0; k < rank; ++k)
      weights[moved + k] += weights[s] * factors_[k * stride_ + place];
  }
  for (Index k = 0; k < rank; ++k) columns.push_back(&factors_[k * stride_]);
  sums.assign(tile_rows_.size(), 0.0);
  team_->for_chunks(std::ssize(sums), 256, [&](Index begin, Index end, int /*worker*/) {
    loops_.add_columns(columns.data(), weights.data(), moved + rank, begin, end - begin,
                       sums.data());
  });
  for (std::size_t k = 0; k < sums.size(); ++k)
    score_changes_[cache_.position_of(tile_rows_[k])] += sums[k];
}

template <class Real>
void CpuBackend<Real>::load_tile(Indices rows, std::span<const Real> factors, Index stride) {
  tile_rows_.assign(rows.begin(), rows.end());
  factors_.assign(factors.begin(), factors.end());
  stride_ = stride;
  const Index size = std::ssize(rows);
  Real* tile = tile_.reserve(size * stride);
  Real* diagonal = diagonal_.reserve(stride);
  cache_.fill_tile(rows, tile, stride);
  std::fill(diagonal + size, diagonal + stride, Real{0});
  team_->for_chunks(size, 128, [&](Index begin, Index end, int /*worker*/) {
    for (Index i = begin; i < end; ++i) {
      Real* row = tile + i * stride;
      std::fill(row + size, row + stride, Real{0});
      smo_.subtract_products(row, factors.data(), stride, std::ssize(factors) / stride, i);
      diagonal[i] = row[i];
    }
  });
}

template <class Real>
Index CpuBackend<Real>::pair_steps(SmoProblem<Real> problem, double tolerance, Index max_steps) {
  problem.kernel = tile_.data();
  problem.diagonal = diagonal_.data();
  return smo_.run(problem, tolerance, max_steps);
}

template class CpuBackend<float>;
template class CpuBackend<double>;

}  // namespace fairmargin
