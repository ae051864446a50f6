// The losses and their derivatives in one pass, four rows a thread, 16 bytes a load.
#pragma once

#include <cstdint>

#include "loss/elementwise.hpp"
#include "loss_parts.cuh"

namespace fairmargin::cuda {

template <class T>
__host__ __device__ inline bool starts_quad(const T* address) {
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

template <class Real>
__device__ __forceinline__ Quad<Real> read_rows(const NumberColumn& column, Index first,
                                                int count) {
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
  if (count == 4 && starts_quad(output)) {
    *reinterpret_cast<Quad<Real>*>(output + first) = values;
    return;
  }
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    if (k < count) output[first + k] = values.at[k];
  }
}

/// Four rows' inputs.
template <class Real>
struct LossQuad {
  Quad<Real> logits;
  Quad<Real> labels;
  Quad<Real> ratios;
  Quad<Real> weights;
};

/// A row's terms, weighted and by the logit. A row that is invalid gives NaN.
template <LossKind kKind, class Real>
__device__ __forceinline__ elementwise::Terms<Real> row_terms(const LossQuad<Real>& rows, int k,
                                                              bool has_ratios,
                                                              const loss::Settings<Real>& settings,
                                                              loss::Faults& faults) {
  using Math = elementwise::detail::Math<Real>;
  const Real label = rows.labels.at[k];
  const Real side = elementwise::side_of(label);
  const Real slack = elementwise::slack_of(label);
  const elementwise::Logistic<Real> at = elementwise::logistic(rows.logits.at[k] * side);
  Real weight = rows.weights.at[k];
  loss::Faults own{
      .weight = !elementwise::is_valid_weight(weight),
      .logit = !elementwise::is_valid_logit(rows.logits.at[k]),
      .label = kKind == LossKind::kFocal ? !elementwise::is_hard_label(label) : !(slack >= 0),
      .ratio = !elementwise::is_valid_ratio(rows.ratios.at[k])};
  elementwise::Terms<Real> terms{};
  if constexpr (kKind == LossKind::kFbi) {
    const Real strength =
        settings.exponent * (has_ratios
                                 ? Math::log(rows.ratios.at[k])
                                 : elementwise::by_label(label, Math::log(settings.negative_ratio),
                                                         Math::log(settings.positive_ratio)));
    own.overflow = !elementwise::is_valid_strength(strength);
    terms = elementwise::soft_fbi(at, strength, slack);
  } else {
    weight *= has_ratios
                  ? rows.ratios.at[k]
                  : elementwise::by_label(label, settings.negative_ratio, settings.positive_ratio);
    own.overflow = !elementwise::is_valid_weight(weight);
    terms = kKind == LossKind::kFocal ? elementwise::focal(at, settings.exponent)
                                      : elementwise::soft_cross_entropy(at, slack);
  }
  if (own.any()) {
    faults.include(own);
    weight = kInvalid<Real>;
  }
  const Real share = weight * settings.derivative_scale;
  return {.value = terms.value * weight,
          .slope = terms.slope * (share * side),
          .curvature = terms.curvature * share,
          .safe_curvature = terms.safe_curvature * share};
}

/// `kIsPlain` is for whole, aligned quads of Real, with no weights and no Hessian. Its loop has
/// nothing to decide.
template <LossKind kKind, class Real, bool kIsPlain>
static __global__ void __launch_bounds__(kBlockSize, sizeof(Real) == 4 ? 4 : 2)
    evaluate_rows(LossInputs inputs, loss::Settings<Real> settings, LossOutputs<Real> outputs,
                  LossPart* parts) {
  __shared__ MergeScratch<LossPart> scratch;
  LossPart part;
  for (Index first = 4 * index_in_grid(); first < inputs.size; first += 4 * grid_size()) {
    const int count = kIsPlain ? 4 : static_cast<int>(smaller<Index>(4, inputs.size - first));
    const auto read = [&](const NumberColumn& column) {
      if (!column.values) return Quad<Real>{{1, 1, 1, 1}};
      return kIsPlain ? load_quad(static_cast<const Real*>(column.values) + first)
                      : read_rows<Real>(column, first, count);
    };
    const auto write = [&](const Quad<Real>& values, Real* output) {
      if (!output) return;
      if (kIsPlain) {
        *reinterpret_cast<Quad<Real>*>(output + first) = values;
      } else {
        write_rows(values, output, first, count);
      }
    };
    LossQuad<Real> rows;
    rows.logits = read(inputs.logits);
    rows.ratios = read(inputs.ratios);
    rows.weights = read(kIsPlain ? NumberColumn{} : inputs.weights);
    rows.labels = read(inputs.labels);  // Last, since converting integers waits for their load.
    Quad<Real> losses{};
    Quad<Real> gradient{};
    Quad<Real> hessian{};
    Real quarter_sum = 0;  // which cannot overflow, and spares most GPUs' slow float64
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      if (k >= count || rows.weights.at[k] == 0) continue;
      const auto terms =
          row_terms<kKind>(rows, k, inputs.ratios.values != nullptr, settings, part.faults);
      losses.at[k] = terms.value;
      gradient.at[k] = terms.slope;
      if (!kIsPlain && outputs.hessian) {
        hessian.at[k] =
            settings.hessian == HessianKind::kExact ? terms.curvature : terms.safe_curvature;
      }
      quarter_sum += terms.value / 4;
    }
    part.sum += 4.0 * quarter_sum;
    write(losses, outputs.losses);
    write(gradient, outputs.gradient);
    if (!kIsPlain) write(hessian, outputs.hessian);
  }
  merge_block(part, scratch.parts(), parts);
}

template <class Real>
bool is_plain(const LossInputs& inputs, const LossOutputs<Real>& outputs) {
  const auto fits = [](const NumberColumn& column) {
    return !column.values ||
           (column.type == (sizeof(Real) == 4 ? NumberType::kFloat32 : NumberType::kFloat64) &&
            column.stride == 1 && starts_quad(static_cast<const Real*>(column.values)));
  };
  return inputs.size % 4 == 0 && !inputs.weights.values && !outputs.hessian &&
         fits(inputs.logits) && fits(inputs.labels) && fits(inputs.ratios) &&
         starts_quad(outputs.losses) && starts_quad(outputs.gradient);
}

template <class Real>
double evaluate_on_device(const LossInputs& inputs, const loss::Settings<Real>& settings,
                          const LossOutputs<Real>& outputs, std::span<double> given,
                          loss::Faults& faults, int device, const Stream& stream) {
  auto* kernel = evaluate_rows<LossKind::kCrossEntropy, Real, false>;
  if (settings.kind == LossKind::kFocal) kernel = evaluate_rows<LossKind::kFocal, Real, false>;
  if (settings.kind == LossKind::kFbi) {
    kernel = is_plain(inputs, outputs) ? evaluate_rows<LossKind::kFbi, Real, true>
                                       : evaluate_rows<LossKind::kFbi, Real, false>;
  }
  return sum_losses(divide_up(inputs.size, 4), given, faults, device, stream,
                    [&](Grid grid, LossPart* parts) {
                      stream.launch(kernel, grid, inputs, settings, outputs, parts);
                    });
}

}  // namespace fairmargin::cuda
