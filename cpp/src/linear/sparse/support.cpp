#include "linear/sparse/support.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace fairmargin {

std::vector<Index> support_of(const Vector& model) {
  std::vector<Index> columns = index_range(model.size() - 1);
  std::erase_if(columns, [&](Index j) { return model[j] == 0.0; });
  return columns;
}

std::vector<Index> with_intercept(const std::vector<Index>& columns, Index width) {
  std::vector<Index> places(columns.size() + 1, width - 1);
  std::ranges::copy(columns, places.begin());
  return places;
}

LinearResult on_columns(const Vector& model, const std::vector<Index>& columns,
                        const TrainingSet& data, LinearResult result) {
  Vector whole = Vector::Zero(data.rows->columns() + 1);
  for (Index k = 0; k < std::ssize(columns); ++k) whole[columns[k]] = model[k];
  whole.tail<1>() = model.tail<1>();
  LinearResult unshifted = unshifted_model(whole, data.shift);
  result.weights = std::move(unshifted.weights);
  result.intercept = unshifted.intercept;
  return result;
}

LinearResult search_support(const LinearFit& fit, const Problem& problem, const TrainingSet& data,
                            const LinearSettings& settings, MarginLoss loss) {
  std::vector<Index> columns = support_of(fit.model);
  for (bool is_first = true;; is_first = false) {
    const TrainingSet narrow = data.narrowed(columns, *fit.team);
    LocalRows rows(narrow, *fit.team);
    LinearFit part = fit.narrowed(with_intercept(columns, fit.model.size()));
    if (!is_first) {
      part.objective = std::numeric_limits<double>::infinity();
      part.offer_model(Vector(part.model),
                       rows.passes.newton->derivatives(loss, part.model, Curvature::kNone));
      part.tolerance = 1.0;
    }
    LinearResult result = end_fit(part, rows.passes, problem, narrow.shift, settings, loss);
    std::vector<Index> kept;
    for (Index k = 0; k < std::ssize(columns); ++k) {
      if (part.model[k] == 0.0 || !std::isinf(part.prices.of(k, part.model[k])))
        kept.push_back(columns[k]);
    }
    Status& status = result.certificate.status;
    if (!is_first && status == Status::kOptimal) status = Status::kSearched;
    if (fit.certificate().status != Status::kOptimal) status = fit.certificate().status;
    if (kept == columns) {
      result.scores = data.expand(rows.sweep.scores(part.model));
      return on_columns(part.model, columns, data, std::move(result));
    }
    columns = std::move(kept);
  }
}

}  // namespace fairmargin
