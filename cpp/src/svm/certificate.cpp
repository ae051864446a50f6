#include "svm/certificate.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/sparse_vector.hpp"
#include "qp/face.hpp"

namespace fairmargin {
namespace {

constexpr Index kSampledScores = 24;
constexpr Index kSampledKernelRows = 200;
/// Of the largest value, added to the diagonal: room for a kernel that was made in float32.
constexpr double kInputRounding = 1e-5;
// A tolerance finer than rounding allows counts as met if all that is left is rounding.
constexpr double kRoundingInScores = 1e-9;
constexpr double kRoundingInGap = 1e-7;

}  // namespace

double sampled_score_error(const Solution& solution, KernelMatrix<double>& kernel) {
  const std::vector<Index> sample = evenly_spaced(kSampledScores, std::ssize(solution.scores));
  const Index count = std::ssize(sample);
  const SparseVector model = SparseVector::of(solution.coefficients);
  std::vector<double> scores(count);
  kernel.multiply(sample, model.rows, model.values, scores.data());
  double error = 0.0;
  for (Index k = 0; k < count; ++k) {
    error = std::max(error, std::abs(scores[k] - solution.scores[sample[k]]));
  }
  return error;
}

// Rounding errors in the scores go into ‖w‖², and those of rows on the margin into the losses.
double gap_with_rounding(const Solution& solution, const DualState& state, double score_error) {
  double gap =
      solution.certificate.duality_gap + score_error * as_vector(solution.coefficients).lpNorm<1>();
  for (Index i = 0; i < state.size(); ++i) {
    if (state.is_free(i)) gap += score_error * (state.upper[i] - state.lower[i]);
  }
  return gap;
}

Status status_of(const Certificate& certificate, double violation, double score_error,
                 double tolerance, bool out_of_budget) {
  tolerance = std::max(tolerance, kRoundingInScores);
  const bool gap_is_open =
      certificate.duality_gap > std::max(tolerance, kRoundingInGap) * certificate.objective;
  if ((violation > tolerance || gap_is_open) && out_of_budget) return Status::kIterationLimit;
  if (gap_is_open ||
      std::max({violation, score_error, certificate.constraint_residual}) > tolerance) {
    return Status::kPrecisionLimit;
  }
  return Status::kOptimal;
}

bool may_be_indefinite(const Kernel& kernel) {
  return kernel.kind == KernelKind::kPrecomputed ||
         (kernel.kind == KernelKind::kPolynomial && kernel.coef0 < 0.0);
}

bool sample_is_indefinite(KernelMatrix<double>& kernel, Index rows, Team& team) {
  const std::vector<Index> sample = evenly_spaced(kSampledKernelRows, rows);
  Matrix tile(sample.size(), sample.size());
  std::vector<double*> columns;
  std::vector<Exchange> exchanges;
  for (Index k = 0; k < tile.cols(); ++k) {
    columns.push_back(&tile(0, k));
    if (k > 0) exchanges.push_back({.rises = k, .falls = 0});
  }
  kernel.fill(sample, sample, columns.data());
  tile.diagonal().array() += kInputRounding * tile.cwiseAbs().maxCoeff();
  return factor_exchanges(tile, exchanges, 1e-14, team).ridge_grew();
}

}  // namespace fairmargin
