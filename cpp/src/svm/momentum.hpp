#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "svm/active_set.hpp"
#include "svm/constraint_term.hpp"

namespace fairmargin {

/// Extrapolates along the way that β has come in the last sweep over the free variables.
///
/// Where those outnumber a working set, rounds zigzag down directions of little curvature, such as
/// the constraints' own columns, along which the corrected kernel has none. The scores are linear
/// in β, so going further the same way needs kernel values only for variables that a bound stops.
class Momentum {
 public:
  explicit Momentum(DualState& state) : state_(&state) {}

  /// For when rows have come back, whose earlier scores were not current.
  void forget() { marks_.clear(); }

  void count_moves(Index moves) { moves_ += moves; }
  [[nodiscard]] bool is_due(Index free_count) const { return kMarksPerSweep * moves_ > free_count; }

  /// Makes a mark, and leaps if that raises the dual. The active rows' scores and residuals must be
  /// current, and only the scores stay so. Returns whether β has changed.
  template <class Real>
  bool leap(const ActiveSet& active, ConstraintTerm& constraints, KernelMatrix<Real>& kernel) {
    std::optional<Leap> planned = plan(active);
    if (!planned) return false;
    kernel.multiply(active.rows(), planned->corrections.rows, planned->corrections.values,
                    planned->score_changes.data());
    return take(*planned, active, constraints);
  }

 private:
  /// A leap follows a whole sweep, within which the rounds' zigzags cancel. But it is nearly free,
  /// so it need not wait for the end of the next.
  static constexpr Index kMarksPerSweep = 3;

  /// A point on the way, by position among the rows that were then active. The residuals are less
  /// their mean over the free variables.
  struct Mark {
    std::vector<Index> rows;
    std::vector<double> beta;
    std::vector<double> scores;
    std::vector<double> residuals;
  };

  struct Leap {
    std::vector<double> beta;  ///< by position
    SparseVector corrections;  ///< by how much β ends off the straight line
    Vector score_changes;      ///< by position
  };

  [[nodiscard]] Mark mark(const ActiveSet& active, Indices free) const;
  /// Drops the rows that have been set aside since, and returns how far their variables had moved.
  SparseVector narrow(Mark& old, Indices active_rows) const;
  std::optional<Leap> plan(const ActiveSet& active);
  [[nodiscard]] bool keep_sum(Leap& leap, Indices free) const;
  bool take(const Leap& leap, const ActiveSet& active, ConstraintTerm& constraints);

  DualState* state_;
  std::deque<Mark> marks_;
  Index moves_ = 0;
};

}  // namespace fairmargin
