#pragma once

#include <memory>

#include "fairmargin/problem.hpp"
#include "svm/constraint_term.hpp"
#include "svm/momentum.hpp"
#include "svm/tile_solver.hpp"
#include "svm/working_set.hpp"

namespace fairmargin {

/// Called when the active rows meet the tolerance, before the others are brought back. It may lower
/// the tolerance or correct the active rows' scores, and returns whether it has.
using SecondLook = std::function<bool(const ActiveSet&, const Violation&, double& tolerance)>;

/// The outer loop of the kernel SVM, in one precision: choose a working set, solve it on its tile,
/// update the active rows' scores in one batch, and shrink.
template <class Real>
class Decomposition {
 public:
  /// Goes on from the state's β, without constraints. The state must outlive this.
  Decomposition(DualState& state, std::unique_ptr<Backend<Real>> backend, Team& team);

  /// From β = 0, solves roughly for as long as the cache keeps every column that this makes. Those
  /// are mostly the support vectors', and hold many of the values that T needs.
  void fill_cache(Index& iterations, Index max_iterations, const ProgressCallback& progress);

  /// Adds the constraints of `data`, which must outlive this. `mean_products` is T = KA.
  void constrain(const TrainingSet& data, Matrix mean_products);

  /// Runs until the violation over all rows is at most `tolerance`, `iterations` reaches
  /// `max_iterations`, or rounding stops progress. All rows are then active, with current scores.
  Violation solve(double tolerance, Index& iterations, Index max_iterations,
                  const ProgressCallback& progress, const SecondLook& second_look = {});

  [[nodiscard]] KernelMatrix<Real>& kernel() const { return backend_->kernel(); }
  [[nodiscard]] const KernelCache<Real>* whole_cache() const { return backend_->whole_cache(); }
  [[nodiscard]] const ConstraintTerm& constraints() const { return constraints_; }
  ConstraintTerm& constraints() { return constraints_; }
  /// Takes another T, and keeps β and the kernel values.
  void set_mean_products(Matrix mean_products);
  [[nodiscard]] const std::vector<double>& residuals() const { return active_.residuals(); }

 private:
  [[nodiscard]] Index working_set_size() const;
  [[nodiscard]] bool keeps_all_rows() const;
  [[nodiscard]] bool is_cold() const;
  Violation measure();
  void open(Index& iterations, Index max_iterations, const ProgressCallback& progress);
  Index improve(const Violation& violation, Index wanted, double tolerance, Index max_iterations);
  bool leap();

  DualState* state_;
  Team* team_;
  std::unique_ptr<Backend<Real>> backend_;
  ConstraintTerm constraints_;
  ActiveSet active_;
  WorkingSet working_set_;
  TileSolver<Real> tile_;
  Momentum momentum_;
  Index free_count_ = 0;
  Index moves_ = 0;          ///< of variables, in this solve
  Index work_ = 0;           ///< values that the rounds have made or read
  double resolution_ = 0.0;  ///< the least change of a residual that float64 can still make
};

}  // namespace fairmargin
