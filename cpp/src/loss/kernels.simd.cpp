// The rows are taken a tile at a time. A tile stays in the first-level cache through a few short
// sweeps, so memory is passed over once, and the CPU can overlap many vectors of each sweep.
#include "loss/kernels.hpp"

#include <cstdint>
#include <cstring>
#include <limits>

#include "base/simd/math.hpp"
#include "base/simd/vector.hpp"
#include "loss/elementwise.hpp"

namespace fairmargin::loss {
namespace {

using simd::broadcast;
using simd::load;
using simd::store;

constexpr Index kTileRows = 256;

template <class Source, class Real>
void convert(const NumberColumn& column, Index begin, Index rows, Real* __restrict buffer) {
  const Source* source = static_cast<const Source*>(column.values) + (begin * column.stride);
  if (column.stride == 1) {
    for (Index i = 0; i < rows; ++i) buffer[i] = static_cast<Real>(source[i]);
  } else {
    for (Index i = 0; i < rows; ++i) buffer[i] = static_cast<Real>(source[i * column.stride]);
  }
}

template <class Real>
class Evaluator {
 public:
  Evaluator(const LossInputs& inputs, const Settings<Real>& settings,
            const LossOutputs<Real>& outputs)
      : inputs_(inputs), settings_(settings), outputs_(outputs) {
    for (Real& one : ones_) one = 1;
  }

  double run(Index begin, Index end, Faults& faults) {
    simd::Vector<double> total{};
    for (begin_ = begin; begin_ < end; begin_ += kTileRows) {
      rows_ = end - begin_ < kTileRows ? end - begin_ : kTileRows;
      padded_rows_ = (rows_ + kLanes - 1) / kLanes * kLanes;
      total += evaluate_tile();
    }
    faults.weight = !all(valid_weights_);
    faults.logit = !all(valid_logits_);
    faults.label = !all(valid_labels_);
    faults.ratio = !all(valid_ratios_);
    faults.overflow = !all(in_range_);
    return simd::sum_lanes(total);
  }

 private:
  using V = simd::Vector<Real>;
  using Mask = decltype(V{} < V{});
  using Buffer = Real[kTileRows];

  static constexpr Index kLanes = simd::kLanes<Real>;
  static constexpr Real kOne = 1;
  static constexpr Real kLargest = std::numeric_limits<Real>::max();
  static constexpr auto kType = sizeof(Real) == 4 ? NumberType::kFloat32 : NumberType::kFloat64;

  /// A true lane is -1, and a false one 0.
  static bool all(Mask mask) { return simd::max_lane(mask) != 0; }

  simd::Vector<double> evaluate_tile() {
    // The padding is a row that is certainly and correctly negative, so it adds nothing.
    logits_ = read(inputs_.logits, logit_buffer_, -kLargest);
    labels_ = read(inputs_.labels, label_buffer_, 0);
    ratios_ = inputs_.ratios.values ? read(inputs_.ratios, ratio_buffer_, 1) : nullptr;
    weights_ = inputs_.weights.values ? read(inputs_.weights, weight_buffer_, 1) : ones_;
    if (inputs_.weights.values) blank_weightless_rows();
    find_margins();
    switch (settings_.kind) {
      case LossKind::kFbi:
        find_strengths();
        return is_soft_ ? finish<LossKind::kFbi, true>() : finish<LossKind::kFbi>();
      case LossKind::kFocal:
        if (is_soft_) valid_labels_ = Mask{};
        fold_ratios_into_weights();
        return finish<LossKind::kFocal>();
      default:
        fold_ratios_into_weights();
        return is_soft_ ? finish<LossKind::kCrossEntropy, true>()
                        : finish<LossKind::kCrossEntropy>();
    }
  }

  /// The tile's part of a column: in place if it can be, or else converted into `buffer`. A copy
  /// of this for each column would double the time that this file takes to compile.
  [[gnu::noinline]] const Real* read(const NumberColumn& column, Real* buffer, Real padding) const {
    if (column.type == kType && column.stride == 1 && rows_ == padded_rows_) {
      return static_cast<const Real*>(column.values) + begin_;
    }
    switch (column.type) {
      case NumberType::kFloat32:
        convert<float>(column, begin_, rows_, buffer);
        break;
      case NumberType::kFloat64:
        convert<double>(column, begin_, rows_, buffer);
        break;
      case NumberType::kUint8:
        convert<std::uint8_t>(column, begin_, rows_, buffer);
        break;
      case NumberType::kInt8:
        convert<std::int8_t>(column, begin_, rows_, buffer);
        break;
      case NumberType::kInt32:
        convert<std::int32_t>(column, begin_, rows_, buffer);
        break;
      case NumberType::kInt64:
        convert<std::int64_t>(column, begin_, rows_, buffer);
        break;
    }
    for (Index i = rows_; i < padded_rows_; ++i) buffer[i] = padding;
    return buffer;
  }

