// The losses' CUDA kernels, on the emulator, against the CPU's.
#include <numeric>

#include "api/losses.hpp"
#include "emulated_gpu.hpp"
#include "samples.hpp"

namespace fairmargin {
namespace {

using samples::gaussian;

class CudaLoss : public Cuda {
 protected:
  template <class Real>
  void expect_the_cpus_losses(Index size, LossKind kind, double tolerance);
};

template <class Real>
void CudaLoss::expect_the_cpus_losses(Index size, LossKind kind, double tolerance) {
  // Logits off their alignment, ratios backwards, and labels and weights of other types.
  const std::vector<double> noise = gaussian(size + 1, 5);
  const std::vector<Real> logits(noise.begin(), noise.end());
  std::vector<double> ratios(size);
  std::vector<std::int8_t> labels(size);
  std::vector<std::int32_t> weights(size);
  for (Index i = 0; i < size; ++i) {
    ratios[i] = 1.0 + static_cast<double>(i % 7);
    labels[i] = static_cast<std::int8_t>(noise[i] > 0 ? 1 : 0);
    weights[i] = static_cast<std::int32_t>((i + 1) % 3);
  }
  const LossInputs inputs{
      .size = size,
      .logits = {.values = &logits[size % 2],
                 .type = sizeof(Real) == 4 ? NumberType::kFloat32 : NumberType::kFloat64},
      .labels = {.values = labels.data(), .type = NumberType::kInt8},
      .ratios = {.values = &ratios.back(), .stride = -1},
      .weights = {.values = weights.data(), .type = NumberType::kInt32}};
  const auto run = [&](const Execution& execution) {
    std::array<std::vector<Real>, 3> out;
    out.fill(std::vector<Real>(size, -1));
    const double sum = evaluate_loss<Real>(
        inputs, {.kind = kind, .exponent = 0.7, .derivative_scale = 0.5},
        {.losses = out[0].data(), .gradient = out[1].data(), .hessian = out[2].data()}, execution);
    return std::pair(sum, out);
  };
  const auto [expected_sum, expected] = run({});
  const auto [sum, outputs] = run(on_gpu());
  EXPECT_NEAR(sum, expected_sum, tolerance * expected_sum);
  for (int k = 0; k < 3; ++k) expect_near(outputs[k], expected[k], tolerance);
  labels[(size - 1) / 3 * 3] = 2;
  EXPECT_THROW(run(on_gpu()), LabelError);
}

TEST_F(CudaLoss, LossesMatchTheCpuOnAwkwardSizes) {
  for (const auto kind : {LossKind::kFbi, LossKind::kCrossEntropy, LossKind::kFocal}) {
    for (const Index size : {1, 3, 4, 1022, 1025, 8198}) {
      expect_the_cpus_losses<float>(size, kind, 1e-5);
      expect_the_cpus_losses<double>(size, kind, 1e-13);
    }
  }
}

TEST_F(CudaLoss, ALossWithItsOwnPartsNeitherWaitsNorAllocates) {
  // Whole, aligned quads of float32, with soft labels.
  const std::vector<double> noise = gaussian(9000, 5);
  const std::vector<float> logits(noise.begin(), noise.end());
  std::vector<float> labels(logits.size());
  for (std::size_t i = 0; i < labels.size(); ++i) labels[i] = static_cast<float>(i % 5) / 4;
  const LossInputs inputs{.size = std::ssize(logits),
                          .logits = {.values = logits.data(), .type = NumberType::kFloat32},
                          .labels = {.values = labels.data(), .type = NumberType::kFloat32},
                          .ratios = {},
                          .weights = {}};
  const LossOptions options{.class_ratios = {1.5, 9.0}};
  std::vector<float> expected(logits.size()), gradient(logits.size());
  const double sum = evaluate_loss<float>(inputs, options, {.gradient = expected.data()});
  const auto queued_sum = [&] {
    std::vector<double> parts(6);
    evaluate_binary_loss<float>(inputs, options, {.gradient = gradient.data()}, parts, on_gpu());
    return parts[0] + parts[2] + parts[4];
  };
  EXPECT_NEAR(queued_sum(), sum, 1e-6 * sum);
  expect_near(gradient, expected, 1e-5);
  labels[77] = 1.5;
  EXPECT_TRUE(std::isnan(queued_sum()) && std::isnan(gradient[77]) && !std::isnan(gradient[78]));
  EXPECT_EQ(emulator::machine.waits + emulator::machine.allocations, 0U);
}

TEST_F(CudaLoss, TheSoftmaxLossMatchesEachInstructionSet) {
  // By threads and by warps, with the classes together and apart.
  for (const auto& [classes, inner] : {std::pair<Index, Index>{3, 1}, {70, 1}, {5, 19}}) {
    const Index rows = 38;
    const std::vector<double> logits = gaussian(rows * classes, 6);
    std::vector<double> class_ratios(classes);
    std::iota(class_ratios.begin(), class_ratios.end(), 1.0);
    std::vector<std::int64_t> labels(rows);
    for (Index i = 0; i < rows; ++i) labels[i] = i % 9 == 0 ? -1 : 7 * i % classes;
    const auto run = [&, own_classes = classes, own_inner = inner](const Execution& execution) {
      std::vector<double> out(logits.size() + rows, -1.0);
      loss::SoftmaxBatch<double> batch;
      batch.rows = rows;
      batch.classes = own_classes;
      batch.inner = own_inner;
      batch.logits = {.values = logits.data(),
                      .outer_stride = own_classes * own_inner,
                      .class_stride = own_inner,
                      .inner_stride = 1};
      batch.gradient = {.values = &out[rows],
                        .outer_stride = own_classes * own_inner,
                        .class_stride = own_inner,
                        .inner_stride = 1};
      batch.losses = out.data();
      batch.labels = labels.data();
      batch.ignored_label = -1;
      batch.class_ratios = class_ratios.data();
      batch.smoothing = 0.1;
      const double sum = evaluate_softmax_loss(batch, false, {}, execution);
      out.push_back(sum);
      return out;
    };
    for (const InstructionSet set : supported_instruction_sets()) {
      expect_near(run(on_gpu()), run(samples::running_on(1, set)), 1e-12);
    }
    labels.back() = classes;
    EXPECT_THROW(run(on_gpu()), LabelError);
  }
}

}  // namespace
}  // namespace fairmargin
