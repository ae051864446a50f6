#include "linear/bounded_fit.hpp"

#include <algorithm>
#include <limits>

#include "search/search.hpp"

namespace fairmargin {
namespace {

constexpr int kMostRescalings = 4;

/// The search leaves the scores' scale as it was, and a bounded model is often less sure than that.
/// Powers of two change no prediction, not even by rounding.
void take_at_best_scale(LinearFit& fit, LossPasses& rows, MarginLoss loss, const Vector& model) {
  const auto offer = [&](double scale) {
    const Vector scaled = scale * model;
    return fit.offer_model(scaled, rows.derivatives(loss, scaled, Curvature::kNone));
  };
  fit.objective = std::numeric_limits<double>::infinity();
  offer(1.0);
  double scale = 1.0;
  for (int turn = 0; turn < kMostRescalings; ++turn) {
    const double before = fit.objective;
    scale *= 0.5;
    if (!(offer(scale) < before)) break;
  }
}

}  // namespace

Status bound_rates(LinearFit& fit, const RowPasses& passes, const RateBounds& bounds,
                   MarginLoss loss) {
  const Status unconstrained = fit.certificate().status;
  SearchSettings settings;
  if (fit.max_iterations >= 0) {
    settings.most_steps = std::max<Index>(0, fit.max_iterations - fit.iterations);
  }
  if (fit.progress) {
    settings.progress = [&](Index steps, double excess) {
      fit.progress(fit.iterations + steps, excess);
    };
  }
  const SearchResult found =
      search_two_classes(bounds, *passes.rates, fit.model, settings, *fit.team);
  if (found.is_start) return unconstrained;
  fit.iterations += found.steps;
  take_at_best_scale(fit, *passes.newton, loss, found.model);
  if (unconstrained != Status::kOptimal) return unconstrained;
  return found.ran_out ? Status::kIterationLimit : Status::kSearched;
}

}  // namespace fairmargin
