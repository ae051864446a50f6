#include "kernel/feature_kernel.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "base/simd/dispatch.hpp"

namespace fairmargin {
namespace {

constexpr Index kLongestRun = 16 * kBlockRows;
// A task's targets stay in the second-level cache while a batch of packed panels streams past.
constexpr Index kRunBytes = Index{96} << 10;
constexpr Index kBatchBytes = Index{640} << 10;
/// Packed sources are kept if they take at most this much, or so many times their rows' entries.
constexpr Index kMostPackedBytes = Index{128} << 20;
constexpr Index kMostPackedGrowth = 4;

template <class Real>
Index batch_size_for(const Rows<Real>& sources) {
  const Index depth = std::min(sources.columns(), 8 * kPanelWidth<Real> * sources.mean_size());
  return kPanelWidth<Real> * std::clamp<Index>(kBatchBytes / (256 * depth), 1, 16);
}

/// A linear kernel's sources add up to a single vector, so no kernel value is needed.
void multiply_linear(const Rows<double>& target_rows, Indices targets,
                     const Rows<double>& source_rows, Indices sources,
                     std::span<const double> weights, double* sums, Team& team) {
  std::vector<double> combined(source_rows.columns());
  for (std::size_t s = 0; s < sources.size(); ++s) {
    add_scaled(source_rows[sources[s]], weights[s], combined.data());
  }
  team.for_chunks(std::ssize(targets), 2048, [&](Index begin, Index end, int /*worker*/) {
    for (Index t = begin; t < end; ++t) sums[t] += dot(target_rows[targets[t]], combined.data());
  });
}

}  // namespace

void check_kernel(const Kernel& kernel) {
  if (!(kernel.gamma >= 0.0) || !std::isfinite(kernel.gamma) || !std::isfinite(kernel.coef0) ||
      kernel.degree < 0) {
    throw std::invalid_argument(
        "The kernel needs a finite gamma >= 0, a finite coef0 and a degree >= 0.");
  }
}

void check_device_kernel(const Kernel& kernel) {
  if (kernel.kind != KernelKind::kRbf && kernel.kind != KernelKind::kPolynomial) {
    throw std::invalid_argument("Only the RBF and polynomial kernels run on a GPU.");
  }
}

template <class Real>
PackedSources<Real>::PackedSources(const Kernel& kernel,
                                   const std::shared_ptr<const Rows<Real>>& rows, Team& team)
    : form(kernel, std::make_shared<const Rows<Real>>(), rows, team),
      batch_size(batch_size_for(*rows)) {
  const auto pack = [&](Index batch, Panels<Real>& panels) {
    const Index first = batch * batch_size;
    panels.pack(*rows, form.source_offsets,
                index_range(std::min(batch_size, rows->size() - first), first),
                static_cast<Real>(form.scale), rows->dense());
  };
  const Index count = Team::chunk_count(rows->size(), batch_size);
  const Index entries = rows->size() * rows->mean_size() * Index{sizeof(Real)};
  Index bytes = 0;
  Panels<Real> sampled;
  const std::vector<Index> sample = evenly_spaced(rows->dense() ? 0 : 4, count);
  for (const Index batch : sample) {
    pack(batch, sampled);
    bytes += sampled.bytes() * count / std::ssize(sample);
  }
  if (bytes > std::max(kMostPackedBytes, kMostPackedGrowth * entries)) return;
  batches.resize(count);
  team.for_each(count, [&](Index batch, int /*worker*/) { pack(batch, batches[batch]); });
}

/// The targets of one task, gathered once for all panels.
template <class Real>
struct FeatureKernel<Real>::TargetRun {
  TargetRun(const FeatureKernel& owner, Indices targets) : size(std::ssize(targets)) {
    for (Index t = 0; t < size; ++t) {
      rows[t] = (*owner.form_.targets)[targets[t]];
      offsets[t] = owner.form_.target_offsets[targets[t]];
      if (owner.form_.kernel.kind == KernelKind::kRbf && offsets[t] < kFarOffset<Real>) {
        has_far_row[t / kBlockRows] = true;
      }
    }
  }

