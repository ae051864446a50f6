#include "rates/pass_sums.hpp"

#include "rates/rates.hpp"

namespace fairmargin {

PassSums PassSums::empty(Index width, Index means, Detail detail) {
  const bool has_gradients = detail != Detail::kHistogram;
  const bool has_metric = detail > Detail::kGradients;
  return {.histogram = Matrix::Zero(ScoreHistogram::kBins, means + 2),
          .mean_gradients = Matrix::Zero(width, has_gradients ? means : 0),
          .class_gradients = Matrix::Zero(width, has_gradients ? 2 + Index{has_metric} : 0),
          .metric = Matrix::Zero(width, detail == Detail::kFullMetric ? width : Index{has_metric})};
}

}  // namespace fairmargin
