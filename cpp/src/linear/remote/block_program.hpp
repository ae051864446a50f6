// What travels between the solver and the blocks, and its flat form.
#pragma once

#include <span>
#include <vector>

#include "data/row_reader.hpp"
#include "linear/passes/passes.hpp"
#include "rates/pass_sums.hpp"

namespace fairmargin {

/// A call of one of the methods in passes.hpp.
struct RowCall {
  enum class Method : std::uint8_t {
    kMeanRows,
    kDerivatives,
    kCurvatureProduct,
    kBarrierStart,
    kBarrierAdvance,
    kBarrierPredict,
    kBarrierCorrect,
    kRateSums,
    kLast = kRateSums,
  };

  Method method = Method::kMeanRows;
  Vector vector{};      ///< the model, the direction or the shares
  double number = 0.0;  ///< the length, μ or the bandwidth
  MarginLoss loss = MarginLoss::kHinge;
  Curvature curvature = Curvature::kNone;
  bool with_dual = false;
  Detail detail = Detail::kHistogram;
};

struct BlockProgram {
  Index width = 0;
  Shift shift;
  /// Earlier calls, made again for what they leave in LocalRows: a block remembers nothing.
  std::vector<RowCall> replayed;
  std::vector<RowCall> asked;
  bool reads_state = false;
  bool writes_state = false;

  [[nodiscard]] std::vector<double> encode() const;
  static BlockProgram decode(std::span<const double> values);
};

void append(std::vector<double>& values, const Eigen::Ref<const Matrix>& matrix);

/// Takes values in the order in which they were appended. Throws if they run out.
class FlatReader {
 public:
  explicit FlatReader(std::span<const double> values) : rest_(values) {}

  Matrix matrix(Index rows, Index columns);
  double number() { return matrix(1, 1)(0, 0); }
  /// A whole number from 0 to `most`.
  Index integer(Index most);

 private:
  std::span<const double> rest_;
};

}  // namespace fairmargin
