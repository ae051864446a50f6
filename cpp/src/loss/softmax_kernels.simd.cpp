// A vector holds one class of several rows or, where a row's many classes lie together, several
// classes of one row. Either way they are copied to scratch memory that stays in the cache.
#include <limits>

#include "base/simd/vector.hpp"
#include "loss/softmax.hpp"

namespace fairmargin::loss {
namespace {

using simd::broadcast;
using simd::load;
using simd::store;

/// From here on, the sums across a vector cost less than copying rows side by side.
constexpr Index kFewestVectorsAlongRow = 12;

template <class Real>
bool runs_along_rows(const SoftmaxBatch<Real>& batch) {
  return batch.logits.class_stride == 1 &&
         batch.classes >= kFewestVectorsAlongRow * simd::kLanes<Real>;
}

/// Of each of the scratch arrays.
template <class Real>
Index scratch_length(const SoftmaxBatch<Real>& batch) {
  constexpr Index kLanes = simd::kLanes<Real>;
  return runs_along_rows(batch) ? (batch.classes + kLanes - 1) / kLanes * kLanes
                                : batch.classes * kLanes;
}

template <class Real>
Index scratch_size(const SoftmaxBatch<Real>& batch) {
  return 5 * scratch_length(batch);
}

/// The `Classes` of loss/softmax.hpp. Slopes take the place of the exponentials.
template <class Real, bool kAlongRow>
struct StoredClasses {
  using V = simd::Vector<Real>;
  static constexpr Index first = 0;
  static constexpr Index step = simd::kLanes<Real>;

  [[nodiscard]] V logit(Index k) const { return load(logits + k); }
  [[nodiscard]] V target(Index k) const { return load(targets + k); }
  [[nodiscard]] V weight(Index k) const { return load(weights + k); }
  [[nodiscard]] V log_ratio(Index k) const { return load(log_ratios + k); }
  [[nodiscard]] V exponential(Index k, V /*top*/) const { return load(results + k); }
  /// The exponentials take long enough to hide the wait for the next rows.
  void keep(Index k, V value) const {
    store(results + k, value);
    __builtin_prefetch(next_logits + k);
    __builtin_prefetch(next_slopes + k, 1);
  }
  void write(Index k, V slope) const { store(results + k, slope); }
  static V sum(V part) { return kAlongRow ? broadcast(simd::sum_lanes(part)) : part; }
  static V max(V part) { return kAlongRow ? broadcast(simd::max_lane(part)) : part; }

  Index end;
  Real* logits;
  Real* targets;
  Real* results;
  Real* weights;
  Real* log_ratios;
  const Real* next_logits = logits;
  const Real* next_slopes = results;
};

template <class Real, bool kAlongRow>
class SoftmaxEvaluator {
 public:
  SoftmaxEvaluator(const SoftmaxBatch<Real>& batch, Real* scratch) : batch_(batch) {
    const Index length = scratch_length(batch);
    stored_ = {.end = length,
               .logits = scratch,
               .targets = scratch + length,
               .results = scratch + 2 * length,
               .weights = scratch + 3 * length,
               .log_ratios = scratch + 4 * length};
    spread_ = batch.smoothing / static_cast<Real>(batch.classes);
    for (Index place = 0; place < length; ++place) {
      const Index k = place / kRows;
      const bool is_class = k < batch.classes;
      stored_.logits[place] = is_class ? 0 : -std::numeric_limits<Real>::infinity();
      stored_.targets[place] = is_class ? spread_ : 0;
      stored_.weights[place] = is_class && batch.class_weights ? batch.class_weights[k] : 1;
      stored_.log_ratios[place] = is_class && batch.class_ratios ? batch.class_ratios[k] : 1;
    }
    for (Index place = 0; place < length; place += kLanes) {
      store(stored_.log_ratios + place, simd::log(stored_.log_ratio(place)));
    }
  }

  double run(Index begin, Index end, Faults& faults) {
    double total = 0.0;
    for (Index row = begin; row < end; row += kRows)
      total += evaluate(row, simd::min(kRows, end - row));
    const auto any = [](Mask mask) { return simd::sum_lanes(mask) != 0; };
    faults = {.weight = any(bad_weights_),
              .logit = any(bad_logits_),
              .label = any(bad_labels_),
              .ratio = any(bad_ratios_),
              .overflow = any(overflows_)};
    return total;
  }

