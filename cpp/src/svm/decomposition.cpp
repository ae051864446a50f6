#include "svm/decomposition.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "kernel/kernel_cache.hpp"

namespace fairmargin {
namespace {

constexpr Index kSmallWorkingSetSize = 256;
constexpr Index kWorkingSetSize = 512;
constexpr Index kLargestWholeProblem = 1536;  // up to here, one tile holds all the active rows
constexpr Index kLargestCheapTile = 768;
constexpr Index kWorkPerTileValue = 32;
constexpr Index kFewestRowsToShrink = 256;
// The opening: its blocks, each of which costs a snapshot of β, and how far each is solved.
constexpr Index kRowsInOpeningBlock = 1024;
constexpr Index kMostBlocks = 32;
constexpr double kOpeningViolation = 1.4;  // It starts at 2.
constexpr Index kMostRoundsInBlock = 24;
/// How far a solve without constraints goes to fill a cache of whole columns.
constexpr double kFillingViolation = 0.3;
/// After so many, reading whole columns has cost as much as making them again would.
constexpr Index kMostMovesPerWholeColumn = 8;
static_assert(kLargestWholeProblem <= kLargestTile && 2 * kWorkingSetSize <= kLargestTile);

}  // namespace

template <class Real>
Decomposition<Real>::Decomposition(DualState& state, std::unique_ptr<Backend<Real>> backend,
                                   Team& team)
    : state_(&state),
      team_(&team),
      backend_(std::move(backend)),
      constraints_(team),
      active_(state),
      working_set_(state),
      tile_(*backend_, team),
      momentum_(state) {
  const SparseVector start = SparseVector::of(state.beta);
  std::ranges::fill(state.scores, 0.0);
  if (whole_cache()) {
    backend_->update_scores(start.rows, start);
    measure();
  } else {
    kernel().multiply(active_.rows(), start.rows, start.values, state.scores.data());
  }
}

template <class Real>
void Decomposition<Real>::constrain(const TrainingSet& data, Matrix mean_products) {
  // The constraints' Gram matrix averages many kernel values, and their errors with them.
  constraints_ = ConstraintTerm(data, std::move(mean_products), kernel(),
                                sizeof(Real) == 4 ? 1e-10 : 1e-14, *team_);
  backend_->set_mean_products(constraints_.mean_products());
}

template <class Real>
bool Decomposition<Real>::is_cold() const {
  return std::ranges::all_of(state_->beta, [](double beta) { return beta == 0.0; });
}

template <class Real>
void Decomposition<Real>::fill_cache(Index& iterations, Index max_iterations,
                                     const ProgressCallback& progress) {
  if (!backend_->whole_cache() || !is_cold() || state_->size() <= kLargestWholeProblem) return;
  backend_->take_over(active_);
  for (Violation violation = measure();
       violation.width() > kFillingViolation && iterations < max_iterations &&
       whole_cache()->spare_columns() >= kSmallWorkingSetSize;
       violation = measure()) {
    if (progress) progress(iterations, violation.width());
    const Index steps =
        improve(violation, kSmallWorkingSetSize, kFillingViolation, max_iterations - iterations);
    if (steps == 0) break;
    iterations += steps;
  }
}

// Setting rows aside would shorten the columns, and bringing them back would make those again.
template <class Real>
bool Decomposition<Real>::keeps_all_rows() const {
  const Index columns = whole_cache() ? whole_cache()->whole_columns() : 0;
  return free_count_ < columns && moves_ < kMostMovesPerWholeColumn * columns;
}

template <class Real>
void Decomposition<Real>::set_mean_products(Matrix mean_products) {
  constraints_.set_mean_products(std::move(mean_products));
  backend_->set_mean_products(constraints_.mean_products());
}

template <class Real>
Violation Decomposition<Real>::measure() {
  const Vector& multipliers = constraints_.multipliers();
  const Measurement measured =
      backend_->measure(active_, std::span<const double>(multipliers.data(), multipliers.size()));
  if (!std::isfinite(measured.total)) {
    throw std::invalid_argument(
        "The scores overflow. X needs scaling: scale the features, or lower C, gamma or degree.");
  }
  free_count_ = measured.free_count;
  return measured.violation;
}

template <class Real>
Index Decomposition<Real>::working_set_size() const {
  const Index active = active_.size();
  if (active <= kLargestCheapTile) return active;
  // Small sets waste fewer moves while variables are finding their bounds. Later the work is in
  // the coupling of the free ones, of which a large set sees more.
  Index wanted = free_count_ > 2 * kWorkingSetSize ? 2 * kWorkingSetSize : kWorkingSetSize;
  if (active <= kLargestWholeProblem) wanted = active;
  // An easy problem is solved before it would have paid for a large tile's memory.
  for (const Index size : {wanted, kWorkingSetSize}) {
    if (work_ >= kWorkPerTileValue * size * size) return std::min(size, wanted);
  }
  return std::min(kSmallWorkingSetSize, wanted);
}

template <class Real>
Index Decomposition<Real>::improve(const Violation& violation, Index wanted, double tolerance,
                                   Index max_iterations) {
  DualState& state = *state_;
  const std::vector<Index> positions = working_set_.select(*backend_, active_, violation, wanted);
  const Index size = std::ssize(positions);
  std::vector<Index> rows(size);
  Vector residuals(size);
  for (Index k = 0; k < size; ++k) {
    rows[k] = active_.rows()[positions[k]];
    residuals[k] = active_.residuals()[positions[k]] - violation.middle();
  }
  tile_.load(rows, constraints_.face_coordinates(rows));
  // Solving a part of the problem precisely is wasted, since the other rows will disturb it.
  const bool whole = size == active_.size();
  const double target = std::max(0.9 * tolerance, (whole ? 0.01 : 0.2) * violation.width());
  const TileStep step =
      tile_.solve(state, residuals, target, std::min<Index>(max_iterations, 100 * size));
  const double fraction = constraints_.follow(rows, step.change, step.slope, step.curvature);

  SparseVector changes;
  std::vector<Index> moved;
  resolution_ = 0.0;
  for (Index k = 0; k < size; ++k) {
    const Index i = rows[k];
    const double old_beta = state.beta[i];
    state.beta[i] = fraction == 1.0 ? step.beta[k] : old_beta + fraction * step.change[k];
    if (state.beta[i] == old_beta) continue;
    changes.add(i, state.beta[i] - old_beta);
    moved.push_back(positions[k]);
    const double magnitude =
        std::abs(state.beta[i] * backend_->tile_diagonal(k)) + std::abs(state.scores[i]);
    resolution_ = std::max(resolution_, 1e-15 * magnitude);
  }
  backend_->update_scores(moved, changes);
  work_ += size * (size + 2 * step.iterations) + std::ssize(moved) * active_.size();
  moves_ += std::ssize(moved);
  momentum_.count_moves(std::ssize(moved));
  return changes.rows.empty() ? 0 : step.iterations;
}

// While the model is still taking shape, most moves are undone again, and each costs a kernel value
// for every active row. So the rows come in a block at a time, and leave again unless they are
// free. Bringing them all back then costs values only for the moves that have lasted.
template <class Real>
void Decomposition<Real>::open(Index& iterations, Index max_iterations,
                               const ProgressCallback& progress) {
  const Index blocks = std::min<Index>(state_->size() / kRowsInOpeningBlock, kMostBlocks);
  if (blocks < 2) return;
  active_.deal(blocks);
  for (Index block = 0; block < blocks; ++block) {
    if (block > 0) active_.keep_only_free();
    active_.admit_oldest(kernel());
    backend_->take_over(active_);
    Violation violation = measure();
    if (progress) progress(iterations, std::max(0.0, violation.width()));
    for (Index round = 0; round < kMostRoundsInBlock && violation.width() > kOpeningViolation &&
                          iterations < max_iterations;
         ++round) {
      iterations +=
          improve(violation, kSmallWorkingSetSize, kOpeningViolation, max_iterations - iterations);
      violation = measure();
    }
    backend_->hand_back(active_);
  }
  active_.restore(kernel());
}

template <class Real>
bool Decomposition<Real>::leap() {
  if (free_count_ <= working_set_size() || !momentum_.is_due(free_count_)) return false;
  backend_->hand_back(active_);
  if (!momentum_.leap(active_, constraints_, kernel())) return false;
  backend_->take_over(active_);
  return true;
}

template <class Real>
Violation Decomposition<Real>::solve(double tolerance, Index& iterations, Index max_iterations,
                                     const ProgressCallback& progress,
                                     const SecondLook& second_look) {
  constraints_.restart(*state_);
  moves_ = 0;
  if (is_cold() && !whole_cache()) open(iterations, max_iterations, progress);
  backend_->take_over(active_);
  momentum_.forget();
  bool stalled = false;
  bool may_shrink = true;
  resolution_ = 0.0;
  // A round costs far more than a step, so rounds of very few steps need a budget of their own.
  for (Index rounds_left = 2000 + 2 * state_->size();; --rounds_left) {
    const Violation violation = measure();
    if (progress) progress(iterations, std::max(0.0, violation.width()));
    const bool done = violation.width() <= std::max(tolerance, resolution_) ||
                      iterations >= max_iterations || rounds_left <= 0;
    if (done || stalled) {
      backend_->hand_back(active_);
      const bool goes_on = second_look && violation.width() <= tolerance &&
                           second_look(active_, violation, tolerance);
      if (!goes_on && active_.complete()) return violation;
      if (!goes_on) active_.restore(kernel());
      // Rounding makes K a little unsymmetric, so the means that were followed drift from these.
      if (active_.complete()) constraints_.restart(*state_);
      backend_->take_over(active_);
      momentum_.forget();
      may_shrink = may_shrink && !stalled;
      stalled = false;
      continue;
    }
    // A warm start's residuals say little about which rows will stay at their bounds.
    if (may_shrink && iterations > 0 && active_.size() > kFewestRowsToShrink && !keeps_all_rows() &&
        active_.is_worth_shrinking(violation)) {
      backend_->hand_back(active_);
      active_.shrink(violation);
      backend_->take_over(active_);
    }
    if (leap()) continue;
    const Index steps =
        improve(violation, working_set_size(), tolerance, max_iterations - iterations);
    iterations += steps;
    stalled = steps == 0;
  }
}

template class Decomposition<float>;
template class Decomposition<double>;

}  // namespace fairmargin
