#pragma once

#include <algorithm>
#include <vector>

#include "base/simd/aligned.hpp"
#include "data/rows.hpp"
#include "kernel/coded_rows.hpp"
#include "kernel/kernel_matrix.hpp"
#include "kernel/tile_kernels.hpp"

namespace fairmargin {

/// Some rows, transposed into dense panels for the tile kernels. Missing rows are zeros.
///
/// For sparse partners only the features in use get a slot, and all others share slot 0, which
/// holds zeros. So the size follows the rows' non-zeros, however wide the data is. In a single
/// panel of text, most features are in one or two rows. Those are RareFeatures, so that the panel
/// fits the CPU's cache.
template <class Real>
class alignas(64) Panels {
 public:
  /// Stores scale · rows[i] and offsets[i] for each i in `which`, for partners that are dense too.
  /// Within a task, there is no `team`.
  void pack_dense(const Rows<Real>& rows, const std::vector<Real>& offsets, Indices which,
                  Real scale, const TileKernels<Real>& loops, Team* team = nullptr);

  /// The same for any rows. `pairs` are those of partners that are CodedRows.
  void pack(const Rows<Real>& rows, const std::vector<Real>& offsets, Indices which, Real scale,
            bool dense_partners, std::span<const EntryPair<Real>> pairs = {}, Team* team = nullptr);

  [[nodiscard]] Index count() const { return count_; }

  [[nodiscard]] Index bytes() const {
    return count_ * depth_ * kPanelWidth<Real> * Index{sizeof(Real)} +
           std::ssize(slots_) * Index{sizeof(Column)} +
           std::ssize(rare_) * Index{sizeof(RareFeature<Real>)};
  }

  Panel<Real> operator[](Index panel) const {
    return {.values = values_.data() + panel * depth_ * kPanelWidth<Real>,
            .slots = slots_.data(),
            .offsets = offsets_.data() + panel * kPanelWidth<Real>,
            .width = std::min(kPanelWidth<Real>, lanes_ - panel * kPanelWidth<Real>),
            .rare = rare_.empty() ? nullptr : rare_.data()};
  }

 private:
  /// Makes room for these rows, and stores their offsets.
  void start(Index depth, const std::vector<Real>& offsets, Indices which);
  /// Returns how many of them are not rare.
  Index assign_slots(const Rows<Real>& rows, Indices which, Index pairs);

  Index count_ = 0;
  Index lanes_ = 0;  ///< in use, in whole strips
  Index depth_ = 0;
  simd::AlignedBuffer<Real> values_;
  simd::AlignedBuffer<Real> offsets_;
  std::vector<Column> slots_;
  std::vector<Column> used_;
  std::vector<RareFeature<Real>> rare_;
};

}  // namespace fairmargin