  Index size;
  std::array<Row<Real>, kLongestRun> rows;
  std::array<Real, kLongestRun> offsets;
  std::array<bool, kLongestRun / kBlockRows> has_far_row{};
};

template <class Real>
FeatureKernel<Real>::FeatureKernel(const Kernel& kernel, SharedRows targets, SharedRows sources,
                                   Team& team)
    : FeatureKernel({kernel, std::move(targets), std::move(sources), team}, nullptr, team) {}

template <class Real>
FeatureKernel<Real>::FeatureKernel(const PackedSources<Real>& packed, SharedRows targets,
                                   Team& team)
    : FeatureKernel({packed.form, std::move(targets), team}, &packed, team) {}

template <class Real>
FeatureKernel<Real>::FeatureKernel(KernelForm<Real> form, const PackedSources<Real>* packed,
                                   Team& team)
    : form_(std::move(form)),
      packed_(packed),
      team_(&team),
      loops_(simd::select<TileKernels<Real>>(team.instruction_set())),
      cost_per_value_(cost_per_value(*form_.targets)),
      panels_(team.size()) {
  const Index block_bytes = kBlockRows * form_.targets->mean_size() * Index{sizeof(Real)};
  longest_run_ = std::clamp<Index>(kRunBytes / block_bytes * kBlockRows, kBlockRows, kLongestRun);
  batch_size_ = packed ? packed->batch_size : batch_size_for(*form_.sources);
  if (sizeof(Real) == 4 && form_.kernel.kind == KernelKind::kRbf) centre_ = typical_value();
}

/// The median of a sample, cut to a few bits so that subtracting it is exact.
template <class Real>
Real FeatureKernel<Real>::typical_value() const {
  const std::vector<Index> targets = evenly_spaced(31, form_.targets->size());
  const std::vector<Index> sources = evenly_spaced(30, form_.sources->size());
  if (targets.empty() || sources.empty()) return 0;
  std::vector<double> distances;
  for (std::size_t k = 0; k < targets.size(); ++k) {
    distances.push_back(squared_distance((*form_.targets)[targets[k]],
                                         (*form_.sources)[sources[(7 * k + 11) % sources.size()]]));
  }
  const auto median = distances.begin() + std::ssize(distances) / 2;
  std::ranges::nth_element(distances, median);
  return static_cast<Real>(std::round(256 * std::exp(-form_.kernel.gamma * *median)) / 256);
}

template <class Real>
bool FeatureKernel<Real>::worth_caching() const {
  return form_.kernel.kind != KernelKind::kLinear && cost_per_value_ > 40;
}

/// Long enough to pay for handing the task out, and short enough to keep every thread busy.
template <class Real>
Index FeatureKernel<Real>::targets_per_task(Index targets, Index sources) const {
  const Index worthwhile = 500'000 / (std::max(sources, kPanelWidth<Real>) * cost_per_value_);
  const Index balanced = targets / (Index{12} * team_->size());
  const Index blocks = std::max(worthwhile, balanced) / kBlockRows + 1;
  return std::min(blocks * kBlockRows, longest_run_);
}

template <class Real>
void FeatureKernel<Real>::pack(Panels<Real>& panels, Indices sources) const {
  panels.pack(*form_.sources, form_.source_offsets, sources, static_cast<Real>(form_.scale),
              form_.targets->dense());
}

template <class Real>
void FeatureKernel<Real>::recompute_near_pairs(const Row<Real>& target, Real offset,
                                               Indices sources, Real* exponents) const {
  const Real negligible = negligible_exponent(target, offset);
  for (Index s = 0; s < std::ssize(sources); ++s) {
    if (exponents[s] < negligible) continue;
    exponents[s] = static_cast<Real>(-0.5 * form_.scale *
                                     squared_distance(target, (*form_.sources)[sources[s]]));
  }
}

/// One block: the run's targets from `first` against a panel that holds `sources`.
template <class Real>
void FeatureKernel<Real>::evaluate(const TargetRun& run, Index first, const Panel<Real>& panel,
                                   Indices sources, const WeightedSums<Real>& sums, Real* block,
                                   bool keeps_block) const {
  const Index count = std::min(kBlockRows, run.size - first);
  if (!keeps_block && !form_.targets->dense() && form_.kernel.kind == KernelKind::kRbf &&
      !run.has_far_row[first / kBlockRows]) {
    loops_.sparse_exponential_sums(&run.rows[first], &run.offsets[first], count, panel, sums);
    return;
  }
  const auto products = form_.targets->dense() ? loops_.dense_products : loops_.sparse_products;
  products(&run.rows[first], &run.offsets[first], count, panel, block);
  if (form_.kernel.kind != KernelKind::kRbf) {
    loops_.raise(block, count, form_.kernel.kind == KernelKind::kLinear ? 1 : form_.kernel.degree,
                 sums);
    return;
  }
  for (Index r = 0; run.has_far_row[first / kBlockRows] && r < count; ++r) {
    if (run.offsets[first + r] >= kFarOffset<Real>) continue;
    recompute_near_pairs(run.rows[first + r], run.offsets[first + r], sources,
                         block + r * kPanelWidth<Real>);
  }
  loops_.exponentiate(block, count, sums);
}

template <class Real>
void FeatureKernel<Real>::multiply(Indices targets, Indices sources,
                                   std::span<const double> weights, double* sums,
                                   std::span<Real* const> columns) {
  if constexpr (std::is_same_v<Real, double>) {
    if (form_.kernel.kind == KernelKind::kLinear) {
      multiply_linear(*form_.targets, targets, *form_.sources, sources, weights, sums, *team_);
      return;
    }
  }
  this->count_evaluations(std::ssize(targets), std::ssize(sources));
  constexpr Index kWidth = kPanelWidth<Real>;
  const bool is_packed = packed_ && !packed_->batches.empty();
  std::vector<Real> padded_weights;
  for (Index start = 0; start < std::ssize(sources); start += batch_size_) {
    const Index size = std::min(batch_size_, std::ssize(sources) - start);
    const Indices batch = sources.subspan(start, size);
    if (!is_packed) pack(panels_.front(), batch);
    const Panels<Real>& panels =
        is_packed ? packed_->batches[start / batch_size_] : panels_.front();
    padded_weights.assign(weights.begin() + start, weights.begin() + start + size);
    padded_weights.resize(panels.count() * kWidth);
    const double centred_out =
        centre_ * std::accumulate(weights.begin() + start, weights.begin() + start + size, 0.0);
    const Index chunk = targets_per_task(std::ssize(targets), size);
    team_->for_chunks(std::ssize(targets), chunk, [&](Index begin, Index end, int /*worker*/) {
      const TargetRun run(*this, targets.subspan(begin, end - begin));
      alignas(64) std::array<Real, kBlockRows * kWidth> block;
      alignas(64) std::array<double, kLongestRun * kSumLanes> lanes;
      std::fill_n(lanes.begin(), run.size * kSumLanes, 0.0);
      for (Index p = 0; p < panels.count(); ++p) {
        const Index panel_start = start + p * kWidth;
        const Index kept = std::min(kWidth, std::ssize(columns) - panel_start);
        const Indices packed = batch.subspan(p * kWidth, std::min(kWidth, size - p * kWidth));
        for (Index first = 0; first < run.size; first += kBlockRows) {
          const WeightedSums<Real> out{.weights = &padded_weights[p * kWidth],
                                       .centre = centre_,
                                       .lanes = &lanes[first * kSumLanes]};
          evaluate(run, first, panels[p], packed, out, block.data(), kept > 0);
          for (Index s = 0; s < kept; ++s) {
            Real* column = columns[panel_start + s] + begin + first;
            for (Index r = 0; r < std::min(kBlockRows, run.size - first); ++r) {
              column[r] = block[r * kWidth + s];
            }
          }
        }
      }
      for (Index t = 0; t < run.size; ++t) {
        const auto parts = lanes.begin() + t * kSumLanes;
        sums[begin + t] += centred_out + std::reduce(parts, parts + kSumLanes);
      }
    });
  }
}

template <class Real>
void FeatureKernel<Real>::fill(Indices targets, Indices sources, Real* const* out) {
  if (targets.empty()) return;
  this->count_evaluations(std::ssize(targets), std::ssize(sources));
  constexpr Index kWidth = kPanelWidth<Real>;
  team_->for_chunks(std::ssize(sources), kWidth, [&](Index begin, Index end, int worker) {
    const Indices packed = sources.subspan(begin, end - begin);
    pack(panels_[worker], packed);
    alignas(64) std::array<Real, kBlockRows * kWidth> block;
    const std::array<Real, kWidth> no_weights{};
    std::array<double, kBlockRows * kSumLanes> lanes{};
    const WeightedSums<Real> unused{
        .weights = no_weights.data(), .centre = 0, .lanes = lanes.data()};
    for (Index start = 0; start < std::ssize(targets); start += kLongestRun) {
      const TargetRun run(
          *this, targets.subspan(start, std::min(kLongestRun, std::ssize(targets) - start)));
      for (Index first = 0; first < run.size; first += kBlockRows) {
        evaluate(run, first, panels_[worker][0], packed, unused, block.data(), true);
        for (Index r = 0; r < std::min(kBlockRows, run.size - first); ++r) {
          std::copy_n(&block[r * kWidth], end - begin, out[start + first + r] + begin);
        }
      }
    }
  });
}

template struct PackedSources<float>;
template struct PackedSources<double>;
template class FeatureKernel<float>;
template class FeatureKernel<double>;

}  // namespace fairmargin
