"""Fair linear regression under the squared loss."""

from typing import Any

import numpy as np

from fairmargin._backend.execution import execution
from fairmargin._base.arrays import FloatArray
from fairmargin._base.parameters import check_flag, check_number, check_share
from fairmargin._base.state import public
from fairmargin._data.sample import Sample
from fairmargin._estimators.regressor import FairRegressor
from fairmargin._estimators.settings import linear_solver
from fairmargin._solvers.linear import LinearSolver
from fairmargin._solvers.models import LinearModel
from fairmargin._solvers.solver import Scale
from fairmargin._stats.means import DEFAULT_BINS


@public("fairmargin")
class FairRidge(FairRegressor):
    """Ridge regression whose groups have equal mean predictions.

    It minimises Σ (y - f(x))² + alpha ‖w‖² on dense, sparse or Dask data. With `constraint=None`
    it is scikit-learn's `Ridge`. Equal means do not promise equal distributions:
    `regression_report` measures both.

    Parameters
    ----------
    alpha : float, default=1.0
        The weight of the regulariser. 0 gives least squares, with a `duality_gap_` of NaN.
        Columns that agree to about six digits then count as one.
    fit_intercept : bool, default=True
        Whether there is an intercept. It is not penalised.
    constraint : {"demographic_parity", "equalized_odds"} or None, default="demographic_parity"
        Compare the groups' mean predictions over all rows, or within each bin of the target. Dask
        data takes only the first.
    max_gap : float, default=0.0
        By how much those means may differ on the training rows, in the target's units.
    n_bins : int, default=5
        For "equalized_odds": the target is cut at its quantiles into up to so many bins.
    min_group_size : int or float, default=0
        A group with fewer compared rows, or below 1 a smaller share, is left out with a warning.
    intersect : bool, default=True
        With several sensitive columns: constrain their intersections, or each column on its own.
    tol : float, default=1e-8
        The largest duality gap, relative to the objective.
    max_iter : int, default=-1
        The most Newton steps; -1 picks a finite budget.
    verbose : bool, default=False
        Whether to show a progress bar, and print the solver's final status.
    n_jobs : int, default=None
        Threads; None uses all usable cores. The model does not depend on it.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features_in_,)
    intercept_ : float
    n_iter_ : ndarray of shape (1,)
        Newton steps.
    n_features_in_, feature_names_in_
        The number of columns of `X`, and their names if it had any.
    gap_ : float
        The largest difference between two compared means, on rows that the model has not bent to.
        NaN without groups.
    measured_on_ : {"training rows", "out of fold", "leave-one-out"}
        Which rows those are.
    bin_edges_ : ndarray
        The inner edges of the target's bins, each of which belongs to the bin below it.
    status_ : {"optimal", "iteration_limit", "precision_limit"}
        The last two come with a `ConvergenceWarning`.
    objective_, duality_gap_ : float
        The optimum lies at most `duality_gap_` below `objective_`.
    constraint_residual_ : float
        By how much the means differ beyond `max_gap`.

    Examples
    --------
    >>> from fairmargin.datasets import make_fair_classification
    >>> X, _, groups = make_fair_classification(random_state=0)
    >>> FairRidge().fit(X, X.sum(axis=1), sensitive_features=groups).gap_ < 1e-9
    True
    """

    _TAKES_DASK = True

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        constraint: str | None = "demographic_parity",
        max_gap: float = 0.0,
        n_bins: int = DEFAULT_BINS,
        min_group_size: float = 0,
        intersect: bool = True,
        tol: float = 1e-8,
        max_iter: int = -1,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.constraint = constraint
        self.max_gap = max_gap
        self.n_bins = n_bins
        self.min_group_size = min_group_size
        self.intersect = intersect
        self.tol = tol
        self.max_iter = max_iter
        self.verbose = verbose
        self.n_jobs = n_jobs

    def _scale_and_costs(self, sample: Sample) -> tuple[Scale, FloatArray]:
        centre, unit = _centre_and_unit(self, sample)
        penalty = 2 * check_number("alpha", self.alpha, at_least=0) or 1
        with np.errstate(over="ignore"):  # The core refuses what overflows.
            return Scale(centre, unit, unit**2 * penalty), sample.weights / penalty

    def _solver(self, **common: Any) -> LinearSolver:
        return linear_solver(self, "squared", None, self.alpha > 0, **common)

    def _scores(self, X: Any) -> FloatArray:
        return LinearModel.of(self).scores(X, execution(self.n_jobs))


