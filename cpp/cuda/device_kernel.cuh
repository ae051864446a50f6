#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "api/accelerator.hpp"
#include "device_rows.cuh"
#include "tile_kernels.cuh"

namespace fairmargin::cuda {

/// An RBF or polynomial kernel between rows that stay on the current device.
template <class Real>
class DeviceKernel final : public KernelMatrix<Real> {
 public:
  DeviceKernel(const KernelForm<Real>& form, const Stream& stream, Poll poll)
      : stream_(stream),
        poll_(std::move(poll)),
        kernel_(form.kernel),
        scale_(form.scale),
        targets_(std::make_shared<DeviceRows<Real>>(*form.targets, stream)),
        sources_(form.sources == form.targets
                     ? targets_
                     : std::make_shared<DeviceRows<Real>>(*form.sources, stream)) {
    target_offsets_.assign(form.target_offsets, stream);
    source_offsets_.assign(form.source_offsets, stream);
  }

  /// For a form with the same sources, which are not its targets.
  void replace_targets(const KernelForm<Real>& form, Poll poll) {
    poll_ = std::move(poll);
    targets_->assign(*form.targets, stream_);
    target_offsets_.assign(form.target_offsets, stream_);
  }

  using KernelMatrix<Real>::multiply;
  void multiply(Indices targets, Indices sources, std::span<const double> weights, double* sums,
                std::span<Real* const> columns) override {
    if (!columns.empty()) throw std::logic_error("The device keeps no kernel columns.");
    if (targets.empty() || sources.empty()) return;
    const Index count = std::ssize(targets);
    double* device_sums = sums_.assign({sums, targets.size()}, stream_);
    add_products(target_list_.assign(targets, stream_), count, sources, weights, device_sums);
    stream_.download(device_sums, count, sums);
  }

  void fill(Indices targets, Indices sources, Real* const* out) override {
    const Index stride = 4 * divide_up(std::ssize(sources), 4);
    const Index size = std::ssize(targets) * stride;
    Buffer<Real> tile;
    write_tile(targets, sources,
               {.values = tile.reserve(size), .stride = stride, .factors = nullptr, .rank = 0});
    const std::vector<Real> values = stream_.download(tile.data(), size);
    for (Index t = 0; t < std::ssize(targets); ++t) {
      std::copy_n(values.begin() + t * stride, sources.size(), out[t]);
    }
  }

  /// multiply(), with the list of targets and the sums on the device. It may return early.
  void add_products(const Index* targets, Index count, Indices sources,
                    std::span<const double> weights, double* sums) {
    if (sources.empty()) return;
    std::vector<double> padded(weights.begin(), weights.end());
    padded.resize(divide_up(std::ssize(sources), kPanelSources) * kPanelSources);
    const double* device_weights = weights_.assign(padded, stream_);
    for_batches(targets, count, sources, [&](const TileOperands<Real>& in, Grid grid, Index first) {
      double* partial_sums = partial_sums_.reserve(grid.layers * count);
      stream_.launch(weighted_sums<Real>, grid, in, device_weights + first, partial_sums);
      stream_.launch(add_layers, grid_for(count), partial_sums, grid.layers, count, sums);
    });
  }

  void write_tile(Indices targets, Indices sources, const TileOutput<Real>& out) {
    if (targets.empty()) return;
    for_batches(target_list_.assign(targets, stream_), std::ssize(targets), sources,
                [&](const TileOperands<Real>& in, Grid grid, Index first) {
                  stream_.launch(corrected_values<Real>, grid, in, out, first);
                });
  }

 private:
  // A batch's panels should stay in the second-level cache, and its launch end well within the
  // time that Ctrl-C may take.
  static constexpr Index kBatchBytes = Index{24} << 20;
  static constexpr Index kBatchSources = 32 * kPanelSources;
  // Enough to fill a large GPU a few times over. A constant, so that sums are the same on any.
  static constexpr Index kWantedBlocks = 2048;

  struct Batch {
    Index size = 0;
    Index depth = 0;
  };

  /// As many of the first sources as fit, in whole panels, and at least one panel.
  [[nodiscard]] Batch first_batch(Indices sources) const {
    Batch batch;
    Index entries = 0;
    for (Index panels = 1; batch.size < std::min(std::ssize(sources), Index{kBatchSources});
         ++panels) {
      const Index size = std::min(panels * kPanelSources, std::ssize(sources));
      for (Index s = batch.size; s < size; ++s) entries += sources_->entries_in(sources[s]);
      const Index columns = targets_->columns();
      const Index depth = targets_->dense() ? columns : std::min(columns, entries) + 1;
      if (panels > 1 && panels * depth * kPanelSources * Index{sizeof(Real)} > kBatchBytes) break;
      batch = {.size = size, .depth = depth};
    }
    return batch;
  }

  DevicePanels<Real> pack(const RowList<Real>& sources, Index depth) {
    // The offsets follow the values, and the count of slots the slots, to clear them together.
    const Index width = divide_up(sources.count, kPanelSources) * kPanelSources;
    Real* values = panels_.assign_zeros((depth + 1) * width, stream_);
    const Grid warp_each = grid_for(sources.count * kWarpSize);
    Column* slots = nullptr;
    if (!targets_->dense()) {
      slots = slots_.assign_zeros(targets_->columns() + 1, stream_);
      stream_.launch(assign_slots<Real>, warp_each, sources, slots, slots + targets_->columns());
    }
    const DevicePanels<Real> panels{
        .values = values, .offsets = values + depth * width, .slots = slots, .depth = depth};
    stream_.launch(pack_panels<Real>, warp_each, sources, static_cast<Real>(scale_), panels);
    return panels;
  }

  /// Packs the sources a batch at a time, and calls launch(operands, grid, first source).
  template <class Launch>
  void for_batches(const Index* targets, Index count, Indices sources, const Launch& launch) {
    this->count_evaluations(count, std::ssize(sources));
    const Index* listed = source_list_.assign(sources, stream_);
    const Index blocks = divide_up(count, kBlockTargets);
    for (Index first = 0; first < std::ssize(sources);) {
      if (first > 0) stream_.wait();
      poll_();
      const Batch batch = first_batch(sources.subspan(first));
      const RowList<Real> packed{.rows = sources_->data(),
                                 .offsets = source_offsets_.data(),
                                 .listed = listed + first,
                                 .count = batch.size};
      const TileOperands<Real> operands{.targets = {.rows = targets_->data(),
                                                    .offsets = target_offsets_.data(),
                                                    .listed = targets,
                                                    .count = count},
                                        .sources = packed,
                                        .panels = pack(packed, batch.depth),
                                        .scale = scale_,
                                        .is_rbf = kernel_.kind == KernelKind::kRbf,
                                        .degree = kernel_.degree};
      const Index layers =
          std::min(divide_up(batch.size, kPanelSources), divide_up(kWantedBlocks, blocks));
      launch(operands, Grid{.blocks = blocks, .threads = kBlockSize, .layers = layers}, first);
      first += batch.size;
    }
  }

  Stream stream_;
  Poll poll_;
  Kernel kernel_;
  double scale_;
  std::shared_ptr<DeviceRows<Real>> targets_;
  std::shared_ptr<DeviceRows<Real>> sources_;
  Buffer<Real> target_offsets_;
  Buffer<Real> source_offsets_;
  Buffer<Index> target_list_;
  Buffer<Index> source_list_;
  Buffer<Real> panels_;
  Buffer<Column> slots_;
  Buffer<double> weights_;
  Buffer<double> partial_sums_;
  Buffer<double> sums_;
};

}  // namespace fairmargin::cuda
