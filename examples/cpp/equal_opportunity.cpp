// Fits an RBF SVM with and without equal opportunity, and compares the groups on fresh rows.
#include <array>
#include <cmath>
#include <cstdint>
#include <fairmargin/kernel_svm.hpp>
#include <iostream>
#include <random>
#include <vector>

namespace {

using fairmargin::Index;

struct Data {
  std::vector<double> values;  // two a row
  std::vector<std::int8_t> signs;
  std::array<std::vector<Index>, 2> positives;  // each group's positive rows

  [[nodiscard]] fairmargin::DenseView<double> features() const {
    return {.values = values.data(), .rows = std::ssize(signs), .columns = 2, .row_stride = 2};
  }
};

/// The task of Donini et al.: group 1 has few positives, and they lie near the negatives.
Data draw(std::mt19937& random) {
  Data data;
  const auto add = [&](int group, std::int8_t sign, int count, double x, double y,
                       double variance) {
    std::normal_distribution<double> noise(0.0, std::sqrt(variance));
    for (int i = 0; i < count; ++i) {
      if (sign > 0) data.positives[group].push_back(std::ssize(data.signs));
      data.values.push_back(x + noise(random));
      data.values.push_back(y + noise(random));
      data.signs.push_back(sign);
    }
  };
  add(0, 1, 1000, -1.0, -1.0, 0.8);
  add(0, -1, 1000, 1.0, 1.0, 0.8);
  add(1, 1, 200, 0.5, -0.5, 0.5);
  add(1, -1, 1000, 0.5, 0.5, 0.5);
  return data;
}

/// Prints and returns the gap between the groups' true positive rates on `test`.
double report(const char* title, const fairmargin::Kernel& kernel, const Data& train,
              const fairmargin::KernelSvmResult& model, const Data& test) {
  const std::vector<double> sums =
      fairmargin::kernel_scores(kernel, train.features(), model.coefficients, test.features());
  const auto rate = [&](const std::vector<Index>& rows) {
    double hits = 0.0;
    for (const Index row : rows) hits += sums[row] + model.intercept > 0.0 ? 1.0 : 0.0;
    return hits / static_cast<double>(rows.size());
  };
  const double gap = std::abs(rate(test.positives[0]) - rate(test.positives[1]));
  std::cout << title << ": objective " << model.certificate.objective << ", duality gap "
            << model.certificate.duality_gap << ", TPR gap " << gap << '\n';
  return gap;
}

}  // namespace

int main() {
  std::mt19937 random(0);
  const Data train = draw(random), test = draw(random);
  const std::vector<double> costs(train.signs.size(), 0.1);
  fairmargin::KernelSvmSettings settings;
  settings.kernel.gamma = 0.1;

  fairmargin::Problem problem{
      .features = train.features(), .signs = train.signs, .costs = costs, .constraints = {}};
  const auto plain = fairmargin::fit_kernel_svm(problem, settings).front();

  // Equal opportunity is one band of two means: each group's mean score on its positives.
  std::vector<Index> starts{0}, rows;
  std::vector<double> coefficients;
  for (const std::vector<Index>& group : train.positives) {
    rows.insert(rows.end(), group.begin(), group.end());
    coefficients.resize(rows.size(), 1.0 / static_cast<double>(group.size()));
    starts.push_back(std::ssize(rows));
  }
  const std::vector<Index> band_starts{0, 2};
  problem.constraints = {
      .starts = starts, .rows = rows, .coefficients = coefficients, .band_starts = band_starts};
  const auto fair = fairmargin::fit_kernel_svm(problem, settings).front();

  const double plain_gap = report("plain", settings.kernel, train, plain, test);
  const double fair_gap = report("fair", settings.kernel, train, fair, test);
  return fair.certificate.status == fairmargin::Status::kOptimal && fair_gap < plain_gap ? 0 : 1;
}
