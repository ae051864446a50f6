#include "search/class_rates.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "linear/rows/softmax_passes.hpp"
#include "rates/rates.hpp"

namespace fairmargin {

ClassRates::ClassRates(const ClassRules& rules, Vector model)
    : rules_(&rules), model_(std::move(model)) {
  const Index width = rules.rows->width();
  score_classes(*rules.rows, model_.reshaped(width, model_.size() / width), scores_);
  measure();
}

void ClassRates::measure() {
  const TrainingSet& data = rules_->rows->data();
  Team& team = rules_->rows->team();
  winners_.resize(data.size());
  runners_up_.resize(data.size());
  team.for_chunks(data.size(), 2048, [&](Index begin, Index end, int /*worker*/) {
    for (Index i = begin; i < end; ++i) {
      Index first = scores_(i, 1) > scores_(i, 0) ? 1 : 0;
      Index second = 1 - first;
      for (Index k = 2; k < scores_.cols(); ++k) {
        if (scores_(i, k) > scores_(i, second))
          second = scores_(i, k) > scores_(i, first) ? std::exchange(first, k) : k;
      }
      winners_[i] = first;
      runners_up_[i] = second;
    }
  });
  errors_ = 0.0;
  for (Index i = 0; i < data.size(); ++i) {
    errors_ += static_cast<double>(winners_[i]) == data.targets[i] ? 0.0 : data.costs[i];
  }
  errors_ /= as_vector(data.costs).sum();
  rates_.resize(std::ssize(data.means));
  team.for_each(rates_.size(), [&](Index mean, int /*worker*/) {
    const auto& [rows, coefficients] = data.means[mean];
    double selected = 0.0;
    double total = 0.0;  // 1 but for rounding. Dividing by it makes a rate of 1 exact.
    for (std::size_t entry = 0; entry < rows.size(); ++entry) {
      selected += coefficients[entry] *
                  static_cast<double>(winners_[rows[entry]] == rules_->mean_classes[mean]);
      total += coefficients[entry];
    }
    rates_[mean] = selected / total;
  });
}

double ClassRates::lead_holding(double share) const {
  const TrainingSet& data = rules_->rows->data();
  std::vector<std::pair<double, double>> leads;  // with their costs
  for (Index i = 0; i < data.size(); ++i) {
    const double lead = scores_(i, winners_[i]) - scores_(i, runners_up_[i]);
    if (lead > 0.0 && data.costs[i] > 0.0) leads.emplace_back(lead, data.costs[i]);
  }
  if (leads.empty()) return 1.0;
  double wanted = share * as_vector(data.costs).sum();
  auto first = leads.begin();
  for (auto last = leads.end(); last - first > 1;) {
    const auto middle = first + (last - first) / 2;
    std::ranges::nth_element(first, middle, last);
    double below = 0.0;
    for (auto lead = first; lead != middle; ++lead) below += lead->second;
    if (below < wanted) {
      wanted -= below;
      first = middle;
    } else {
      last = middle;
    }
  }
  return first->first;
}

// A row goes to the moved class if its lead over its best rival is above the threshold, and to that
// rival otherwise. So a histogram of the leads gives every rate at every threshold.
double ClassRates::best_shift(Index moved, double bandwidth, double price) const {
  constexpr Index kBins = ScoreHistogram::kBins;
  constexpr Index kZeroEdge = ScoreHistogram::kZeroEdge;
  const TrainingSet& data = rules_->rows->data();
  std::vector<Index> rivals(data.size());
  std::vector<Index> bins(data.size());
  Vector error_changes = Vector::Zero(kBins);  // as the threshold rises past each bin
  double longest_lead = 0.0;
  for (Index i = 0; i < data.size(); ++i) {
    rivals[i] = winners_[i] == moved ? runners_up_[i] : winners_[i];
    const double lead =
        std::clamp((scores_(i, moved) - scores_(i, rivals[i])) / bandwidth, -1e100, 1e100);
    longest_lead = std::max(longest_lead, lead);
    bins[i] = ScoreHistogram::bin_of(lead / std::sqrt(1.0 + lead * lead));
    const auto label = static_cast<Index>(data.targets[i]);
    error_changes[bins[i]] +=
        data.costs[i] * static_cast<double>(Index{label == moved} - Index{label == rivals[i]});
  }
  error_changes /= as_vector(data.costs).sum();
  Matrix rate_changes = Matrix::Zero(kBins, rates_.size());
  rules_->rows->team().for_each(rates_.size(), [&](Index mean, int /*worker*/) {
    const auto& [rows, coefficients] = data.means[mean];
    const Index owner = rules_->mean_classes[mean];
    for (std::size_t entry = 0; entry < rows.size(); ++entry) {
      const Index i = rows[entry];
      if (owner == moved || owner == rivals[i])
        rate_changes(bins[i], mean) += owner == moved ? -coefficients[entry] : coefficients[entry];
    }
  });

  Index best_edge = kZeroEdge;
  double least = price * rules_->bounds->total_excess(rates_);
  for (const Index way : {1, -1}) {
    Vector rates = rates_;
    double errors = 0.0;
    for (Index edge = kZeroEdge + way; 0 < edge && edge <= kBins; edge += way) {
      const Index passed = way > 0 ? edge - 1 : edge;
      rates += static_cast<double>(way) * rate_changes.row(passed).transpose();
      errors += static_cast<double>(way) * error_changes[passed];
      const double cost = errors + price * rules_->bounds->total_excess(rates);
      if (cost >= least - 1e-12) continue;
      least = cost;
      best_edge = edge;
    }
  }
  if (best_edge == kBins) return -bandwidth * (longest_lead + 1.0);
  const double squashed = static_cast<double>(best_edge) / kZeroEdge - 1.0;
  return -bandwidth * squashed / std::sqrt(1.0 - squashed * squashed);
}

void ClassRates::polish(double bandwidth, double price) {
  for (Index moved = 0; moved < scores_.cols() && excess() > 0.0; ++moved) {
    const double shift = best_shift(moved, bandwidth, price);
    if (shift == 0.0) continue;
    model_[(moved + 1) * rules_->rows->width() - 1] += shift;
    scores_.col(moved).array() += shift;
    measure();
  }
}

}  // namespace fairmargin