  /// Gives such rows harmless values, so that they raise no fault and never form 0 × inf.
  void blank_weightless_rows() {
    Mask valid = valid_weights_;
    for (Index i = 0, end = padded_rows_; i < end; i += kLanes) {
      const V weight = load(weights_ + i);
      valid &= elementwise::is_valid_weight(weight);
      const Mask absent = weight == V{};
      store(logit_buffer_ + i, absent ? V{} : load(logits_ + i));
      store(label_buffer_ + i, absent ? V{} : load(labels_ + i));
      if (ratios_) store(ratio_buffer_ + i, absent ? broadcast(kOne) : load(ratios_ + i));
    }
    valid_weights_ = valid;
    logits_ = logit_buffer_;
    labels_ = label_buffer_;
    if (ratios_) ratios_ = ratio_buffer_;
  }

  void find_margins() {
    const Real* logits = logits_;
    const Real* labels = labels_;
    Mask valid_logits = valid_logits_;
    Mask hard_labels = ~Mask{};
    for (Index i = 0, end = padded_rows_; i < end; i += kLanes) {
      const V logit = load(logits + i);
      const V label = load(labels + i);
      valid_logits &= elementwise::is_valid_logit(logit);
      hard_labels &= elementwise::is_hard_label(label);
      store(margins_ + i, logit * elementwise::side_of(label));
      store(decays_ + i, elementwise::decay(logit));
    }
    valid_logits_ = valid_logits;
    is_soft_ = !all(hard_labels);
    for (Index i = 0; is_soft_ && i < padded_rows_; i += kLanes) {
      valid_labels_ &= elementwise::is_valid_label(load(labels + i));
    }
  }

  /// Stores transform(ratio) for each row; ratios by class are transformed only once.
  template <class Transform>
  void transform_ratios(Real* results, Transform transform) {
    const Index end = padded_rows_;
    if (const Real* ratios = ratios_) {
      Mask valid = valid_ratios_;
      for (Index i = 0; i < end; i += kLanes) {
        const V ratio = load(ratios + i);
        valid &= elementwise::is_valid_ratio(ratio);
        store(results + i, transform(ratio));
      }
      valid_ratios_ = valid;
    } else {
      const Real* labels = labels_;
      const V negative = transform(broadcast(settings_.negative_ratio));
      const V positive = transform(broadcast(settings_.positive_ratio));
      for (Index i = 0; i < end; i += kLanes) {
        store(results + i, elementwise::by_label(load(labels + i), negative, positive));
      }
    }
  }

  void find_strengths() {
    const Real xi = settings_.exponent;
    Mask in_range = in_range_;
    transform_ratios(strengths_, [xi, &in_range](V ratio) {
      const V strength = xi * simd::log(ratio);
      in_range &= elementwise::is_valid_strength(strength);
      return strength;
    });
    in_range_ = in_range;
  }

  void fold_ratios_into_weights() {
    transform_ratios(ratio_buffer_, [](V ratio) { return ratio; });
    const Real* weights = weights_;
    Mask in_range = in_range_;
    for (Index i = 0, end = padded_rows_; i < end; i += kLanes) {
      const V weight = load(weights + i) * load(ratio_buffer_ + i);
      in_range &= weight <= kLargest;
      store(weight_buffer_ + i, weight);
    }
    in_range_ = in_range;
    weights_ = weight_buffer_;
  }

  template <LossKind kKind, bool kIsSoft = false>
  simd::Vector<double> finish() {
    for (Index i = 0, end = padded_rows_; i < end; i += kLanes) {
      const auto at = elementwise::logistic(load(margins_ + i), load(decays_ + i));
      store(wrong_ + i, at.wrong);
      store(right_ + i, at.right);
      store(entropy_ + i, at.entropy);
      if constexpr (kKind == LossKind::kFocal || kIsSoft)
        store(flipped_entropy_ + i, at.flipped_entropy);
    }
    Real* losses = destination(outputs_.losses, loss_buffer_);
    Real* gradient = destination(outputs_.gradient, gradient_buffer_);
    Real* hessian = destination(outputs_.hessian, hessian_buffer_);
    if (outputs_.hessian) {
      write_terms<kKind, kIsSoft, true>(losses, gradient, hessian);
    } else {
      write_terms<kKind, kIsSoft, false>(losses, gradient, hessian);
    }
    if (rows_ != padded_rows_) {
      copy_out(outputs_.losses, losses);
      copy_out(outputs_.gradient, gradient);
      copy_out(outputs_.hessian, hessian);
    }
    return add_up(losses);
  }

