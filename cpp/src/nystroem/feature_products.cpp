#include "nystroem/feature_products.hpp"

#include <algorithm>
#include <array>

#include "base/simd/dispatch.hpp"
#include "base/sparse_vector.hpp"

namespace fairmargin {
namespace {

constexpr Index kBatch = 25 * kBlockRows;

}  // namespace

FeatureProducts::FeatureProducts(FeatureMap& map, Index rows, Team& team)
    : map_(&map),
      team_(&team),
      loops_(simd::select<TileKernels<double>>(team.instruction_set())),
      weights_(rows),
      sum_(Matrix::Zero(map.width() + 1, map.width() + 1)),
      features_(Matrix::Zero(
          Team::chunk_count(sum_.rows(), kPanelWidth<double>) * kPanelWidth<double>, kBatch)),
      weighted_(kBatch, sum_.rows()),
      panels_(team.size()) {
  features_.row(map.width()).setOnes();
}

const Matrix& FeatureProducts::with_weights(std::vector<double> weights) {
  SparseVector changes;
  for (Index i = 0; i < std::ssize(weights); ++i) changes.add(i, weights[i] - weights_[i]);
  SparseVector all = SparseVector::of(weights);
  if (all.rows.size() <= changes.rows.size()) {
    sum_.setZero();
    changes = std::move(all);
  }
  for (Index start = 0; start < std::ssize(changes.rows); start += kBatch) {
    const Index size = std::min(kBatch, std::ssize(changes.rows) - start);
    add(Indices(changes.rows).subspan(start, size), std::span(changes.values).subspan(start, size));
  }
  weights_ = std::move(weights);
  return sum_;
}

// A matrix product whose inner dimension is the batch, by the kernel's own tiles.
void FeatureProducts::add(Indices rows, std::span<const double> weights) {
  const Index depth = std::ssize(rows);
  const Index width = sum_.rows();
  std::vector<double*> columns(depth);
  for (Index k = 0; k < depth; ++k) columns[k] = &features_(0, k);
  map_->make(rows, columns);
  team_->for_chunks(width, kPanelWidth<double>, [&](Index begin, Index end, int /*worker*/) {
    for (Index k = 0; k < depth; ++k) {
      for (Index j = begin; j < end; ++j) weighted_(k, j) = weights[k] * features_(j, k);
    }
  });
  team_->for_each(Team::chunk_count(width, kPanelWidth<double>), [&](Index task, int worker) {
    const Index top = (width - 1) / kPanelWidth<double> * kPanelWidth<double> -
                      task * kPanelWidth<double>;  // the longest first
    const Index bottom = std::min(width, top + kPanelWidth<double>);
    double* values = panels_[worker].reserve(kPanelWidth<double> * kBatch);
    for (Index k = 0; k < depth; ++k) {
      for (Index lane = 0; lane < kPanelWidth<double>; lane += kStripWidth<double>) {
        std::copy_n(&features_(top + lane, k), kStripWidth<double>,
                    values + lane * depth + k * kStripWidth<double>);
      }
    }
    const std::array<double, std::max(kPanelWidth<double>, kBlockRows)> zeros{};
    const Panel<double> panel{.values = values, .slots = nullptr, .offsets = zeros.data()};
    alignas(64) std::array<double, kBlockRows * kPanelWidth<double>> block;
    std::array<Row<double>, kBlockRows> partners{};
    for (Index left = 0; left < bottom; left += kBlockRows) {
      const Index count = std::min(kBlockRows, bottom - left);
      for (Index r = 0; r < count; ++r) {
        partners[r] = {.columns = nullptr, .values = &weighted_(0, left + r), .size = depth};
      }
      loops_.dense_products(partners.data(), zeros.data(), count, panel, block.data());
      for (Index r = 0; r < count; ++r) {
        for (Index j = top; j < bottom; ++j)
          sum_(j, left + r) += block[r * kPanelWidth<double> + j - top];
      }
    }
  });
}

}  // namespace fairmargin
