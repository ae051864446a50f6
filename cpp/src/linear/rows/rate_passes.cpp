#include <cmath>
#include <memory>
#include <numbers>

#include "linear/rows/local_rows.hpp"

namespace fairmargin {
namespace {

class LocalRatePasses final : public RatePasses {
 public:
  explicit LocalRatePasses(RowSweep& sweep) : sweep_(&sweep), data_(&sweep.data()) {}

  double score_spread(const Vector& model) override {
    const std::vector<double> values = sweep_->scores(model);
    const Vector shares = as_vector(data_->costs) / as_vector(data_->costs).sum();
    const double mean = shares.dot(as_vector(values));
    return std::sqrt(shares.dot((as_vector(values).array() - mean).square().matrix()));
  }

  std::vector<Rates> rates_of_each(const std::vector<Vector>& models) override {
    std::vector<Rates> all;
    for (const Vector& model : models) all.push_back(measure_rates(*data_, sweep_->scores(model)));
    return all;
  }

  LinearisedRates linearised_rates(const Vector& model, double bandwidth) override {
    const std::vector<double> scores = sweep_->scores(model);
    Matrix gradients(sweep_->width(), std::ssize(data_->means));
    sweep_->team().for_each(gradients.cols(), [&](Index k, int /*worker*/) {
      gradients.col(k) = smoothed_gradient(data_->means[k], scores, bandwidth);
    });
    return {.rates = measure_rates(*data_, scores), .gradients = std::move(gradients)};
  }

 private:
  [[nodiscard]] Vector smoothed_gradient(const ScoreMean& mean, const std::vector<double>& scores,
                                         double bandwidth) const {
    Vector gradient = Vector::Zero(sweep_->width());
    for (std::size_t entry = 0; entry < mean.rows.size(); ++entry) {
      const double score = scores[mean.rows[entry]];
      // A density with heavy tails, so that a group with no row near the boundary has a gradient.
      const double spread = bandwidth * bandwidth + score * score;
      const double density =
          2 / std::numbers::pi * bandwidth * bandwidth * bandwidth / (spread * spread);
      add_scaled((*data_->rows)[mean.rows[entry]], mean.coefficients[entry] * density,
                 gradient.data());
      gradient[gradient.size() - 1] += mean.coefficients[entry] * density;
    }
    return gradient;
  }

  RowSweep* sweep_;
  const TrainingSet* data_;
};

}  // namespace

std::unique_ptr<RatePasses> local_rate_passes(RowSweep& sweep) {
  return std::make_unique<LocalRatePasses>(sweep);
}

}  // namespace fairmargin
