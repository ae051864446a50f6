#include <cmath>
#include <cstdint>
#include <memory>

#include "linear/rows/local_rows.hpp"
#include "rates/rates.hpp"

namespace fairmargin {
namespace {

class LocalRatePasses final : public RatePasses {
 public:
  explicit LocalRatePasses(RowSweep& sweep) : sweep_(&sweep), data_(&sweep.data()) {}

  PassSums rate_sums(const Vector& model, double bandwidth, Detail detail) override {
    if (costs_.size() == 0) prepare();
    const Index means = std::ssize(data_->means);
    PassSums totals = PassSums::empty(sweep_->width(), means, std::min(detail, Detail::kGradients));
    const Curvature curvature = detail == Detail::kFullMetric       ? Curvature::kFull
                                : detail == Detail::kDiagonalMetric ? Curvature::kDiagonal
                                                                    : Curvature::kNone;
    const Index gradients = totals.class_gradients.cols() + Index{curvature != Curvature::kNone};
    Sums sums = sweep_->run(gradients, curvature, [&](const RowBlock& block, Sums& part) {
      sum_block(block, model, bandwidth, curvature, part);
    });
    totals.class_gradients = std::move(sums.vectors);
    totals.metric = std::move(sums.curvature);
    // The last task is the classes' histogram.
    sweep_->team().for_each(means + 1, [&](Index k, int /*worker*/) {
      if (k < means) return sum_mean(k, totals);
      double* by_class = &totals.histogram(0, means);
      for (Index i = 0; i < data_->size(); ++i) {
        by_class[bins_[i] + Index{data_->signs[i] > 0} * ScoreHistogram::kBins] += costs_[i];
      }
    });
    return totals;
  }

 private:
  void prepare() {
    costs_ = sweep_->costs();
    // The FBI-loss weighs a row on the boundary, where q = 1/2, by this much more.
    for (Index i = 0; i < std::ssize(data_->strengths); ++i) {
      costs_[i] *= std::exp(0.5 * data_->strengths[i]);
    }
    densities_.resize(data_->size());
    bins_.resize(data_->size());
  }

  void sum_block(const RowBlock& block, const Vector& model, double bandwidth, Curvature curvature,
                 Sums& sums) {
    using Values = Eigen::Array<double, Eigen::Dynamic, 1, Eigen::ColMajor, kRowsInBlock>;
    // So far out, a row's slope is nothing. The limit keeps its square finite.
    constexpr double kFurthest = 1e30;
    const RowKernels& kernels = sweep_->kernels();
    BlockValues margins;
    kernels.margins(block, model.data(), margins.data());
    const Values scaled =
        (head(margins.data(), block).array() * (1.0 / bandwidth)).min(kFurthest).max(-kFurthest);
    const Values roots = (1.0 + scaled.square()).rsqrt();
    for (Index i = 0; i < block.count; ++i) {
      const Index bin = ScoreHistogram::bin_of(block.signs[i] * scaled[i] * roots[i]);
      bins_[block.first + i] = static_cast<std::uint8_t>(bin);
    }
    if (sums.vectors.cols() == 0) return;
    auto densities = densities_.segment(block.first, block.count).array();
    densities = roots.cube();
    BlockValues padded{};
    Eigen::Map<Eigen::ArrayXd> weights(padded.data(), block.count);
    weights = densities * costs_.segment(block.first, block.count).array();
    kernels.add_rows(block, padded.data(), sums.vectors.data(), sweep_->width());
    if (curvature == Curvature::kNone) return;
    sweep_->add_curvature(block, padded.data(), curvature, sums);
    weights *= head(margins.data(), block).array();
    kernels.add_rows(block, padded.data(), &sums.vectors(0, 2), 0);
  }

  void sum_mean(Index k, PassSums& totals) const {
    const ScoreMean& mean = data_->means[k];
    for (std::size_t entry = 0; entry < mean.rows.size(); ++entry) {
      totals.histogram(bins_[mean.rows[entry]], k) += mean.coefficients[entry];
    }
    if (totals.mean_gradients.cols() == 0) return;
    // Summed apart, since neighbouring columns may share a cache line.
    Vector gradient = Vector::Zero(sweep_->width());
    double total = 0.0;
    for (std::size_t entry = 0; entry < mean.rows.size(); ++entry) {
      const double weight = mean.coefficients[entry] * densities_[mean.rows[entry]];
      add_scaled((*data_->rows)[mean.rows[entry]], weight, gradient.data());
      total += weight;
    }
    gradient[gradient.size() - 1] = total;
    totals.mean_gradients.col(k) = gradient;
  }

  RowSweep* sweep_;
  const TrainingSet* data_;
  // One for each row:
  Vector costs_;
  Vector densities_;
  std::vector<std::uint8_t> bins_;
};

}  // namespace

std::unique_ptr<RatePasses> local_rate_passes(RowSweep& sweep) {
  return std::make_unique<LocalRatePasses>(sweep);
}

}  // namespace fairmargin
