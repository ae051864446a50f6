// The CUDA kernels' own source, on the emulator, against plain formulas and the CPU back end.
#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>

#include "api/kernel_predictor.hpp"
#include "api/losses.hpp"
#include "data/training_set.hpp"
#include "kernel/feature_kernel.hpp"
#include "open.hpp"
#include "runtime.cuh"
#include "samples.hpp"
#include "svm/cpu_backend.hpp"

namespace fairmargin {
namespace {

using samples::FairTask;
using samples::Features;
using samples::gaussian;

constexpr Kernel kRbf{.gamma = 0.05};
constexpr Kernel kCubic{.kind = KernelKind::kPolynomial, .gamma = 0.05, .coef0 = 1.0};

void never_interrupt() {}

template <class Values>
void expect_near(const Values& values, const Values& expected, double tolerance) {
  ASSERT_EQ(values.size(), expected.size());
  for (std::size_t k = 0; k < values.size(); ++k) {
    ASSERT_NEAR(values[k], expected[k], tolerance * (1.0 + std::abs(expected[k]))) << k;
  }
}

class Cuda : public testing::Test {
 protected:
  void TearDown() override { emulator::machine = {}; }

  [[nodiscard]] Execution on_gpu() const {
    Execution execution;
    execution.accelerator = gpu.get();
    return execution;
  }

  template <class Real>
  std::shared_ptr<const Rows<Real>> rows_of(const Features& features) {
    return std::make_shared<const Rows<Real>>(
        Rows<Real>::read(features.view(), index_range(features.rows), {}, team));
  }

  template <class Real>
  void expect_plain_values(const Kernel& kernel, const Features& left, const Features& right,
                           double tolerance);
  template <class Real>
  void expect_the_cpus_round(Index rows, Index tile_rows, double tolerance);
  template <class Real>
  void expect_the_cpus_losses(Index size, LossKind kind, double tolerance);

