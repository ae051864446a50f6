#include "kernel/panels.hpp"

#include <algorithm>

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
void Panels<Real>::pack(const Rows<Real>& rows, const std::vector<Real>& offsets, Indices which,
                        Real scale, bool dense_partners) {
  if (!dense_partners) assign_slots(rows, which);
  depth_ = dense_partners ? rows.columns() : std::ssize(used_) + 1;
  count_ = Team::chunk_count(std::ssize(which), kPanelWidth<Real>);
  const Index lanes = count_ * kPanelWidth<Real>;
  std::fill_n(values_.reserve(lanes * depth_), lanes * depth_, Real{0});
  std::fill_n(offsets_.reserve(lanes), lanes, Real{0});

  const Index width = dense_partners ? kStripWidth<Real> : kPanelWidth<Real>;
  for (Index lane = 0; lane < std::ssize(which); ++lane) {
    const Row<Real>& row = rows[which[lane]];
    offsets_.data()[lane] = offsets[which[lane]];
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
