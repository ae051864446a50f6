// Losses of binary logits, with their derivatives, in one pass over the data.
#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>

#include "fairmargin/execution.hpp"

namespace fairmargin {

/// With cross-entropy H, and the error q = |label - probability|:
enum class LossKind : std::uint8_t {
  kFbi,           ///< ratio^(exponent q) H
  kCrossEntropy,  ///< ratio H, which is the cost-corrected loss unless the ratios are 1
  kFocal,         ///< ratio q^exponent H
};

enum class HessianKind : std::uint8_t {
  kExact,  ///< can be negative
  kSafe,   ///< |gradient| (1 - q): never negative, and exact for cross-entropy
};

struct LossOptions {
  LossKind kind = LossKind::kFbi;
  double exponent = 1.0;  ///< ξ or α
  /// The ratios of labels 0 and 1, used if the rows have none of their own. A soft label mixes
  /// them or, for kFbi, their logarithms.
  std::array<double, 2> class_ratios = {1.0, 1.0};
  HessianKind hessian = HessianKind::kExact;
  double derivative_scale = 1.0;  ///< multiplies gradient and Hessian: 1 / size for a mean
};

enum class NumberType : std::uint8_t { kFloat32, kFloat64, kUint8, kInt8, kInt32, kInt64 };

/// Borrowed numbers, converted as they are read. The stride counts elements, and may be ≤ 0.
struct NumberColumn {
  const void* values = nullptr;
  NumberType type = NumberType::kFloat64;
  Index stride = 1;
};

/// A row of weight zero is not read, and all its outputs are zero.
struct LossInputs {
  Index size = 0;
  NumberColumn logits;
  NumberColumn labels;   ///< from 0 to 1; for the focal loss, 0 or 1
  NumberColumn ratios;   ///< optional
  NumberColumn weights;  ///< optional
};

/// Each is null, or has room for one weighted value a row. Derivatives are by the logit.
template <class Real>
struct LossOutputs {
  Real* losses = nullptr;
  Real* gradient = nullptr;
  Real* hessian = nullptr;
};

/// A label is out of range. It has a type of its own so that a caller can recode and retry.
class LabelError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// Returns the weighted sum of the losses, each computed in Real and all added in double.
/// Invalid input throws std::invalid_argument, and leaves the outputs unspecified.
template <class Real>
double evaluate_loss(const LossInputs& inputs, const LossOptions& options,
                     const LossOutputs<Real>& outputs, const Execution& execution = {});

}  // namespace fairmargin
