#include <benchmark/benchmark.h>

#include <random>
#include <vector>

#include "fairmargin/loss.hpp"

namespace fairmargin {
namespace {

/// Arguments: rows, instruction set, threads, and whether to write the Hessian too.
template <class Real, LossKind kKind>
void loss_and_gradient(benchmark::State& state) {
  const Index size = state.range(0);
  Execution execution;
  execution.instruction_set = static_cast<InstructionSet>(state.range(1));
  execution.threads = static_cast<int>(state.range(2));

  std::mt19937 generator(0);  // NOLINT(bugprone-random-generator-seed): runs are repeatable
  std::normal_distribution<Real> normal(0, 3);
  std::vector<Real> logits(size), labels(size), ratios(size), gradient(size), hessian(size);
  for (Index i = 0; i < size; ++i) {
    logits[i] = normal(generator);
    labels[i] = generator() % 10 == 0 ? 1 : 0;
    ratios[i] = 1 + (8 * labels[i]);
  }
  constexpr auto kType = sizeof(Real) == 4 ? NumberType::kFloat32 : NumberType::kFloat64;
  const LossInputs inputs{.size = size,
                          .logits = {.values = logits.data(), .type = kType},
                          .labels = {.values = labels.data(), .type = kType},
                          .ratios = {.values = ratios.data(), .type = kType},
                          .weights = {}};
  const LossOutputs<Real> outputs{.gradient = gradient.data(),
                                  .hessian = state.range(3) != 0 ? hessian.data() : nullptr};
  for ([[maybe_unused]] auto iteration : state) {
    benchmark::DoNotOptimize(evaluate_loss(inputs, {.kind = kKind}, outputs, execution));
  }
  state.counters["per_row"] =
      benchmark::Counter(static_cast<double>(size), benchmark::Counter::kIsIterationInvariantRate |
                                                        benchmark::Counter::kInvert);
}

void cases(benchmark::internal::Benchmark* family) {
  constexpr Index kInCache = 16'384;
  constexpr Index kInMemory = 8'000'000;
  family->ArgNames({"rows", "set", "threads", "hessian"})->UseRealTime();
  for (const InstructionSet set : supported_instruction_sets()) {
    family->Args({kInCache, static_cast<Index>(set), 1, 0});
  }
  const auto best = static_cast<Index>(supported_instruction_sets().back());
  family->Args({kInCache, best, 1, 1});
  family->Args({kInMemory, best, 1, 0})->Args({kInMemory, best, 2, 0});
}

BENCHMARK(loss_and_gradient<float, LossKind::kFbi>)->Apply(cases);
BENCHMARK(loss_and_gradient<double, LossKind::kFbi>)->Apply(cases);
BENCHMARK(loss_and_gradient<float, LossKind::kFocal>)->Apply(cases);
BENCHMARK(loss_and_gradient<float, LossKind::kCrossEntropy>)->Apply(cases);

}  // namespace
}  // namespace fairmargin
