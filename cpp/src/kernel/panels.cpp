#include "kernel/panels.hpp"

#include <algorithm>
#include <array>

#include "kernel/integer_kernels.hpp"

namespace fairmargin {

namespace {

/// With fewer, a panel is small enough as it is.
constexpr Index kFewestRareFeatures = 256;

template <class Task>
void for_each_part(Team* team, Index parts, const Task& task) {
  if (team) {
    team->for_each(parts, task);
  } else {
    for (Index part = 0; part < parts; ++part) task(part, 0);
  }
}

}  // namespace

template <class Real>
Index Panels<Real>::assign_slots(const Rows<Real>& rows, Indices which, Index pairs) {
  // The rows are scattered, and mispredicted branches would have them fetched one by one.
  for (const Index i : which) {
    __builtin_prefetch(rows[i].columns);
    __builtin_prefetch(rows[i].values);
  }
  for (const Column column : used_) slots_[column] = 0;
  slots_.resize(rows.columns() + pairs);
  used_.clear();
  // Until the end, the slots count each feature's rows.
  const auto use = [&](Column column) {
    if (slots_[column]++ == 0) used_.push_back(column);
  };
  // With more rows than columns, most columns are in use, and it does not pay to look.
  const bool takes_all = std::ssize(which) >= rows.columns();
  for (const Index i : takes_all ? Indices{} : which) {
    std::for_each_n(rows[i].columns, rows[i].size, use);
  }
  for (Index column = takes_all ? 0 : rows.columns(); column < std::ssize(slots_); ++column) {
    use(static_cast<Column>(column));
  }
  const auto is_rare = [&](Column column) { return slots_[column] <= RareFeature<Real>::kRows; };
  const bool may_list = std::ssize(which) <= kPanelWidth<Real> && pairs == 0;
  const Index rare_count = may_list ? std::ranges::count_if(used_, is_rare) : 0;
  const bool lists_rare = rare_count >= kFewestRareFeatures && 2 * rare_count > std::ssize(used_);
  rare_.assign(lists_rare ? rare_count : 0, {});
  Column common = 0;
  Column rare = 0;
  for (const Column column : used_)
    slots_[column] = lists_rare && is_rare(column) ? --rare : ++common;
  return common;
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
void Panels<Real>::pack_dense(const Rows<Real>& rows, const std::vector<Real>& offsets,
                              Indices which, Real scale, const TileKernels<Real>& loops,
                              Team* team) {
  start(rows.columns(), offsets, which);
  constexpr Index kWidth = kStripWidth<Real>;
  const std::vector<Real> zeros(depth_);
  const auto pack_strip = [&](Index strip, int /*worker*/) {
    std::array<const Real*, kWidth> entries{};
    for (Index lane = 0, k = strip * kWidth; lane < kWidth; ++lane, ++k) {
      entries[lane] = k < std::ssize(which) ? rows[which[k]].values : zeros.data();
    }
    std::span<Real> out(values_.data() + strip * kWidth * depth_, kWidth * depth_);
    loops.pack_strip(entries.data(), depth_, out.data());
    if (rows.integer_bits != 0) {
      const Index words = depth_ - kTrailingWords;
      if (rows.integer_bits < 16) {
        const int raise = 1 << (rows.integer_bits - 1);
        for (std::byte& entry : std::as_writable_bytes(out.first(words * kWidth)))
          entry = static_cast<std::byte>((std::to_integer<int>(entry) + raise) % 256);
      }
      out = out.subspan((words + kUnitWord) * kWidth, kWidth);
    }
    for (Real& value : out) value *= scale;
  };
  for_each_part(team, count_ * kPanelWidth<Real> / kWidth, pack_strip);
}

template <class Real>
void Panels<Real>::pack(const Rows<Real>& rows, const std::vector<Real>& offsets, Indices which,
                        Real scale, bool dense_partners, std::span<const EntryPair<Real>> pairs,
                        Team* team) {
  start(dense_partners ? rows.columns() : assign_slots(rows, which, std::ssize(pairs)) + 1, offsets,
        which);
  constexpr Index kWidth = kPanelWidth<Real>;
  const Index width = dense_partners ? kStripWidth<Real> : kWidth;
  for_each_part(team, count_, [&](Index panel, int /*worker*/) {
    Real* values = values_.data() + panel * kWidth * depth_;
    std::fill_n(values, kWidth * (depth_ - std::ssize(pairs)), Real{0});
    for (Index lane = 0; lane < std::min(kWidth, std::ssize(which) - panel * kWidth); ++lane) {
      const Row<Real>& row = rows[which[panel * kWidth + lane]];
      const Index within = lane & (width - 1);
      Real* out = values + (lane - within) * depth_ + within;
      for (Index k = 0; k < row.size; ++k) {
        const Index slot = dense_partners ? row.columns[k] : slots_[row.columns[k]];
        if (slot >= 0) {
          out[slot * width] = scale * row.values[k];
          continue;
        }
        RareFeature<Real>& rare = rare_[-1 - slot];
        static_assert(RareFeature<Real>::kRows == 2);
        const int place = rare.values[0] == 0 ? 0 : 1;
        // An idle place gets a lane of its own, or all would wait for each other at lane 0.
        rare.lanes[1] = static_cast<std::uint8_t>(kWidth - 1 - lane);
        rare.lanes[place] = static_cast<std::uint8_t>(lane);
        rare.values[place] = scale * row.values[k];
      }
    }
    Real* out = values + kWidth * (depth_ - std::ssize(pairs));
    for (const auto [columns, factors] : pairs) {
      const Real* first = values + kWidth * slots_[columns[0]];
      out = std::transform(first, first + kWidth, values + kWidth * slots_[columns[1]], out,
                           [by = factors](Real a, Real b) { return by[0] * a + by[1] * b; });
    }
  });
}

template class Panels<float>;
template class Panels<double>;

}  // namespace fairmargin
