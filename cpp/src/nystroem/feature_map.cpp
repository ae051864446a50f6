#include "nystroem/feature_map.hpp"

#include <algorithm>
#include <array>

#include "base/simd/dispatch.hpp"
#include "qp/cholesky.hpp"

namespace fairmargin {
namespace {

constexpr Index kWidth = kPanelWidth<double>;
constexpr Index kStrip = kStripWidth<double>;
/// Relative to the diagonal. It lets landmarks be nearly dependent, and keeps the coefficients
/// small enough for scores to have nine digits.
constexpr double kRidge = 1e-11;

}  // namespace

FeatureMap::FeatureMap(const Kernel& kernel, const TrainingSet& data, std::vector<Index> landmarks,
                       Team& team)
    : team_(&team),
      landmarks_(std::move(landmarks)),
      kernel_(kernel, data.rows, data.rows, team),
      loops_(simd::select<TileKernels<double>>(team.instruction_set())) {
  kernel_.code_targets();
  Matrix gram(width(), width());
  std::vector<double*> columns(width());
  for (Index k = 0; k < width(); ++k) columns[k] = &gram(0, k);
  kernel_.fill(landmarks_, landmarks_, columns.data());
  centre_ = gram.rowwise().mean();
  const double floor = std::max(1e-3 * gram.cwiseAbs().mean(), 1e-100);
  ridge_ = kRidge * gram.diagonal().cwiseAbs().cwiseMax(floor);
  const Cholesky factor(gram, ridge_, team);
  indefinite_ = factor.ridge_grew() && kernel.kind == KernelKind::kPolynomial && kernel.coef0 < 0.0;
  inverse_ = factor.inverse_lower(team);
  pack_inverse();
}

void FeatureMap::pack_inverse() {
  panels_.resize(Team::chunk_count(width(), kWidth));
  team_->for_chunks(width(), kWidth, [&](Index begin, Index depth, int /*worker*/) {
    double* values = panels_[begin / kWidth].reserve(kWidth * depth);
    for (Index k = 0; k < depth; ++k) {
      for (Index lane = 0; lane < kWidth; ++lane) {
        values[(lane - lane % kStrip) * depth + k * kStrip + lane % kStrip] =
            begin + lane < depth ? inverse_(begin + lane, k) : 0.0;
      }
    }
  });
}

void FeatureMap::make(Indices rows, std::span<double* const> out) {
  kernel_.fill(rows, landmarks_, out.data());
  team_->for_chunks(std::ssize(rows), 2 * kBlockRows, [&](Index begin, Index end, int /*worker*/) {
    for (Index i = begin; i < end; ++i) Eigen::Map<Vector>(out[i], width()) -= centre_;
    const std::array<double, std::max(kWidth, kBlockRows)> zeros{};
    alignas(64) std::array<double, kBlockRows * kWidth> block;
    std::array<Row<double>, kBlockRows> heads{};
    // A feature needs only the kernel values up to its own place, so the last go first.
    for (Index p = std::ssize(panels_) - 1; p >= 0; --p) {
      const Index depth = std::min(width(), (p + 1) * kWidth);
      const Panel<double> panel{
          .values = panels_[p].data(), .slots = nullptr, .offsets = zeros.data()};
      for (Index first = begin; first < end; first += kBlockRows) {
        const Index count = std::min(kBlockRows, end - first);
        for (Index r = 0; r < count; ++r) {
          heads[r] = {.columns = nullptr, .values = out[first + r], .size = depth};
        }
        loops_.dense_products(heads.data(), zeros.data(), count, panel, block.data());
        for (Index r = 0; r < count; ++r) {
          std::copy_n(&block[r * kWidth], depth - p * kWidth, out[first + r] + p * kWidth);
        }
      }
    }
  });
}

Vector FeatureMap::kernel_sums(Indices rows, std::span<const double> weights) {
  Vector sums = Vector::Zero(width());
  kernel_.multiply(landmarks_, rows, weights, sums.data());
  return sums;
}

Vector FeatureMap::feature_sums(const Vector& kernel_sums, double total) const {
  Vector sums(width() + 1);
  sums.head(width()) = product(inverse_, kernel_sums - total * centre_);
  sums[width()] = total;
  return sums;
}

Expansion FeatureMap::expand(const Vector& model) const {
  const Vector coefficients = transposed_product(inverse_, model.head(width()));
  return {.coefficients = {coefficients.begin(), coefficients.end()},
          .intercept = model[width()] - coefficients.dot(centre_)};
}

double FeatureMap::ridge_part(const Expansion& expansion) const {
  return ridge_.dot(as_vector(expansion.coefficients).cwiseAbs2());
}

std::vector<double> FeatureMap::scores(const Expansion& expansion, Indices rows) {
  std::vector<double> values(rows.size(), expansion.intercept);
  kernel_.multiply(rows, landmarks_, expansion.coefficients, values.data());
  return values;
}

}  // namespace fairmargin
