#include "rates/survey.hpp"

#include "rates/rates.hpp"

namespace fairmargin {

Survey Survey::empty(Index width, Index means, Detail detail) {
  const bool has_gradients = detail != Detail::kHistogram;
  const bool has_metric = detail > Detail::kGradients;
  return {.histogram = Matrix::Zero(ScoreHistogram::kBins, means + 2),
          .mean_pulls = Matrix::Zero(width, has_gradients ? means : 0),
          .class_pulls = Matrix::Zero(width, has_gradients ? 2 + Index{has_metric} : 0),
          .metric = Matrix::Zero(width, detail == Detail::kFullMetric ? width : Index{has_metric})};
}

}  // namespace fairmargin