  std::unique_ptr<Accelerator> gpu = cuda::open(0, 0);
  Team team{{}};
};

template <class Real>
void Cuda::expect_plain_values(const Kernel& kernel, const Features& left, const Features& right,
                               double tolerance) {
  DualState unused(TrainingSet(FairTask(9, 1, 1, 1.0).problem(), Preparation::kShifted, team), 1.0);
  const auto backend =
      gpu->backend(KernelForm<Real>(kernel, rows_of<Real>(left), rows_of<Real>(right), team),
                   unused, never_interrupt);
  std::vector<Index> targets = index_range(left.rows);
  std::vector<Index> sources = index_range(right.rows);
  std::ranges::reverse(targets);
  std::ranges::rotate(sources, sources.begin() + right.rows / 2);
  const std::vector<double> weights = gaussian(right.rows, 3);
  std::vector<double> sums(left.rows, 5.0);
  backend->kernel().multiply(targets, sources, weights, sums.data());
  std::vector<std::vector<Real>> values(left.rows, std::vector<Real>(right.rows));
  std::vector<Real*> out;
  for (std::vector<Real>& row : values) out.push_back(row.data());
  backend->kernel().fill(targets, sources, out.data());

  for (Index t = 0; t < left.rows; ++t) {
    double sum = 5.0;
    double magnitude = 1.0;
    for (Index s = 0; s < right.rows; ++s) {
      const double value =
          samples::kernel_value(kernel, left.row(targets[t]), right.row(sources[s]));
      ASSERT_NEAR(values[t][s], value, tolerance * (1.0 + std::abs(value)));
      sum += weights[s] * value;
      magnitude += std::abs(weights[s] * value);
    }
    ASSERT_NEAR(sums[t], sum, tolerance * magnitude);
  }
}

TEST_F(Cuda, KernelValuesFollowTheFormulaOnAwkwardSizes) {
  // The last has too many sources for one batch.
  const std::vector<std::tuple<Index, Index, Index, double, double>> shapes{
      {1, 1, 1, 1, 1},       {63, 127, 15, 1, 1},      {65, 129, 17, 1, 0.2},
      {64, 128, 32, 0.1, 1}, {67, 131, 130, 0.3, 0.3}, {9, 5, 700, 0.01, 0.01},
      {3, 4, 2, 0, 0},       {2, 4101, 3, 1, 1}};
  for (const auto& [targets, sources, columns, left_density, right_density] : shapes) {
    SCOPED_TRACE(sources);
    const Features left(targets, columns, left_density, 1);
    const Features right(sources, columns, right_density, 2);
    for (const Kernel& kernel : {kRbf, kCubic}) {
      expect_plain_values<float>(kernel, left, right, 3e-6);
      expect_plain_values<double>(kernel, left, right, 1e-14);
    }
  }
}

// A grid this large has fewer layers than there are panels, so each block takes several.
TEST_F(Cuda, ScoresOfManyRowsMatchTheCpu) {
  const Features support(4096, 2, 1.0, 1);
  const Features rows(4300, 2, 1.0, 2);
  const std::vector<double> weights = gaussian(support.rows, 3);
  expect_near(kernel_scores(kCubic, support.view(), weights, rows.view(), on_gpu()),
              kernel_scores(kCubic, support.view(), weights, rows.view()), 1e-11);
}

// So many entries that they are uploaded in parts, and packed a panel at a time.
TEST_F(Cuda, ScoresOfWideRowsMatchTheCpu) {
  const Features support(131, 20'000, 0.25, 1);
  const std::vector<double> weights = gaussian(support.rows, 3);
  const Features rows(2, support.columns, 0.25, 2);
  const Kernel kernel{.gamma = 1e-4};
  expect_near(kernel_scores(kernel, support.view(), weights, rows.view(), on_gpu()),
              kernel_scores(kernel, support.view(), weights, rows.view()), 1e-11);
}

TEST_F(Cuda, NearRowsFarFromTheOriginKeepTheirDigits) {
  for (const double density : {1.0, 0.2}) {
    Features features(21, 10, density);
    for (double& value : features.values) value = std::round(8 * value) / 8;
    for (Index i = 0; i < features.rows; i += 2) features.values[i * features.columns] += 1e5;
    expect_plain_values<float>(kRbf, features, features, 3e-6);
    expect_plain_values<double>(kRbf, features, features, 1e-14);
  }
}

/// What one back end makes of each step of a round.
template <class Real>
struct Round {
  Round(Backend<Real>& backend, DualState& state, Index tile_rows) : active(state) {
    const std::vector<double> responses = gaussian(3 * state.size(), 4);
    const std::vector<double> multipliers{0.3, 0.0, -0.2};
    backend.set_responses(responses);
    backend.take_over(active);
    SparseVector changes;
    for (Index i = 0; i < state.size(); i += 61) {
      state.beta[i] = state.signs[i] * (i % 2 == 0 ? 1.0 : 0.5);
      changes.add(i, state.beta[i]);
    }
    backend.update_scores(changes.rows, changes);
    measured = backend.measure(active, multipliers);
    violators = backend.worst_violators(active, measured.violation, changes.rows, 40);
    backend.hand_back(active);

    const Index stride = Team::chunk_count(tile_rows, kTilePadding) * kTilePadding;
    std::vector<Real> factors(2 * stride), residuals(stride);
    std::vector<Real> rise_penalties(stride, kPenaltyAtBound<Real>),
        fall_penalties = rise_penalties;
    for (Index i = 0; i < tile_rows; ++i) {
      factors[i] = static_cast<Real>(0.01 * responses[i]);
      factors[stride + i] = static_cast<Real>(0.01 * responses[i + 1]);
      residuals[i] = static_cast<Real>(active.residuals()[i]);
      if (state.can_rise(i)) rise_penalties[i] = 0;
      if (state.can_fall(i)) fall_penalties[i] = 0;
    }
    backend.load_tile(index_range(tile_rows), factors, stride);
    steps = backend.pair_steps({.size = stride,
                                .kernel = nullptr,
                                .diagonal = nullptr,
                                .lower = state.lower.data(),
                                .upper = state.upper.data(),
                                .beta = state.beta.data(),
                                .residuals = residuals.data(),
                                .rise_penalties = rise_penalties.data(),
                                .fall_penalties = fall_penalties.data()},
                               0.01, 12);
    const Real* last_row = backend.tile_values() + (tile_rows - 1) * stride;
    tile_outputs.assign(last_row, last_row + tile_rows);
    tile_outputs.insert(tile_outputs.end(), residuals.begin(), residuals.begin() + tile_rows);
    tile_outputs.push_back(backend.tile_diagonal(tile_rows - 1));
  }

  ActiveSet active;
  Measurement measured;
  Violators violators;
  Index steps = 0;
  std::vector<double> tile_outputs;
};

template <class Real>
void Cuda::expect_the_cpus_round(Index rows, Index tile_rows, double tolerance) {
  SCOPED_TRACE(rows);
  const FairTask task(rows, 5, 1, 1.0);
  DualState state(TrainingSet(task.problem(), Preparation::kNoFeatures, team), 1.0);
  DualState cpu_state = state;
  const auto features = rows_of<Real>(task.features);
  CpuBackend<Real> cpu(std::make_unique<FeatureKernel<Real>>(kRbf, features, features, team),
                       cpu_state, 0.0, team);
  const Round<Real> expected(cpu, cpu_state, tile_rows);
  const Round<Real> round(
      *gpu->backend(KernelForm<Real>(kRbf, features, features, team), state, never_interrupt),
      state, tile_rows);

  EXPECT_NEAR(round.measured.violation.width(), expected.measured.violation.width(), tolerance);
  EXPECT_NEAR(round.measured.total, expected.measured.total, tolerance * rows);
  EXPECT_EQ(round.measured.free_count, expected.measured.free_count);
  expect_near(round.active.residuals(), expected.active.residuals(), tolerance);
  expect_near(state.scores, cpu_state.scores, tolerance);
  for (int side = 0; side < 2; ++side) {
    // The CPU's sample may cut its list short, and a bucket may hide a row from the GPU.
    const std::set<Index> found(round.violators[side].begin(), round.violators[side].end());
    EXPECT_EQ(found.size(), round.violators[side].size());
    EXPECT_LE(std::ranges::count_if(expected.violators[side],
                                    [&](Index position) { return !found.contains(position); }),
              rows > 2048 ? 1 : 0);
    EXPECT_TRUE(std::ranges::none_of(found, [](Index position) { return position % 61 == 0; }));
  }
  EXPECT_EQ(round.steps, expected.steps);
  expect_near(state.beta, cpu_state.beta, tolerance);
  expect_near(round.tile_outputs, expected.tile_outputs, tolerance);
}

TEST_F(Cuda, EachStepOfARoundMatchesTheCpu) {
  for (const auto& [rows, tile_rows] :
       {std::pair{7, 7}, std::pair{33, 33}, std::pair{513, 257}, std::pair{4500, 600}}) {
    expect_the_cpus_round<float>(rows, tile_rows, 1e-4);
    expect_the_cpus_round<double>(rows, tile_rows, 1e-11);
  }
}

TEST_F(Cuda, SmallFitsAndTheirScoresMatchTheCpu) {
  for (const double density : {1.0, 0.2}) {
    const FairTask task(91, 9, 3, 20.0, density);
    KernelSvmSettings settings;
    settings.kernel = density == 1.0 ? kRbf : kCubic;
    settings.tolerance = 1e-8;
    const Problem problem = task.problem(density == 1.0 ? 0.05 : 0.0);
    const KernelSvmResult expected = fit_kernel_svm(problem, settings);
    const KernelSvmResult result = fit_kernel_svm(problem, settings, on_gpu());
    EXPECT_EQ(result.certificate.status, Status::kOptimal);
    expect_near(result.scores, expected.scores, 1e-6);
    const MatrixView view = task.features.view();
    expect_near(kernel_scores(settings.kernel, view, result.coefficients, view, on_gpu()),
                kernel_scores(settings.kernel, view, result.coefficients, view), 1e-11);
  }
}

// Too many rows for one tile, so it chooses working sets, shrinks and restores.
TEST_F(Cuda, AFitInFloat32MatchesTheCpuAndKeepsItsTilesOnTheDevice) {
  const FairTask task(1601, 3, 2, 0.5);
  KernelSvmSettings settings;
  settings.kernel = kRbf;
  const KernelSvmResult expected = fit_kernel_svm(task.problem(), settings);
  const KernelSvmResult result = fit_kernel_svm(task.problem(), settings, on_gpu());
  EXPECT_EQ(result.certificate.status, Status::kOptimal);
  EXPECT_FALSE(result.used_float64);
  EXPECT_NEAR(result.certificate.objective, expected.certificate.objective,
              1e-4 * expected.certificate.objective);
  expect_near(result.scores, expected.scores, 1e-2);
  EXPECT_LT(emulator::machine.downloaded_bytes, sizeof(float) * 512 * 512);
}

template <class Real>
void Cuda::expect_the_cpus_losses(Index size, LossKind kind, double tolerance) {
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

TEST_F(Cuda, LossesMatchTheCpuOnAwkwardSizes) {
  for (const auto kind : {LossKind::kFbi, LossKind::kCrossEntropy, LossKind::kFocal}) {
    for (const Index size : {1, 3, 4, 1022, 1025, 8198}) {
      expect_the_cpus_losses<float>(size, kind, 1e-5);
      expect_the_cpus_losses<double>(size, kind, 1e-13);
    }
  }
}

TEST_F(Cuda, ALossWithItsOwnPartsNeitherWaitsNorAllocates) {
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

TEST_F(Cuda, TheSoftmaxLossMatchesEachInstructionSet) {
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

TEST_F(Cuda, APredictorKeepsItsSupportVectorsAndItsMemory) {
  const Features support(200, 40, 1.0, 1);
  const Features rows(3, 40, 1.0, 2);
  const std::vector<double> weights = gaussian(2 * support.rows, 3);
  const std::vector<double> intercepts{0.5, -1.0};
  const KernelPredictor predictor(kRbf, support.view(), false, on_gpu());
  std::ignore = predictor.scores(weights, intercepts, Features(5, 40).view(), on_gpu());
  emulator::machine.allocations = emulator::machine.uploaded_bytes = 0;
  expect_near(
      predictor.scores(weights, intercepts, rows.view(), on_gpu()),
      KernelPredictor(kRbf, support.view(), false, {}).scores(weights, intercepts, rows.view(), {}),
      1e-12);
  EXPECT_EQ(emulator::machine.allocations, 0U);
  EXPECT_LT(emulator::machine.uploaded_bytes, support.values.size() * sizeof(double) / 5);
}

TEST_F(Cuda, AMissingOrOldGpuIsNamed) {
  const auto reason = [](int device) -> std::string {
    try {
      cuda::open(device, 0);
    } catch (const cuda::Unavailable& error) {
      return error.what();
    }
    return {};
  };
  EXPECT_TRUE(reason(1).starts_with("There is no CUDA device 1"));
  emulator::machine.compute_capability = 7;
  EXPECT_TRUE(reason(0).starts_with("The CUDA device is older"));
  emulator::machine.driver = cudaErrorNoDevice;
  EXPECT_TRUE(reason(0).starts_with("There is no CUDA device 0"));
  emulator::machine.driver = cudaErrorInsufficientDriver;
  EXPECT_TRUE(reason(0).starts_with("There is no NVIDIA driver"));
}

TEST_F(Cuda, TooLittleMemoryIsAnErrorThatLeaksNone) {
  const FairTask task(60, 4, 2, 1.0);
  for (const std::size_t bytes : {0, 3000, 8000, 30'000}) {
    emulator::machine.free_bytes = bytes;
    try {
      fit_kernel_svm(task.problem(), {}, on_gpu());
      ADD_FAILURE() << "It fitted in " << bytes;
    } catch (const std::bad_alloc& error) {
      EXPECT_TRUE(std::string(error.what()).starts_with("The GPU has too little free memory"));
    }
    EXPECT_EQ(emulator::machine.free_bytes, bytes);
  }
}

TEST_F(Cuda, WhatHasNoKernelsIsRefused) {
  const FairTask task(20, 2, 2, 1.0);
  KernelSvmSettings settings;
  settings.landmarks = 5;
  EXPECT_THROW(fit_kernel_svm(task.problem(), settings, on_gpu()), std::invalid_argument);
  settings = {};
  settings.kernel.kind = KernelKind::kLinear;
  EXPECT_THROW(fit_kernel_svm(task.problem(), settings, on_gpu()), std::invalid_argument);
}

TEST_F(Cuda, AnUploadsSourceMayChangeAtOnceAndOnlyALargeOneWaits) {
  for (const Index count : {100, 1'000'000}) {
    const cuda::Stream stream(nullptr);
    cuda::Buffer<int> buffer;
    std::vector<int> values(count, 7);
    emulator::machine.waits = 0;
    buffer.assign(values, stream);
    EXPECT_EQ(emulator::machine.waits, count == 100 ? 0U : 1U);
    std::ranges::fill(values, 8);
    EXPECT_EQ(stream.download(buffer.data(), count), std::vector<int>(count, 7));
  }
}

TEST_F(Cuda, StagedUploadsAreBoundedAndOutliveTheirCopies) {
  cuda::Buffer<char> buffer;
  const std::vector<char> values(400'000);
  {
    const cuda::Stream stream(nullptr);
    emulator::machine.waits = 0;
    for (int k = 0; k < 4; ++k) buffer.assign(values, stream);
    EXPECT_EQ(emulator::machine.waits, 1U);  // at the third, which passes a megabyte
  }
  EXPECT_EQ(emulator::machine.waits, 2U);
}

TEST(Emulator, ExposesASourceThatChangesBeforeTheWait) {
  cuda::Buffer<int> buffer;
  for (const int later : {1, 2}) {
    int value = 1;
    ASSERT_EQ(
        cudaMemcpyAsync(buffer.reserve(1), &value, sizeof value, cudaMemcpyHostToDevice, nullptr),
        cudaSuccess);
    value = later;
    EXPECT_EQ(cudaStreamSynchronize(nullptr), later == 1 ? cudaSuccess : cudaErrorIllegalState);
  }
}

TEST(Emulator, ExposesMissingAndDivergentBarriers) {
  const cudaLaunchConfig_t config{.gridDim = dim3(2), .blockDim = dim3(64)};
  const auto stale_reads = [&](bool with_barrier) {
    std::array<std::array<bool, 64>, 2> written{};
    int stale = 0;
    const auto kernel = [&] {
      written[blockIdx.x][threadIdx.x] = true;
      if (with_barrier) __syncthreads();
      stale += written[blockIdx.x][0] ? 0 : 1;
    };
    EXPECT_EQ(emulator::run_grid(config, kernel), cudaSuccess);
    return stale;
  };
  EXPECT_EQ(stale_reads(true), 0);
  EXPECT_EQ(stale_reads(false), 63);
  const auto divergent = [] {
    if (threadIdx.x < 32) __syncthreads();
  };
  EXPECT_EQ(emulator::run_grid(config, divergent), cudaErrorLaunchFailure);
}

}  // namespace
}  // namespace fairmargin