 private:
  using V = simd::Vector<Real>;
  using Mask = decltype(V{} < V{});
  static constexpr Index kLanes = simd::kLanes<Real>;
  /// In a vector, and so the distance between a row's classes in the scratch memory.
  static constexpr Index kRows = kAlongRow ? 1 : kLanes;

  /// Whether each class of the rows is one vector in memory.
  template <class Value>
  [[nodiscard]] bool lie_side_by_side(const ByClass<Value>& array, Index row, Index count) const {
    return !kAlongRow && count == kRows && array.inner_stride == 1 &&
           row % batch_.inner + count <= batch_.inner;
  }

  /// Whether the rows can be copied by squares. The last one overlaps the one before.
  template <class Value>
  [[nodiscard]] bool fill_squares(const ByClass<Value>& array, Index count) const {
    return !kAlongRow && count == kRows && array.class_stride == 1 && batch_.inner == 1 &&
           batch_.classes >= kLanes;
  }

  void gather(const ByClass<const Real>& array, Index row, Index count,
              Real* __restrict out) const {
    const Index classes = batch_.classes;
    const Index stride = array.class_stride;
    if (lie_side_by_side(array, row, count)) {
      const Real* in = array.of_row(row, batch_.inner);
      for (Index k = 0; k < classes; ++k) store(out + k * kRows, load(in + k * stride));
      return;
    }
    if (fill_squares(array, count)) {
      for (Index next = 0; next < classes; next += kLanes) {
        const Index k = simd::min(next, classes - kLanes);
        simd::transpose_square(array.of_row(row, 1) + k, array.outer_stride, out + k * kRows,
                               kRows);
      }
      return;
    }
    for (Index lane = 0; lane < count; ++lane) {
      const Real* in = array.of_row(row + lane, batch_.inner);
      for (Index k = 0; k < classes; ++k) out[k * kRows + lane] = in[k * stride];
    }
  }

  void scatter_slopes(Index row, Index count) const {
    const Index classes = batch_.classes;
    const Index stride = batch_.gradient.class_stride;
    const Real* __restrict slopes = stored_.results;
    if (lie_side_by_side(batch_.gradient, row, count)) {
      Real* out = batch_.gradient.of_row(row, batch_.inner);
      for (Index k = 0; k < classes; ++k) store(out + k * stride, load(slopes + k * kRows));
      return;
    }
    if (fill_squares(batch_.gradient, count)) {
      for (Index next = 0; next < classes; next += kLanes) {
        const Index k = simd::min(next, classes - kLanes);
        simd::transpose_square(slopes + k * kRows, kRows, batch_.gradient.of_row(row, 1) + k,
                               batch_.gradient.outer_stride);
      }
      return;
    }
    for (Index lane = 0; lane < count; ++lane) {
      Real* out = batch_.gradient.of_row(row + lane, batch_.inner);
      for (Index k = 0; k < classes; ++k) out[k * stride] = slopes[k * kRows + lane];
    }
  }

  void set_at_labels(Real* stored, Index row, Index count, V values) const {
    for (Index lane = 0; lane < count; ++lane) {
      const Index label = batch_.class_of(row + lane);
      if (label >= 0) stored[label * kRows + lane] = values[lane];
    }
  }

  /// Spare lanes get `absent`.
  template <class ValueOf>
  static V by_row(Index row, Index count, Real absent, ValueOf value_of) {
    if (kAlongRow) return broadcast<Real>(value_of(row));
    Real values[kLanes];
    for (Index lane = 0; lane < kLanes; ++lane)
      values[lane] = lane < count ? value_of(row + lane) : absent;
    return load(values);
  }

  /// Moves each label's logit out of its row, as softmax_of_label needs it.
  elementwise::Softmax<V> softmax_of_labels(StoredClasses<Real, kAlongRow>& classes, Index row,
                                            Index count) const {
    const auto at_label = [&](const Real* values) {
      return by_row(row, count, 0, [&](Index i) {
        return values[simd::max(batch_.class_of(i), Index{0}) * kRows + (i - row)];
      });
    };
    const V own_logit = at_label(stored_.logits);
    set_at_labels(stored_.logits, row, count, broadcast(-std::numeric_limits<Real>::infinity()));
    auto at = elementwise::softmax_of_label(classes, own_logit, at_label(stored_.weights));
    at.log_ratio = at_label(stored_.log_ratios);
    return at;
  }

