// All that the second-order solvers know of the rows: sums the size of the model. So they do not
// depend on where the rows are, or on how many there are.
#pragma once

#include <memory>
#include <vector>

#include "linear/passes/margin_loss.hpp"
#include "linear/passes/sums.hpp"
#include "rates/pass_sums.hpp"

namespace fairmargin {

/// What any Newton step needs.
class LossPasses {
 public:
  LossPasses() = default;
  LossPasses(const LossPasses&) = delete;
  LossPasses& operator=(const LossPasses&) = delete;
  virtual ~LossPasses() = default;

  /// The model's length: the weights, then the intercept.
  [[nodiscard]] virtual Index width() const = 0;

  /// Each constraint's mean row, as a column, and beside them the means of the absolute values.
  virtual Matrix mean_rows() = 0;

  /// kLoss, kDualTerms, Σ αᵢ zᵢ for each class, and the curvature.
  virtual Sums derivatives(MarginLoss loss, const Vector& model, Curvature curvature) = 0;

  /// The product with the whole of the last curvature that was asked for as kDiagonal.
  virtual Vector curvature_product(const Vector& direction) = 0;
};

/// Adds the line search of Newton's method.
class NewtonPasses : public LossPasses {
 public:
  /// Sets the line of along(), through the model of the last derivatives().
  virtual void set_line(const Vector& direction) = 0;

  /// kLoss and kSlope at a point of that line.
  virtual Sums along(MarginLoss loss, double length) = 0;
};

/// The steps of the interior-point method, which barrier_kernels.hpp derives.
class BarrierPasses {
 public:
  BarrierPasses() = default;
  BarrierPasses(const BarrierPasses&) = delete;
  BarrierPasses& operator=(const BarrierPasses&) = delete;
  virtual ~BarrierPasses() = default;

  /// Starts at the zero model, with each class's u at its share.
  virtual void start(const Eigen::Array2d& shares) = 0;

  /// Gives what LossPasses::derivatives() does, with kComplementarity, kCost, and the predictor's
  /// right-hand side as a third column. Without `with_dual`, it leaves the first two columns zero.
  /// A kDiagonal curvature becomes that of LossPasses::curvature_product().
  virtual Sums advance(double length, Curvature curvature, bool with_dual) = 0;

  /// inverse_step, the second-order term as kComplementarity, and two columns.
  virtual Sums predict(const Vector& direction) = 0;

  /// inverse_step.
  virtual Sums correct(const Vector& direction, double mu) = 0;
};

/// All the passes over one set of rows.
struct RowPasses {
  std::unique_ptr<NewtonPasses> newton;
  std::unique_ptr<BarrierPasses> barrier;
  std::unique_ptr<RatePasses> rates;
};

}  // namespace fairmargin
