// The losses and their derivatives in one pass, four rows a thread, 16 bytes a load.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>

#include "loss/elementwise.hpp"
#include "loss/kernels.hpp"
#include "threads.cuh"

namespace fairmargin::cuda {

struct LossPart {
  double sum = 0.0;
  loss::Faults faults;

  __host__ __device__ void include(const LossPart& other) {
    sum += other.sum;
    faults.weight |= other.faults.weight;
    faults.logit |= other.faults.logit;
    faults.label |= other.faults.label;
    faults.ratio |= other.faults.ratio;
    faults.overflow |= other.faults.overflow;
  }
};

template <class T>
__device__ inline bool starts_quad(const T* address) {
  return reinterpret_cast<std::uintptr_t>(address) % alignof(Quad<T>) == 0;
}

/// Rows [first, first + count) of a column, and then zeros.
template <class Source, class Real>
__device__ __forceinline__ Quad<Real> convert_rows(const NumberColumn& column, Index first,
                                                   int count) {
  const Source* source = static_cast<const Source*>(column.values) + first * column.stride;
  Quad<Source> stored{};
  if (count == 4 && column.stride == 1 && starts_quad(source)) {
    stored = load_quad(source);
  } else {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      if (k < count) stored.at[k] = source[k * column.stride];
    }
  }
  Quad<Real> values{};
#pragma unroll
  for (int k = 0; k < 4; ++k) values.at[k] = static_cast<Real>(stored.at[k]);
  return values;
}

/// A column that is absent reads as ones.
template <class Real>
__device__ __forceinline__ Quad<Real> read_rows(const NumberColumn& column, Index first,
                                                int count) {
  if (!column.values) return {{1, 1, 1, 1}};
  switch (column.type) {
    case NumberType::kFloat32:
      return convert_rows<float, Real>(column, first, count);
    case NumberType::kFloat64:
      return convert_rows<double, Real>(column, first, count);
    case NumberType::kUint8:
      return convert_rows<std::uint8_t, Real>(column, first, count);
    case NumberType::kInt8:
      return convert_rows<std::int8_t, Real>(column, first, count);
    case NumberType::kInt32:
      return convert_rows<std::int32_t, Real>(column, first, count);
    default:
      return convert_rows<std::int64_t, Real>(column, first, count);
  }
}

template <class Real>
__device__ __forceinline__ void write_rows(const Quad<Real>& values, Real* output, Index first,
                                           int count) {
  if (!output) return;
  if (count == 4 && starts_quad(output)) {
    *reinterpret_cast<Quad<Real>*>(output + first) = values;
    return;
  }
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    if (k < count) output[first + k] = values.at[k];
  }
}

/// A row's terms before its weight. For the losses that a ratio multiplies, it joins the weight.
template <LossKind kKind, class Real>
__device__ __forceinline__ elementwise::Terms<Real> row_terms(Real margin, Real ratio,
                                                              Real exponent, Real& weight,
                                                              loss::Faults& faults) {
  const elementwise::Logistic<Real> at = elementwise::logistic(margin);
  if constexpr (kKind == LossKind::kFbi) {
    const Real strength = exponent * std::log(ratio);
    faults.overflow |= !elementwise::is_valid_strength(strength);
    return elementwise::fbi(at, strength);
  } else {
    weight *= ratio;
    faults.overflow |= !elementwise::is_valid_weight(weight);
    if constexpr (kKind == LossKind::kFocal) {
      return elementwise::focal(at, exponent);
    } else {
      return elementwise::cross_entropy(at);
    }
  }
}

template <LossKind kKind, class Real>
static __global__ void __launch_bounds__(kBlockSize, sizeof(Real) == 4 ? 4 : 2)
    evaluate_rows(LossInputs inputs, loss::Settings<Real> settings, LossOutputs<Real> outputs,
                  LossPart* parts) {
  __shared__ MergeScratch<LossPart> scratch;
  LossPart part;
  for (Index first = 4 * index_in_grid(); first < inputs.size; first += 4 * grid_size()) {
    const auto count = static_cast<int>(smaller<Index>(4, inputs.size - first));
    const Quad<Real> logits = read_rows<Real>(inputs.logits, first, count);
    const Quad<Real> ratios = read_rows<Real>(inputs.ratios, first, count);
    const Quad<Real> weights = read_rows<Real>(inputs.weights, first, count);
    // Last, since converting integers waits for their load.
    const Quad<Real> labels = read_rows<Real>(inputs.labels, first, count);
    Quad<Real> losses{};
    Quad<Real> gradient{};
    Quad<Real> hessian{};
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      Real weight = weights.at[k];
      if (k >= count || weight == 0) continue;
      const Real label = labels.at[k];
      const Real class_ratio = label == 1 ? settings.positive_ratio : settings.negative_ratio;
      const Real ratio = inputs.ratios.values ? ratios.at[k] : class_ratio;
      part.faults.weight |= !elementwise::is_valid_weight(weight);
      part.faults.logit |= !elementwise::is_valid_logit(logits.at[k]);
      part.faults.label |= !elementwise::is_valid_label(label);
      part.faults.ratio |= !elementwise::is_valid_ratio(ratio);

      const Real sign = label + label - 1;
      const elementwise::Terms<Real> terms =
          row_terms<kKind>(logits.at[k] * sign, ratio, settings.exponent, weight, part.faults);
      const Real share = weight * settings.derivative_scale;
      losses.at[k] = terms.value * weight;
      gradient.at[k] = terms.slope * (share * sign);
      if (outputs.hessian) {
        const bool exact = settings.hessian == HessianKind::kExact;
        hessian.at[k] = (exact ? terms.curvature : terms.safe_curvature) * share;
      }
      part.sum += losses.at[k];
    }
    write_rows(losses, outputs.losses, first, count);
    write_rows(gradient, outputs.gradient, first, count);
    write_rows(hessian, outputs.hessian, first, count);
  }
  merge_block(part, scratch.parts(), parts);
}

/// One launch, and one wait for the blocks' sums and faults.
template <class Real>
double evaluate_on_device(const LossInputs& inputs, const loss::Settings<Real>& settings,
                          const LossOutputs<Real>& outputs, loss::Faults& faults, int device,
                          const Stream& stream) {
  if (inputs.size == 0) return 0.0;
  const DeviceScope scope(device);
  int multiprocessors = 0;
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device),
        "read the device's properties");
  // Whole waves of resident blocks, so that none runs alone at the end.
  const Index most_blocks = Index{8} * multiprocessors;
  const Index blocks = std::min(divide_up(inputs.size, 4 * kBlockSize), most_blocks);
  // Allocating would cost more than a small batch. A thread's calls cannot overlap, as each waits.
  thread_local std::map<int, Buffer<LossPart>> parts_by_device;
  LossPart* parts = parts_by_device[device].reserve(most_blocks);

  auto* kernel = evaluate_rows<LossKind::kCrossEntropy, Real>;
  if (settings.kind == LossKind::kFbi) kernel = evaluate_rows<LossKind::kFbi, Real>;
  if (settings.kind == LossKind::kFocal) kernel = evaluate_rows<LossKind::kFocal, Real>;
  stream.launch(kernel, {.blocks = blocks, .threads = kBlockSize}, inputs, settings, outputs,
                parts);
  const LossPart whole = merge_parts(parts, blocks, stream);
  faults = whole.faults;
  return whole.sum;
}

}  // namespace fairmargin::cuda
