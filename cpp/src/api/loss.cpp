#include "fairmargin/loss.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "api/accelerator.hpp"
#include "api/losses.hpp"
#include "base/simd/aligned.hpp"
#include "base/simd/dispatch.hpp"
#include "base/team.hpp"
#include "loss/kernels.hpp"

namespace fairmargin {
namespace {

// Fewer rows than this take less time than starting a thread does.
constexpr Index kRowsPerThread = 131'072;

/// Depends on the size alone, so that the order of the sum does too. Long chunks keep threads from
/// first touching the same huge page of a fresh output, which each of them would then clear.
Index chunk_rows(Index size) {
  constexpr Index kShortest = 65'536;
  return kShortest * std::clamp<Index>(size / (16 * kShortest), 1, 8);
}

Execution limited_to(Index elements, Execution execution) {
  execution.threads = static_cast<int>(
      std::min<Index>(execution.threads, std::max<Index>(1, elements / kRowsPerThread)));
  return execution;
}

/// 1 where there is nothing to take the mean of.
template <class Real>
double mean_divisor(const loss::SoftmaxBatch<Real>& batch) {
  if (!batch.labels) return static_cast<double>(std::max<Index>(batch.rows, 1));
  std::vector<Index> counts(batch.classes + 1);  // the first is of the labels that are no class
  for (Index row = 0; row < batch.rows; ++row) ++counts[batch.class_of(row) + 1];
  double total = 0.0;
  for (Index k = 0; k < batch.classes; ++k) {
    if (k == batch.ignored_label || counts[k + 1] == 0) continue;
    total +=
        static_cast<double>(counts[k + 1]) * (batch.class_weights ? batch.class_weights[k] : 1);
  }
  return total > 0.0 ? total : 1.0;
}

template <class Real>
std::string type_name() {  // NOLINT(modernize-use-string-view): callers concatenate it
  return sizeof(Real) == 4 ? "float32" : "float64";
}

template <class Real>
[[noreturn]] void refuse_ratios() {
  throw std::invalid_argument("ratios must be positive, not NaN, and within the finite range of " +
                              type_name<Real>() + ".");
}

template <class Real>
loss::Settings<Real> settings_from(const LossOptions& options) {
  const auto is_within = [](double value, double lowest) {
    return value >= lowest && value <= std::numeric_limits<Real>::max();
  };
  // The bound leaves room for the focal loss's 2α + 1.
  if (!is_within(4 * options.exponent, 0.0)) {
    throw std::invalid_argument(std::string(options.kind == LossKind::kFocal ? "alpha" : "xi") +
                                " must be finite and not negative.");
  }
  for (const double ratio : options.class_ratios) {
    if (!is_within(ratio, std::numeric_limits<Real>::min())) refuse_ratios<Real>();
  }
  if (!is_within(options.derivative_scale, std::numeric_limits<Real>::min())) {
    throw std::invalid_argument("The total weight is outside the range of " + type_name<Real>() +
                                ". Rescale the weights.");
  }
  return {.kind = options.kind,
          .hessian = options.hessian,
          .exponent = static_cast<Real>(options.exponent),
          .negative_ratio = static_cast<Real>(options.class_ratios[0]),
          .positive_ratio = static_cast<Real>(options.class_ratios[1]),
          .derivative_scale = static_cast<Real>(options.derivative_scale)};
}

/// The order of the checks is fixed, so that the message does not depend on the threads.
template <class Real>
void throw_for(const std::vector<loss::Faults>& faults, LossKind kind, Index classes = 0) {
  const auto found = [&](bool loss::Faults::* fault) { return std::ranges::any_of(faults, fault); };
  if (found(&loss::Faults::weight)) {
    throw std::invalid_argument("The weights must not be negative, NaN or infinite in " +
                                type_name<Real>() + ".");
  }
  if (found(&loss::Faults::logit)) {
    throw std::invalid_argument(classes > 0 ? "The logits contain NaN, or a row that is all -inf."
                                            : "The logits contain NaN.");
  }
  if (found(&loss::Faults::label) && classes > 0) {
    throw LabelError("Each target must be a class from 0 to " + std::to_string(classes - 1) +
                     ", or else probabilities that add up to 1.");
  }
  if (found(&loss::Faults::label)) {
    throw LabelError(std::string("The labels must be 0 or 1") +
                     (kind == LossKind::kFocal ? "" : ", or between") +
                     ", but there is another value or NaN among them.");
  }
  if (found(&loss::Faults::ratio)) refuse_ratios<Real>();
  if (found(&loss::Faults::overflow)) {
    throw std::invalid_argument(
        kind == LossKind::kFbi
            ? "ratios ** xi is outside the range of " + type_name<Real>() + ". Lower xi."
            : "ratios * weights overflows " + type_name<Real>() + ". Scale them down.");
  }
}

}  // namespace

template <class Real>
double evaluate_binary_loss(const LossInputs& inputs, const LossOptions& options,
                            const LossOutputs<Real>& outputs, std::span<double> parts,
                            const Execution& execution) {
  if (inputs.size < 0 || (inputs.size > 0 && !(inputs.logits.values && inputs.labels.values))) {
    throw std::invalid_argument("A loss needs logits and labels.");
  }
  const loss::Settings<Real> settings = settings_from<Real>(options);
  if (execution.accelerator) {
    loss::Faults faults;
    const double sum =
        execution.accelerator->evaluate_loss(inputs, settings, outputs, parts, faults);
    throw_for<Real>({faults}, options.kind);
    return sum;
  }
  const auto kernels = simd::select<loss::Kernels<Real>>(execution.instruction_set);

  Team team(limited_to(inputs.size, execution));

  const Index chunk = chunk_rows(inputs.size);
  std::vector<double> sums(Team::chunk_count(inputs.size, chunk));
  std::vector<loss::Faults> faults(sums.size());
  team.for_chunks(inputs.size, chunk, [&](Index begin, Index end, int /*worker*/) {
    const Index task = begin / chunk;
    sums[task] = kernels.evaluate(inputs, settings, outputs, begin, end, faults[task]);
  });
  throw_for<Real>(faults, options.kind);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

template <class Real>
double evaluate_loss(const LossInputs& inputs, const LossOptions& options,
                     const LossOutputs<Real>& outputs, const Execution& execution) {
  return evaluate_binary_loss(inputs, options, outputs, {}, execution);
}

template <class Real>
double evaluate_softmax_loss(loss::SoftmaxBatch<Real> batch, bool is_mean, std::span<double> parts,
                             const Execution& execution) {
  const double divisor = is_mean && !execution.accelerator ? mean_divisor(batch) : 1.0;
  batch.derivative_scale =
      settings_from<Real>(
          {.exponent = batch.exponent, .derivative_scale = batch.derivative_scale / divisor})
          .derivative_scale;
  if (batch.rows == 0) return 0.0;
  if (batch.classes < 1) throw std::invalid_argument("The logits have no classes.");
  if (execution.accelerator) {
    loss::Faults faults;
    const double sum = execution.accelerator->evaluate_loss(batch, parts, faults);
    throw_for<Real>({faults}, LossKind::kFbi, batch.classes);
    return sum;
  }
  const auto kernels = simd::select<loss::SoftmaxKernels<Real>>(execution.instruction_set);
  Team team(limited_to(batch.rows * batch.classes, execution));
  constexpr Index kWidestVector = 16;
  const Index chunk = kWidestVector * Team::chunk_count(chunk_rows(batch.rows * batch.classes),
                                                        kWidestVector * batch.classes);
  std::vector<double> sums(Team::chunk_count(batch.rows, chunk));
  std::vector<loss::Faults> faults(sums.size());
  std::vector<simd::AlignedBuffer<Real>> scratch(team.size());
  team.for_chunks(batch.rows, chunk, [&](Index begin, Index end, int worker) {
    Real* own = scratch[worker].reserve(kernels.scratch_size(batch));
    sums[begin / chunk] = kernels.evaluate(batch, begin, end, own, faults[begin / chunk]);
  });
  throw_for<Real>(faults, LossKind::kFbi, batch.classes);
  return std::accumulate(sums.begin(), sums.end(), 0.0) / divisor;
}

template double evaluate_softmax_loss(loss::SoftmaxBatch<float>, bool, std::span<double>,
                                      const Execution&);
template double evaluate_softmax_loss(loss::SoftmaxBatch<double>, bool, std::span<double>,
                                      const Execution&);
template double evaluate_binary_loss(const LossInputs&, const LossOptions&,
                                     const LossOutputs<float>&, std::span<double>,
                                     const Execution&);
template double evaluate_binary_loss(const LossInputs&, const LossOptions&,
                                     const LossOutputs<double>&, std::span<double>,
                                     const Execution&);
template double evaluate_loss(const LossInputs&, const LossOptions&, const LossOutputs<float>&,
                              const Execution&);
template double evaluate_loss(const LossInputs&, const LossOptions&, const LossOutputs<double>&,
                              const Execution&);

}  // namespace fairmargin
