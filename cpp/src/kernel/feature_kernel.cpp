#include "kernel/feature_kernel.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "base/algebra.hpp"
#include "base/simd/dispatch.hpp"
#include "kernel/integer_kernels.hpp"

namespace fairmargin {
namespace {

constexpr Index kLongestRun = 16 * kBlockRows;
constexpr Index kRunBothWays = 4 * kBlockRows;
// A task's targets stay in the second-level cache while a batch of packed panels streams past.
constexpr Index kRunBytes = Index{96} << 10;
constexpr Index kBatchBytes = Index{640} << 10;
/// Packed sources are kept if they take at most this much, or so many times their rows' entries.
constexpr Index kMostPackedBytes = Index{128} << 20;
constexpr Index kMostPackedGrowth = 4;
/// In units of cost_per_value().
constexpr Index kCostOfReadingBack = 40;
/// AVX-512 VNNI multiplies so many words in the time that a value takes to store and read back.
constexpr Index kWordsInTimeOfStoring = 512;
/// Its values take at most 64 MB, much of which stays in the CPU's cache.
constexpr Index kMostRowsOfSmallMatrix = 4096;

template <class Real>
Index batch_size_for(const Rows<Real>& sources, Index pairs = 0) {
  const Index depth =
      pairs + std::min(sources.columns(), 8 * kPanelWidth<Real> * sources.mean_size());
  return kPanelWidth<Real> * std::clamp<Index>(kBatchBytes / (256 * depth), 1, 16);
}

Index longest_run_for(Index row_bytes) {
  return std::clamp<Index>(kRunBytes / row_bytes / kBlockRows * kBlockRows, kBlockRows,
                           kLongestRun);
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
  const auto loops = simd::select<TileKernels<Real>>(team.instruction_set());
  const auto pack = [&](Index batch, Panels<Real>& panels) {
    const Index first = batch * batch_size;
    const std::vector<Index> which = index_range(std::min(batch_size, rows->size() - first), first);
    const auto scale = static_cast<Real>(form.scale);
    if (rows->dense()) return panels.pack_dense(*rows, form.source_offsets, which, scale, loops);
    panels.pack(*rows, form.source_offsets, which, scale, false);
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
  TargetRun(const FeatureKernel& owner, Indices which) : targets(which), size(std::ssize(which)) {
    for (Index t = 0; t < size; ++t) {
      rows[t] = owner.coded_ ? (*owner.coded_)[targets[t]] : (*owner.form_.targets)[targets[t]];
      offsets[t] = owner.form_.target_offsets[targets[t]];
      if (owner.form_.kernel.kind == KernelKind::kRbf && offsets[t] < kFarOffset<Real>) {
        has_far_row[t / kBlockRows] = true;
      }
    }
  }

  Indices targets;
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
      products_(form_.targets->dense() ? loops_.dense_products : loops_.sparse_products),
      cost_per_value_(cost_per_value(*form_.targets)),
      panels_(team.size()) {
  longest_run_ = longest_run_for(form_.targets->mean_size() * Index{sizeof(Real)});
  batch_size_ = packed ? packed->batch_size : batch_size_for(*form_.sources);
  if constexpr (sizeof(Real) == 4) {
    if (form_.kernel.kind == KernelKind::kRbf) centre_ = typical_value();
    if (const int bits = form_.targets->integer_bits) {
      products_ = integer_products(bits, team.instruction_set());
    }
  }
}

template <class Real>
void FeatureKernel<Real>::code_targets() {
  coded_ = CodedRows<Real>::of(*form_.targets, *team_);
  if (coded_) batch_size_ = batch_size_for(*form_.sources, std::ssize(coded_->pairs()));
}

/// The median of a sample, cut to a few bits so that subtracting it is exact.
template <class Real>
Real FeatureKernel<Real>::typical_value() const {
  const std::vector<Index> targets = evenly_spaced(31, form_.targets->size());
  const std::vector<Index> sources = evenly_spaced(30, form_.sources->size());
  if (targets.empty() || sources.empty()) return 0;
  std::vector<double> distances;
  for (std::size_t k = 0; k < targets.size(); ++k) {
    const Index source = sources[(7 * k + 11) % sources.size()];
    // Only wide rows are rounded, and those are about orthogonal.
    distances.push_back(
        form_.targets->integer_bits == 0
            ? squared_distance((*form_.targets)[targets[k]], (*form_.sources)[source])
            : -2.0 * (form_.target_offsets[targets[k]] + form_.source_offsets[source]) /
                  form_.scale);
  }
  const auto median = distances.begin() + std::ssize(distances) / 2;
  std::ranges::nth_element(distances, median);
  return static_cast<Real>(std::round(256 * std::exp(-form_.kernel.gamma * *median)) / 256);
}

template <class Real>
WorthCaching FeatureKernel<Real>::worth_caching() const {
  if (form_.kernel.kind == KernelKind::kLinear || cost_per_value_ <= kCostOfReadingBack)
    return WorthCaching::kNone;
  const bool is_quick = form_.targets->integer_bits != 0 &&
                        form_.targets->columns() < kWordsInTimeOfStoring &&
                        team_->instruction_set() == InstructionSet::kAvx512Vnni;
  return is_quick && form_.targets->size() > kMostRowsOfSmallMatrix ? WorthCaching::kOftenUsed
                                                                    : WorthCaching::kAll;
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
void FeatureKernel<Real>::pack(Panels<Real>& panels, Indices sources, Team* team) const {
  if (form_.targets->dense() && form_.sources->dense()) {
    panels.pack_dense(*form_.sources, form_.source_offsets, sources, static_cast<Real>(form_.scale),
                      loops_, team);
    return;
  }
  panels.pack(*form_.sources, form_.source_offsets, sources, static_cast<Real>(form_.scale),
              form_.targets->dense(), coded_ ? coded_->pairs() : std::span<const EntryPair<Real>>{},
              team);
}

template <class Real>
void FeatureKernel<Real>::recompute_near_pairs(const Row<Real>& target, Real offset,
                                               Indices sources, Real* exponents) const {
  const Real negligible = negligible_exponent(target, offset);
  using Entries = Eigen::Map<const Eigen::VectorX<Real>>;
  if (Entries(exponents, std::ssize(sources)).maxCoeff() < negligible) return;
  const bool are_dense = form_.targets->dense() && form_.sources->dense();
  for (Index s = 0; s < std::ssize(sources); ++s) {
    if (exponents[s] < negligible) continue;
    const Row<Real>& source = (*form_.sources)[sources[s]];
    const double distance =
        are_dense ? (Entries(target.values, target.size) - Entries(source.values, source.size))
                        .squaredNorm()
                  : squared_distance(target, source);
    exponents[s] = static_cast<Real>(-0.5 * form_.scale * distance);
  }
}

/// One block: the run's targets from `first` against a panel that holds `sources`.
template <class Real>
void FeatureKernel<Real>::evaluate(const TargetRun& run, Index first, const Panel<Real>& panel,
                                   Indices sources, const WeightedSums<Real>& sums, Real* block,
                                   bool keeps_block) const {
  const Index count = std::min(kBlockRows, run.size - first);
  if (!keeps_block && !form_.targets->dense() && form_.kernel.kind == KernelKind::kRbf &&
      !run.has_far_row[first / kBlockRows] && !panel.rare) {
    loops_.sparse_exponential_sums(&run.rows[first], &run.offsets[first], count, panel, sums);
    return;
  }
  products_(&run.rows[first], &run.offsets[first], count, panel, block);
  if (form_.kernel.kind != KernelKind::kRbf) {
    loops_.raise(block, count, form_.kernel.kind == KernelKind::kLinear ? 1 : form_.kernel.degree,
                 sums);
    return;
  }
  for (Index r = 0; run.has_far_row[first / kBlockRows] && r < count; ++r) {
    if (run.offsets[first + r] >= kFarOffset<Real>) continue;
    recompute_near_pairs((*form_.targets)[run.targets[first + r]], run.offsets[first + r], sources,
                         block + r * kPanelWidth<Real>);
  }
  if (keeps_block) {
    loops_.exponentiate(block, count, sums);
  } else {
    loops_.exponential_sums(block, count, sums);
  }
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
  sum_products({.rows = targets, .weights = {}, .sums = sums},
               {.rows = sources, .weights = weights, .sums = nullptr}, columns);
}

template <class Real>
void FeatureKernel<Real>::multiply_both_ways(const Side& first, const Side& second) {
  if (form_.kernel.kind == KernelKind::kLinear) {
    KernelMatrix<Real>::multiply_both_ways(first, second);
  } else {
    sum_products(first, second, {});
  }
}

template <class Real>
void FeatureKernel<Real>::multiply_each(Indices targets, Indices sources,
                                        std::span<const double> weights, Index models,
                                        double* sums) {
  if (models > 1 && form_.kernel.kind != KernelKind::kLinear) {
    sum_products({.rows = targets, .weights = {}, .sums = sums},
                 {.rows = sources, .weights = weights, .sums = nullptr}, {}, models);
    return;
  }
  for (Index model = 0; model < models; ++model) {
    multiply(targets, sources, weights.subspan(model * sources.size(), sources.size()),
             sums + model * targets.size());
  }
}

template <class Real>
void FeatureKernel<Real>::sum_products(const Side& targets, const Side& sources,
                                       std::span<Real* const> columns, Index models) {
  const Index count = std::ssize(targets.rows);
  this->count_evaluations(count, std::ssize(sources.rows));
  constexpr Index kWidth = kPanelWidth<Real>;
  const bool is_packed = packed_ && !packed_->batches.empty();
  const bool both_ways = sources.sums != nullptr;
  std::vector<Real> padded_weights;  // models x padded sources
  std::vector<double> centred_out(models);
  std::vector<double> source_parts;  // tasks x padded sources
  for (Index start = 0; start < std::ssize(sources.rows); start += batch_size_) {
    const Index size = std::min(batch_size_, std::ssize(sources.rows) - start);
    const Indices batch = sources.rows.subspan(start, size);
    if (!is_packed) pack(panels_.front(), batch, team_);
    const Panels<Real>& panels =
        is_packed ? packed_->batches[start / batch_size_] : panels_.front();
    const Index padded = panels.count() * kWidth;
    padded_weights.assign(models * padded, 0);
    for (Index model = 0; model < models; ++model) {
      const auto weights = sources.weights.subspan(model * sources.rows.size() + start, size);
      std::ranges::copy(weights, padded_weights.begin() + model * padded);
      centred_out[model] = centre_ * std::accumulate(weights.begin(), weights.end(), 0.0);
    }
    // The sources' sums run across tasks, which must then not depend on the threads.
    const Index chunk =
        both_ways ? std::min(longest_run_, kRunBothWays) : targets_per_task(count, size);
    if (both_ways) source_parts.assign(Team::chunk_count(count, chunk) * padded, 0.0);
    team_->for_chunks(count, chunk, [&](Index begin, Index end, int /*worker*/) {
      const TargetRun run(*this, targets.rows.subspan(begin, end - begin));
      alignas(64) std::array<Real, kBlockRows * kWidth> block;
      if (both_ways) block.fill(0);  // add_rows reads the lanes that are not in use
      simd::AlignedBuffer<double> storage;
      double* lanes = storage.reserve(models * run.size * kSumLanes);
      std::fill_n(lanes, models * run.size * kSumLanes, 0.0);
      for (Index p = 0; p < panels.count(); ++p) {
        const Index panel_start = start + p * kWidth;
        const Index kept = std::min(kWidth, std::ssize(columns) - panel_start);
        const Indices packed = batch.subspan(p * kWidth, std::min(kWidth, size - p * kWidth));
        for (Index first = 0; first < run.size; first += kBlockRows) {
          const Index rows = std::min(kBlockRows, run.size - first);
          WeightedSums<Real> out{.weights = &padded_weights[p * kWidth],
                                 .centre = centre_,
                                 .lanes = &lanes[first * kSumLanes],
                                 .width = panels[p].width};
          evaluate(run, first, panels[p], packed, out, block.data(),
                   kept > 0 || both_ways || models > 1);
          for (Index model = 1; model < models; ++model) {
            out.weights += padded;
            out.lanes += run.size * kSumLanes;
            loops_.raise(block.data(), rows, 1, out);
          }
          if (kept > 0)
            loops_.transpose(block.data(), rows, kept, &columns[panel_start], begin + first);
          if (!both_ways) continue;
          loops_.add_rows(block.data(), rows, &targets.weights[begin + first], centre_,
                          &source_parts[begin / chunk * padded + p * kWidth]);
        }
      }
      for (Index model = 0; model < models; ++model) {
        for (Index t = 0; t < run.size; ++t, lanes += kSumLanes) {
          targets.sums[model * count + begin + t] +=
              centred_out[model] + std::reduce(lanes, lanes + kSumLanes);
        }
      }
    });
    for (Index part = 0; part < std::ssize(source_parts); part += padded) {
      for (Index s = 0; s < size; ++s) sources.sums[start + s] += source_parts[part + s];
    }
  }
  const double of_targets =
      centre_ * std::accumulate(targets.weights.begin(), targets.weights.end(), 0.0);
  for (Index s = 0; both_ways && s < std::ssize(sources.rows); ++s) sources.sums[s] += of_targets;
}

template <class Real>
void FeatureKernel<Real>::fill(Indices targets, Indices sources, Real* const* out) {
  if (targets.empty()) return;
  constexpr Index kWidth = kPanelWidth<Real>;
  // Then each panel makes its values from the diagonal down, and mirrors them.
  const bool is_symmetric = form_.targets == form_.sources && std::ranges::equal(targets, sources);
  this->count_evaluations(is_symmetric
                              ? std::min(std::ssize(targets), (std::ssize(targets) + kWidth) / 2)
                              : std::ssize(targets),
                          std::ssize(sources));
  team_->for_chunks(std::ssize(sources), kWidth, [&](Index begin, Index end, int worker) {
    const Indices packed = sources.subspan(begin, end - begin);
    pack(panels_[worker], packed, nullptr);
    alignas(64) std::array<Real, kBlockRows * kWidth> block;
    const std::array<Real, kWidth> no_weights{};
    std::array<double, kBlockRows * kSumLanes> lanes{};
    const WeightedSums<Real> unused{.weights = no_weights.data(),
                                    .centre = 0,
                                    .lanes = lanes.data(),
                                    .width = panels_[worker][0].width};
    for (Index start = is_symmetric ? begin : 0; start < std::ssize(targets);
         start += kLongestRun) {
      const TargetRun run(
          *this, targets.subspan(start, std::min(kLongestRun, std::ssize(targets) - start)));
      for (Index first = 0; first < run.size; first += kBlockRows) {
        evaluate(run, first, panels_[worker][0], packed, unused, block.data(), true);
        const Index top = start + first;
        const Index rows = std::min(kBlockRows, run.size - first);
        for (Index r = 0; r < rows; ++r)
          std::copy_n(&block[r * kWidth], end - begin, out[top + r] + begin);
        if (const Index within = std::max<Index>(0, end - top); is_symmetric && within < rows) {
          loops_.transpose(&block[within * kWidth], rows - within, end - begin, out + begin,
                           top + within);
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