@public("fairmargin")
class FairLasso(FairRegressor):
    """The lasso or the elastic net, whose groups have equal mean predictions.

    It minimises the mean of (y - f(x))² / 2, plus alpha (l1_ratio ‖w‖₁ + (1 - l1_ratio) ‖w‖² / 2),
    on dense or sparse rows in memory. Weights of zero are exact. With `constraint=None` it is
    scikit-learn's `Lasso` or `ElasticNet`.

    Parameters
    ----------
    alpha : float, default=1.0
        The weight of the regulariser. 0 gives least squares, with a `duality_gap_` of NaN.
    l1_ratio : float, default=1.0
        The share of the regulariser that is ‖w‖₁.
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        For each column, or by its name: 1 if the prediction may only rise with it, -1 if it may
        only fall, and 0 if either.
    fit_intercept : bool, default=True
        Whether there is an intercept. It is not penalised.
    constraint : {"demographic_parity", "equalized_odds"} or None, default="demographic_parity"
        Compare the groups' mean predictions over all rows, or within each bin of the target.
    max_gap : float, default=0.0
        By how much those means may differ on the training rows, in the target's units.
    n_bins : int, default=5
        For "equalized_odds": the target is cut at its quantiles into up to so many bins.
    min_group_size : int or float, default=0
        A group with fewer compared rows, or below 1 a smaller share, is left out with a warning.
    intersect : bool, default=True
        With several sensitive columns: constrain their intersections, or each column on its own.
    tol : float, default=1e-8
        The largest duality gap, relative to the objective.
    max_iter : int, default=-1
        The most Newton steps; -1 picks a finite budget.
    verbose : bool, default=False
        Whether to show a progress bar, and print the solver's final status.
    n_jobs : int, default=None
        Threads; None uses all usable cores. The model does not depend on it.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features_in_,)
    intercept_ : float
    n_iter_ : ndarray of shape (1,)
        Newton steps.
    n_features_in_, feature_names_in_
        The number of columns of `X`, and their names if it had any.
    gap_ : float
        The largest difference between two compared means, on rows that the model has not bent to.
        NaN without groups.
    measured_on_ : {"training rows", "out of fold", "leave-one-out"}
        Which rows those are.
    bin_edges_ : ndarray
        The inner edges of the target's bins, each of which belongs to the bin below it.
    status_ : {"optimal", "iteration_limit", "precision_limit"}
        The last two come with a `ConvergenceWarning`.
    objective_, duality_gap_ : float
        The optimum lies at most `duality_gap_` below `objective_`.
    constraint_residual_ : float
        By how much the means differ beyond `max_gap`.

    Examples
    --------
    >>> from fairmargin.datasets import make_fair_classification
    >>> X, _, groups = make_fair_classification(random_state=0)
    >>> model = FairLasso(0.5).fit(X, X.sum(axis=1), sensitive_features=groups)
    >>> model.gap_ < 1e-9
    True
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 1.0,
        monotonic_cst: Any = None,
        fit_intercept: bool = True,
        constraint: str | None = "demographic_parity",
        max_gap: float = 0.0,
        n_bins: int = DEFAULT_BINS,
        min_group_size: float = 0,
        intersect: bool = True,
        tol: float = 1e-8,
        max_iter: int = -1,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.monotonic_cst = monotonic_cst
        self.fit_intercept = fit_intercept
        self.constraint = constraint
        self.max_gap = max_gap
        self.n_bins = n_bins
        self.min_group_size = min_group_size
        self.intersect = intersect
        self.tol = tol
        self.max_iter = max_iter
        self.verbose = verbose
        self.n_jobs = n_jobs

    def _scale_and_costs(self, sample: Sample) -> tuple[Scale, FloatArray]:
        centre, unit = _centre_and_unit(self, sample)
        alpha = check_number("alpha", self.alpha, at_least=0)
        penalty = alpha * sum(self._penalties(unit)) or unit**2
        costs = sample.weights / sample.weights.max()
        with np.errstate(over="ignore"):  # The core refuses what overflows.
            return Scale(centre, unit, penalty), costs / costs.sum() * (unit**2 / penalty / 2)

    def _penalties(self, unit: float) -> tuple[float, float]:
        """The factors of ‖w‖₁ and of ‖w‖² / 2, where the targets and w are in this unit."""
        l1_ratio = check_share("l1_ratio", self.l1_ratio)
        return l1_ratio * unit, (1 - l1_ratio) * unit**2

    def _solver(self, **common: Any) -> LinearSolver:
        lasso, ridge = self._penalties(common["scale"].unit)
        l1_ratio = lasso / (lasso + ridge)
        return linear_solver(self, "squared", None, self.alpha > 0, l1_ratio, **common)

    def _scores(self, X: Any) -> FloatArray:
        return LinearModel.of(self).scores(X, execution(self.n_jobs))


def _centre_and_unit(estimator: Any, sample: Sample) -> tuple[float, float]:
    mean, variance = sample.target_moments
    centre = mean if check_flag("fit_intercept", estimator.fit_intercept) else 0.0
    return centre, float(np.hypot(np.sqrt(variance), mean - centre)) or 1.0
