#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "fairmargin/execution.hpp"

namespace fairmargin {

/// A set of positions, which lists them in order without sorting.
class PositionSet {
 public:
  explicit PositionSet(Index size) : words_(size / 64 + 1) {}

  [[nodiscard]] bool has(Index position) const {
    return (words_[position / 64] & bit(position)) != 0;
  }
  void add(Index position) { words_[position / 64] |= bit(position); }

  [[nodiscard]] std::vector<Index> in_order() const {
    std::vector<Index> positions;
    for (Index k = 0; k < std::ssize(words_); ++k) {
      for (std::uint64_t word = words_[k]; word != 0; word &= word - 1) {
        positions.push_back(64 * k + std::countr_zero(word));
      }
    }
    return positions;
  }

 private:
  static std::uint64_t bit(Index position) { return std::uint64_t{1} << (position % 64); }

  std::vector<std::uint64_t> words_;
};

}  // namespace fairmargin
