#include "linear/rows/barrier_point.hpp"

#include <algorithm>
#include <stdexcept>

namespace fairmargin {
namespace {

// Of the state: the point, and then its changes.
constexpr Index kPointColumns = 4;
constexpr Index kBarrierColumns = 7;

}  // namespace

void BarrierPoint::start(const Eigen::Array2d& shares) {
  state_ = Eigen::RowVector<double, kBarrierColumns>(0.5, 0.5, 1, 2, 0, 0, 0)
               .replicate(sweep_->costs().size(), 1);
  for (Index i = 0; i < sweep_->data().size(); ++i)
    state_(i, 0) = shares[Index{sweep_->data().signs[i] > 0}];
  state_.col(1) = 1.0 - state_.col(0).array();
}

std::vector<double> BarrierPoint::saved() const {
  return {state_.data(), state_.data() + kPointColumns * state_.rows()};
}

void BarrierPoint::restore(std::span<const double> point) {
  if (std::ssize(point) != kPointColumns * sweep_->costs().size()) {
    throw std::invalid_argument("A block's state does not fit its rows.");
  }
  state_.setZero(sweep_->costs().size(), kBarrierColumns);
  std::ranges::copy(point, state_.data());
}

std::vector<double> BarrierPoint::vertex() const {
  std::vector<double> alpha(sweep_->data().size());
  const double largest =
      (state_.col(0).array() * (sweep_->costs().array() > 0).cast<double>()).maxCoeff();
  for (Index i = 0; i < sweep_->data().size(); ++i) {
    // In each complementary pair, the one that is heading for zero is the smaller.
    const auto state = state_.row(i);
    alpha[i] = sweep_->costs()[i] * (state[0] < largest * state[2] ? 0.0
                                     : state[1] < state[3]         ? 1.0
                                                                   : state[0]);
  }
  return alpha;
}

}  // namespace fairmargin
