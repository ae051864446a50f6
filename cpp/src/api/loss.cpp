#include "fairmargin/loss.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "api/accelerator.hpp"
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
void throw_for(const std::vector<loss::Faults>& faults, LossKind kind) {
  const auto found = [&](bool loss::Faults::* fault) { return std::ranges::any_of(faults, fault); };
  if (found(&loss::Faults::weight)) {
    throw std::invalid_argument("The weights must not be negative, NaN or infinite in " +
                                type_name<Real>() + ".");
  }
  if (found(&loss::Faults::logit)) throw std::invalid_argument("The logits contain NaN.");
  if (found(&loss::Faults::label)) {
    throw LabelError("The labels must be 0 or 1, but there is another value or NaN among them.");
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
double evaluate_loss(const LossInputs& inputs, const LossOptions& options,
                     const LossOutputs<Real>& outputs, const Execution& execution) {
  if (inputs.size < 0 || (inputs.size > 0 && !(inputs.logits.values && inputs.labels.values))) {
    throw std::invalid_argument("A loss needs logits and labels.");
  }
  const loss::Settings<Real> settings = settings_from<Real>(options);
  if (execution.accelerator) {
    loss::Faults faults;
    const double sum = execution.accelerator->evaluate_loss(inputs, settings, outputs, faults);
    throw_for<Real>({faults}, options.kind);
    return sum;
  }
  const auto kernels = simd::select<loss::Kernels<Real>>(execution.instruction_set);

  Execution limited = execution;
  limited.threads = static_cast<int>(
      std::min<Index>(execution.threads, std::max<Index>(1, inputs.size / kRowsPerThread)));
  Team team(std::move(limited));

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

template double evaluate_loss(const LossInputs&, const LossOptions&, const LossOutputs<float>&,
                              const Execution&);
template double evaluate_loss(const LossInputs&, const LossOptions&, const LossOutputs<double>&,
                              const Execution&);

}  // namespace fairmargin
