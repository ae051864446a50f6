#include "kernel/panels.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace fairmargin {

template <class Real>
void Panels<Real>::assign_slots(const Rows<Real>& rows, Indices which) {
  slots_.resize(rows.columns());
  for (const Column column : used_) slots_[column] = 0;
  used_.clear();
  for (const Index i : which) {
    for (const Column column : std::span(rows[i].columns, rows[i].size)) {
      if (slots_[column] != 0) continue;
      used_.push_back(column);
      slots_[column] = static_cast<Column>(used_.size());
    }
  }
}

template <class Real>
void Panels<Real>::start(Index depth, const std::vector<Real>& offsets, Indices which) {
  depth_ = depth;
  count_ = Team::chunk_count(std::ssize(which), kPanelWidth<Real>);
  const Index lanes = count_ * kPanelWidth<Real>;
  lanes_ = Team::chunk_count(std::ssize(which), kStripWidth<Real>) * kStripWidth<Real>;
  values_.reserve(lanes * depth_);
  std::fill_n(offsets_.reserve(lanes), lanes, Real{0});
  std::ranges::transform(which, offsets_.data(), [&](Index row) { return offsets[row]; });
}

template <class Real>
void Panels<Real>::pack(const IntegerRows& rows, const std::vector<Real>& offsets, Indices which,
                        Real scale, Team* team) {
  start(rows.words(), offsets, which);
  constexpr Index kWidth = kStripWidth<Real>;
  const auto pack_strip = [&](Index strip, int /*worker*/) {
    // Spare lanes repeat the last row, with a unit of zero.
    std::array<const float*, kWidth> words{};
    for (Index lane = 0; lane < kWidth; ++lane) {
      words[lane] = rows[which[std::min(strip * kWidth + lane, std::ssize(which) - 1)]].values;
    }
    Real* out = values_.data() + strip * kWidth * depth_;
    for (Index k = 0; k + 1 < depth_; ++k) {
      for (const float* row : words) std::memcpy(out++, row + k, sizeof(float));
    }
    for (Index lane = 0; lane < kWidth; ++lane) {
      out[lane] = strip * kWidth + lane < std::ssize(which) ? scale * words[lane][depth_ - 1] : 0;
    }
  };
  if (team) {
    team->for_each(lanes_ / kWidth, pack_strip);
  } else {
    for (Index strip = 0; strip < lanes_ / kWidth; ++strip) pack_strip(strip, 0);
  }
}

template <class Real>
void Panels<Real>::pack(const Rows<Real>& rows, const std::vector<Real>& offsets, Indices which,
                        Real scale, bool dense_partners) {
  if (!dense_partners) assign_slots(rows, which);
  start(dense_partners ? rows.columns() : std::ssize(used_) + 1, offsets, which);
  std::fill_n(values_.data(), count_ * kPanelWidth<Real> * depth_, Real{0});
  const Index width = dense_partners ? kStripWidth<Real> : kPanelWidth<Real>;
  for (Index lane = 0; lane < std::ssize(which); ++lane) {
    const Row<Real>& row = rows[which[lane]];
    const Index within = lane & (width - 1);
    Real* out = values_.data() + (lane - within) * depth_ + within;
    for (Index k = 0; k < row.size; ++k) {
      const Index slot = dense_partners ? row.columns[k] : slots_[row.columns[k]];
      out[slot * width] = scale * row.values[k];
    }
  }
}

template class Panels<float>;
template class Panels<double>;

}  // namespace fairmargin
