#include "svm/cpu_backend.hpp"

#include <algorithm>
#include <utility>

#include "base/simd/dispatch.hpp"
#include "svm/violators.hpp"

namespace fairmargin {

template <class Real>
CpuBackend<Real>::CpuBackend(std::unique_ptr<KernelMatrix<Real>> kernel, DualState& state,
                             double cache_megabytes, Team& team)
    : kernel_(std::move(kernel)),
      state_(&state),
      team_(&team),
      cache_(*kernel_, state.size(), cache_megabytes, team),
      smo_(simd::select<SmoKernels<Real>>(team.instruction_set())),
      score_changes_(state.size()) {}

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
      residuals[k] = state.signs[i] - state.scores[i];
    }
    for (Index column = 0; column < std::ssize(multipliers); ++column) {
      const double multiplier = multipliers[column];
      if (multiplier == 0.0) continue;
      const double* response = &responses_[column * state.size()];
      for (Index k = begin; k < end; ++k) residuals[k] += multiplier * response[rows[k]];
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
    parts[begin / kChunk] = part;
  });
  Measurement whole;
  for (const Measurement& part : parts) whole.include(part);
  return whole;
}

template <class Real>
Violators CpuBackend<Real>::worst_violators(ActiveSet& active, const Violation& violation,
                                            Indices kept, Index count) {
  return find_violators(*state_, active, violation, kept, count, *team_);
}

template <class Real>
void CpuBackend<Real>::update_scores(Indices /*positions*/, const SparseVector& changes) {
  std::vector<bool> still_free;
  for (const Index row : changes.rows) still_free.push_back(state_->is_free(row));
  cache_.multiply(changes.rows, changes.values, still_free, score_changes_.data());
}

template <class Real>
void CpuBackend<Real>::load_tile(Indices rows, std::span<const Real> factors, Index stride) {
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
