#include "kernel/coded_rows.hpp"

#include <algorithm>
#include <bit>
#include <bitset>
#include <queue>
#include <tuple>

namespace fairmargin {
namespace {

constexpr Index kFewestRowsToCode = 4096;
constexpr Index kLongestCodedRows = 128;
constexpr Index kMostColumnsToCode = 4096;
constexpr Index kCodingSample = 512;
constexpr Index kMostCommonEntries = 128;
/// Each takes room in the first-level cache.
constexpr Index kMostEntryPairs = 96;
constexpr Index kRarestInSample = 20;
constexpr double kLeastEntriesSaved = 1.0;  // a row

/// A *token* is a common entry, or after those a pair of tokens.
template <class Real>
struct Codebook {
  std::vector<std::pair<Column, Real>> entries;  ///< of the tokens that are no pairs; sorted
  std::vector<std::array<Index, 2>> merges;
  Index saved = 0;  ///< entries, in the sample
};

using SampleSet = std::bitset<kCodingSample>;

/// Fills in the entries, and returns the sampled rows that have each.
template <class Real>
std::vector<SampleSet> find_common_entries(const Rows<Real>& rows, Codebook<Real>& book) {
  std::vector<std::vector<std::pair<Real, Index>>> by_column(rows.columns());
  const std::vector<Index> sample = evenly_spaced(kCodingSample, rows.size());
  for (Index place = 0; place < kCodingSample; ++place) {
    const Row<Real>& row = rows[sample[place]];
    for (Index k = 0; k < row.size; ++k)
      by_column[row.columns[k]].emplace_back(row.values[k], place);
  }
  std::vector<SampleSet> holders;
  for (Column column = 0; column < rows.columns(); ++column) {
    auto& seen = by_column[column];
    std::ranges::sort(seen);
    for (auto first = seen.begin(), last = first; first != seen.end(); first = last) {
      SampleSet own;
      for (; last != seen.end() && last->first == first->first; ++last) own.set(last->second);
      if (last - first < kRarestInSample) continue;
      book.entries.emplace_back(column, first->first);
      holders.push_back(own);
    }
  }
  // Where there are too many, the rarest go.
  if (std::ssize(holders) <= kMostCommonEntries) return holders;
  std::vector<std::size_t> counts(holders.size());
  std::ranges::transform(holders, counts.begin(), [](const SampleSet& set) { return set.count(); });
  std::ranges::nth_element(counts, counts.end() - kMostCommonEntries - 1);
  const std::size_t too_rare = *(counts.end() - kMostCommonEntries - 1);
  std::size_t kept = 0;
  for (std::size_t token = 0; token < holders.size(); ++token) {
    if (holders[token].count() <= too_rare) continue;
    book.entries[kept] = book.entries[token];
    holders[kept++] = holders[token];
  }
  book.entries.resize(kept);
  holders.resize(kept);
  return holders;
}

/// Merges the commonest pair, again and again. A pair's count only falls, so it is checked lazily.
template <class Real>
Codebook<Real> learn_codebook(const Rows<Real>& rows) {
  Codebook<Real> book;
  std::vector<SampleSet> holders = find_common_entries(rows, book);
  std::priority_queue<std::tuple<Index, Index, Index>> candidates;
  const auto together = [&](Index a, Index b) {
    return static_cast<Index>((holders[a] & holders[b]).count());
  };
  const auto offer = [&](Index a, Index b) {
    if (const Index count = together(a, b); count >= kRarestInSample)
      candidates.emplace(count, a, b);
  };
  for (Index a = 0; a < std::ssize(holders); ++a) {
    for (Index b = 0; b < a; ++b) offer(a, b);
  }
  while (!candidates.empty() && std::ssize(book.merges) < kMostEntryPairs) {
    const auto [count, a, b] = candidates.top();
    candidates.pop();
    if (together(a, b) < count) {
      offer(a, b);
      continue;
    }
    const SampleSet both = holders[a] & holders[b];
    holders[a] ^= both;
    holders[b] ^= both;
    holders.push_back(both);
    book.merges.push_back({a, b});
    book.saved += count;
    for (Index other = 0; other + 1 < std::ssize(holders); ++other)
      offer(std::ssize(holders) - 1, other);
  }
  return book;
}

}  // namespace

template <class Real>
std::optional<CodedRows<Real>> CodedRows<Real>::of(const Rows<Real>& rows, Team& team) {
  if (rows.dense() || rows.size() < kFewestRowsToCode || rows.columns() > kMostColumnsToCode ||
      rows.mean_size() > kLongestCodedRows) {
    return {};
  }
  const Codebook<Real> book = learn_codebook(rows);
  if (static_cast<double>(book.saved) < kLeastEntriesSaved * kCodingSample) return {};
  CodedRows coded;
  std::vector<std::pair<Column, Real>> tokens = book.entries;
  for (const auto [a, b] : book.merges) {
    coded.pairs_.push_back({.columns = {tokens[a].first, tokens[b].first},
                            .values = {tokens[a].second, tokens[b].second}});
    tokens.emplace_back(static_cast<Column>(rows.columns() + std::ssize(coded.pairs_) - 1), 1);
  }
  std::vector<Index> first_token(rows.columns() + 1);
  for (const auto& entry : book.entries) ++first_token[entry.first + 1];
  std::partial_sum(first_token.begin(), first_token.end(), first_token.begin());
  std::vector<Index> starts(rows.size() + 1);
  for (Index i = 0; i < rows.size(); ++i) starts[i + 1] = starts[i] + rows[i].size;
  Column* columns = coded.columns_.reserve(starts.back());
  Real* values = coded.values_.reserve(starts.back());
  coded.rows_.resize(rows.size());

  const std::span merges(book.merges);
  const Index first_merged = std::ssize(book.entries);
  // A word for each token says which of a chunk's rows have it.
  team.for_chunks(rows.size(), 64, [&](Index begin, Index end, int /*worker*/) {
    std::array<std::uint64_t, kMostCommonEntries + kMostEntryPairs> words{};
    const auto append = [&](Index i, Column column, Real value) {
      const Index place = starts[i] + coded.rows_[i].size++;
      columns[place] = column;
      values[place] = value;
    };
    for (Index i = begin; i < end; ++i) {
      coded.rows_[i] = {.columns = columns + starts[i], .values = values + starts[i], .size = 0};
      for (Index k = 0; k < rows[i].size; ++k) {
        const Column column = rows[i].columns[k];
        Index token = first_token[column];
        while (token < first_token[column + 1] && tokens[token].second != rows[i].values[k])
          ++token;
        if (token < first_token[column + 1]) {
          words[token] |= std::uint64_t{1} << static_cast<unsigned>(i - begin);
        } else {
          append(i, column, rows[i].values[k]);
        }
      }
    }
    for (Index token = first_merged; const auto [a, b] : merges) {
      words[token] = words[a] & words[b];
      words[a] ^= words[token];
      words[b] ^= words[token++];
    }
    for (Index token = 0; token < std::ssize(tokens); ++token) {
      for (std::uint64_t rest = words[token]; rest != 0; rest &= rest - 1) {
        append(begin + std::countr_zero(rest), tokens[token].first, tokens[token].second);
      }
    }
  });
  return coded;
}

template class CodedRows<float>;
template class CodedRows<double>;

}  // namespace fairmargin