  elementwise::Softmax<V> softmax_of_shares(StoredClasses<Real, kAlongRow>& classes, Index row,
                                            Index count) const {
    const Real kept = 1 - batch_.smoothing;
    if (batch_.labels) {
      set_at_labels(stored_.targets, row, count, broadcast(kept + spread_));
    } else {
      gather(batch_.shares, row, count, stored_.targets);
      for (Index place = 0; kept < 1 && place < batch_.classes * kRows; ++place) {
        stored_.targets[place] = kept * stored_.targets[place] + spread_;
      }
    }
    return elementwise::softmax_of<V>(classes);
  }

  double evaluate(Index row, Index count) {
    const bool is_hard = batch_.labels && batch_.smoothing == 0;
    gather(batch_.logits, row, count, stored_.logits);
    StoredClasses<Real, kAlongRow> classes = stored_;  // a copy that stores cannot alias
    if (batch_.inner == 1 && row + 3 * kRows <= batch_.rows) {
      if (batch_.logits.outer_stride == batch_.classes)
        classes.next_logits = batch_.logits.of_row(row + kRows, 1);
      if (batch_.gradient.values && batch_.gradient.outer_stride == batch_.classes)
        classes.next_slopes = batch_.gradient.of_row(row + kRows, 1);
    }
    const auto at =
        is_hard ? softmax_of_labels(classes, row, count) : softmax_of_shares(classes, row, count);
    const V weight = by_row(row, count, 0, [&](Index i) { return batch_.weight_of(i); });
    const Mask is_read = weight != V{};
    V log_ratio = at.log_ratio;
    if (batch_.ratios) {
      const V ratio = by_row(row, count, 1, [&](Index i) { return batch_.ratios[i]; });
      bad_ratios_ |= is_read & ~elementwise::is_valid_ratio(ratio);
      log_ratio = simd::log(ratio);
    }
    const V strength = batch_.exponent * log_ratio;
    const V label = by_row(row, count, 0, [&](Index i) {
      return batch_.labels && batch_.class_of(i) < 0 ? Real{-1} : Real{0};
    });
    bad_weights_ |= ~elementwise::is_valid_weight(weight);
    bad_logits_ |= is_read & ~elementwise::is_valid_logit(at.logit_check);
    bad_labels_ |= is_read & ((label < V{}) | ~elementwise::is_valid_share_total(at.share_total));
    overflows_ |= is_read & ~elementwise::is_valid_strength(strength);

    const V factor = simd::exp_in_range(strength * at.error);
    if (batch_.gradient.values) {
      const V multiple = weight * batch_.derivative_scale;
      if (is_hard) {
        set_at_labels(stored_.results, row, count,
                      elementwise::write_slopes_of_label(classes, at, strength, factor, multiple));
      } else {
        elementwise::write_slopes(classes, at, strength, factor, multiple);
      }
      scatter_slopes(row, count);
    }
    if (batch_.labels && !is_hard) set_at_labels(stored_.targets, row, count, broadcast(spread_));
    const V losses = is_read ? factor * at.entropy * weight : V{};
    double total = 0.0;
    for (Index lane = 0; lane < count; ++lane) {
      total += losses[lane];
      if (batch_.losses) batch_.losses[row + lane] = losses[lane];
    }
    return total;
  }

  Mask bad_weights_{};
  Mask bad_logits_{};
  Mask bad_labels_{};
  Mask bad_ratios_{};
  Mask overflows_{};
  SoftmaxBatch<Real> batch_;
  StoredClasses<Real, kAlongRow> stored_;
  Real spread_;  ///< each class's part of the smoothing
};

template <class Real>
double evaluate_softmax(const SoftmaxBatch<Real>& batch, Index begin, Index end, Real* scratch,
                        Faults& faults) {
  return runs_along_rows(batch)
             ? SoftmaxEvaluator<Real, true>(batch, scratch).run(begin, end, faults)
             : SoftmaxEvaluator<Real, false>(batch, scratch).run(begin, end, faults);
}

}  // namespace

template <class Real>
template <InstructionSet kSet>
SoftmaxKernels<Real> SoftmaxKernels<Real>::compiled_for() {
  return {.evaluate = evaluate_softmax<Real>, .scratch_size = loss::scratch_size<Real>};
}

template SoftmaxKernels<float> SoftmaxKernels<float>::compiled_for<simd::kCompiledSet>();
template SoftmaxKernels<double> SoftmaxKernels<double>::compiled_for<simd::kCompiledSet>();

}  // namespace fairmargin::loss