  template <LossKind kKind, bool kIsSoft>
  [[nodiscard, gnu::always_inline]] elementwise::Terms<V> terms_at(Index i, V exponent,
                                                                   V label) const {
    elementwise::Logistic<V> at{.wrong = load(wrong_ + i),
                                .right = load(right_ + i),
                                .entropy = load(entropy_ + i),
                                .flipped_entropy = V{}};
    if constexpr (kIsSoft) {
      at.flipped_entropy = load(flipped_entropy_ + i);
      const V slack = elementwise::slack_of(label);
      return kKind == LossKind::kFbi ? elementwise::soft_fbi(at, load(strengths_ + i), slack)
                                     : elementwise::soft_cross_entropy(at, slack);
    } else if constexpr (kKind == LossKind::kFbi) {
      return elementwise::fbi(at, load(strengths_ + i));
    } else if constexpr (kKind == LossKind::kFocal) {
      at.flipped_entropy = load(flipped_entropy_ + i);
      return elementwise::focal(at, exponent);
    } else {
      return elementwise::cross_entropy(at);
    }
  }

  template <LossKind kKind, bool kIsSoft, bool kWithHessian>
  void write_terms(Real* losses, Real* gradient, Real* hessian) const {
    const Real* labels = labels_;
    const Real* weights = weights_;
    const V exponent = broadcast(settings_.exponent);
    const Real scale = settings_.derivative_scale;
    const bool exact = settings_.hessian == HessianKind::kExact;
    for (Index i = 0, end = padded_rows_; i < end; i += kLanes) {
      const V label = load(labels + i);
      const auto terms = terms_at<kKind, kIsSoft>(i, exponent, label);
      const V weight = load(weights + i);
      const V share = weight * scale;
      store(losses + i, terms.value * weight);
      store(gradient + i, terms.slope * (share * elementwise::side_of(label)));
      if constexpr (kWithHessian) {
        store(hessian + i, (exact ? terms.curvature : terms.safe_curvature) * share);
      }
    }
  }

  Real* destination(Real* output, Real* buffer) const {
    return output && rows_ == padded_rows_ ? output + begin_ : buffer;
  }

  void copy_out(Real* output, const Real* buffer) const {
    if (output) std::memcpy(output + begin_, buffer, rows_ * sizeof(Real));
  }

  [[nodiscard]] simd::Vector<double> add_up(const Real* values) const {
    constexpr Index kWideLanes = simd::kLanes<double>;
    // Independent sums, so that each addition need not wait for the last.
    constexpr Index kSums = 4;
    const auto widen = [values](Index at) {
      simd::Vector<double> wide{};
      for (Index lane = 0; lane < kWideLanes; ++lane) wide[lane] = values[at + lane];
      return wide;
    };
    simd::Vector<double> sums[kSums] = {};
    Index i = 0;
    for (; i + (kSums * kWideLanes) <= padded_rows_; i += kSums * kWideLanes) {
      for (Index k = 0; k < kSums; ++k) sums[k] += widen(i + (k * kWideLanes));
    }
    for (; i < padded_rows_; i += kWideLanes) sums[0] += widen(i);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  alignas(64) Buffer logit_buffer_, label_buffer_, ratio_buffer_, weight_buffer_, ones_;
  Buffer margins_, decays_, strengths_, wrong_, right_, entropy_, flipped_entropy_;
  Buffer loss_buffer_, gradient_buffer_, hessian_buffer_;

  Mask valid_weights_ = ~Mask{};
  Mask valid_logits_ = ~Mask{};
  Mask valid_labels_ = ~Mask{};
  Mask valid_ratios_ = ~Mask{};
  Mask in_range_ = ~Mask{};

  LossInputs inputs_;
  Settings<Real> settings_;
  LossOutputs<Real> outputs_;

  // The current tile. Sweeps copy what they need of this to locals: a vector store might alias a
  // member, which would then be read again at every step.
  Index begin_ = 0;
  Index rows_ = 0;
  Index padded_rows_ = 0;
  bool is_soft_ = false;  ///< whether any of its labels is
  const Real* logits_ = nullptr;
  const Real* labels_ = nullptr;
  const Real* ratios_ = nullptr;
  const Real* weights_ = nullptr;
};

template <class Real>
double evaluate_rows(const LossInputs& inputs, const Settings<Real>& settings,
                     const LossOutputs<Real>& outputs, Index begin, Index end, Faults& faults) {
  return Evaluator<Real>(inputs, settings, outputs).run(begin, end, faults);
}

}  // namespace

template <class Real>
template <InstructionSet kSet>
Kernels<Real> Kernels<Real>::compiled_for() {
  return {.evaluate = evaluate_rows<Real>};
}

template Kernels<float> Kernels<float>::compiled_for<simd::kCompiledSet>();
template Kernels<double> Kernels<double>::compiled_for<simd::kCompiledSet>();

}  // namespace fairmargin::loss
