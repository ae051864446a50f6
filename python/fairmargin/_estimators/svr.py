"""Fair support vector regression."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import Tags

from fairmargin._backend.records import Problem
from fairmargin._base.arrays import FloatArray
from fairmargin._base.parameters import check_choice, check_number
from fairmargin._base.state import public
from fairmargin._data.sample import Sample
from fairmargin._estimators.regressor import FairRegressor
from fairmargin._estimators.settings import (
    kernel_scores,
    kernel_solver,
    with_kernel_tags,
)
from fairmargin._solvers.kernel import KernelSolver
from fairmargin._solvers.solver import Scale
from fairmargin._stats.means import DEFAULT_BINS

# Of normal targets, whose unit is then their standard deviation.
_DEVIATIONS_PER_MEDIAN = 1.4826
# In standard deviations. Below it, rounding the largest targets would swamp the tolerance.
_FINEST_UNIT = 1e-9
# In units.
_FAR_TARGET = 10.0


@public("fairmargin")
class FairSVR(FairRegressor):
    """A support vector regression whose groups have equal mean predictions.

    It minimises ½‖w‖² + C Σ max(0, |y - f(x)| - epsilon), and certifies how nearly. With
    `constraint=None` it is scikit-learn's `SVR`. Equal means do not promise equal distributions:
    `regression_report` measures both.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss against the regulariser. It should grow with the scale of `y`.
    kernel : {"rbf", "linear", "poly", "precomputed"}, default="rbf"
    degree : int, default=3
        Of the polynomial kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        The kernel's scale. "auto" is 1 / n_features, and "scale" divides that by the weighted
        variance of `X`.
    coef0 : float, default=0.0
        The polynomial kernel's constant term.
    epsilon : float, default=0.1
        Errors up to this size cost nothing.
    n_components : int, default=None
        If given, the model is the best one that this many training rows span. Fitting then takes
        time in proportion to the rows. The linear and precomputed kernels ignore it.
    constraint : {"demographic_parity", "equalized_odds"} or None, default="demographic_parity"
        Compare the groups' mean predictions over all rows, or within each bin of the target.
    max_gap : float, default=None
        By how much those means may differ on the training rows, in the target's units. A number
        gives the optimum, whose coefficients reveal the training rows' groups. None holds the means
        equal by centres, which reveal nobody's.
    n_bins : int, default=5
        For "equalized_odds": the target is cut at its quantiles into up to so many bins.
    min_group_size : int or float, default=0
        A group with fewer compared rows, or below 1 a smaller share, is left out with a warning.
    intersect : bool, default=True
        With several sensitive columns: constrain their intersections, or each column on its own.
    tol : float, default=1e-3
        The largest violation of the optimality conditions, as a share of the targets' typical
        distance from their median. With `n_components`, the largest relative duality gap.
    cache_size : float, default=200
        Megabytes for kernel values.
    max_iter : int, default=-1
        The most pair steps, or with `n_components` Newton steps; -1 picks a finite budget.
    verbose : bool, default=False
        Whether to show a progress bar, and print the solver's final status.
    n_jobs : int, default=None
        Threads; None uses all usable cores. The model does not depend on it.
    device : {"cpu"}, default="cpu"
        Regression does not run on a GPU, so `fit` refuses "cuda".

    Attributes
    ----------
    support_, support_vectors_, n_support_ : ndarray
        The positions of the training rows that the model holds, those rows, and their number. With
        `max_gap`, they include every row that an active constraint averages over. Without,
        `support_vectors_` and `dual_coef_` may end with centres of 20 rows or more.
    dual_coef_, intercept_ : ndarray
        A prediction is the sum of these coefficients times the kernel values, plus the intercept.
    coef_ : ndarray
        The weights of the columns, for the linear kernel only.
    n_iter_ : ndarray of shape (1,)
        The solver's steps.
    n_features_in_, feature_names_in_
        The number of columns of `X`, and their names if it had any.
    gamma_ : float
        The value of gamma that was used.
    gap_ : float
        The largest difference between two compared means, on rows that the model has not bent to.
        NaN without groups.
    measured_on_ : {"training rows", "out of fold", "leave-one-out"}
        Which rows those are.
    bin_edges_ : ndarray
        The inner edges of the target's bins, each of which belongs to the bin below it.
    status_ : {"optimal", "approximate", "iteration_limit", "precision_limit", "indefinite_kernel"}
        "approximate" means that centres keep the model further than `tol` from the optimum. The
        last three come with a `ConvergenceWarning`.
    objective_, duality_gap_ : float
        The optimum lies at most `duality_gap_` below `objective_`.
    constraint_residual_ : float
        By how much the means differ beyond `max_gap`.

    Examples
    --------
    >>> from fairmargin.datasets import make_fair_classification
    >>> X, _, groups = make_fair_classification(random_state=0)
    >>> model = FairSVR(max_gap=0.1).fit(X, X.sum(axis=1), sensitive_features=groups)
    >>> model.status_, round(model.gap_, 1)
    ('optimal', 0.1)
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        epsilon: float = 0.1,
        n_components: int | None = None,
        constraint: str | None = "demographic_parity",
        max_gap: float | None = None,
        n_bins: int = DEFAULT_BINS,
        min_group_size: float = 0,
        intersect: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        max_iter: int = -1,
        verbose: bool | int = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.epsilon = epsilon
        self.n_components = n_components
        self.constraint = constraint
        self.max_gap = max_gap
        self.n_bins = n_bins
        self.min_group_size = min_group_size
        self.intersect = intersect
        self.tol = tol
        self.cache_size = cache_size
        self.max_iter = max_iter
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        return with_kernel_tags(super().__sklearn_tags__(), self.kernel)

    def _scale_and_costs(self, sample: Sample) -> tuple[Scale, FloatArray]:
        """By medians, or one far target would loosen the tolerance for all the others."""
        assert sample.targets is not None
        centre, unit = _median(sample.targets, sample.weights), 1.0
        distances = np.abs(sample.targets - centre)
        if (weights := sample.weights * (distances > 0)).any():
            typical = _DEVIATIONS_PER_MEDIAN * _median(distances, weights)
            deviation = float(np.sqrt(sample.target_moments[1]))
            unit = float(np.clip(typical, _FINEST_UNIT * deviation, deviation)) or 1.0
        with np.errstate(over="ignore", invalid="ignore"):  # The core refuses what overflows.
            costs = sample.weights * (check_number("C", self.C, above=0) / unit)
        return Scale(centre, unit, unit**2), costs

    def _solver(self, **common: Any) -> KernelSolver:
        if check_choice("device", self.device, ["cpu", "cuda"]) == "cuda":
            raise ValueError("Regression is not supported on a GPU. Set device='cpu'.")
        tube = check_number("epsilon", self.epsilon, at_least=0) / common["scale"].unit
        common["problem"] = common["problem"]._replace(tube=tube)
        solver = kernel_solver(self, self.max_gap, **common)
        if not (settings := solver.settings).landmarks:
            return solver
        near = _share_of_near_targets(solver.problem, solver.sample.weights)
        return replace(solver, settings=settings._replace(tol=settings.tol * near))

    def _scores(self, X: Any) -> FloatArray:
        return kernel_scores(self, X)


def _median(values: FloatArray, weights: FloatArray) -> float:
    kept = weights > 0
    return float(np.quantile(values[kept], 0.5, weights=weights[kept], method="inverted_cdf"))


def _share_of_near_targets(problem: Problem, weights: FloatArray) -> float:
    """Far targets add much to the objective that no model can take off, which hides a gap."""
    assert problem.targets is not None
    distances = np.abs(problem.targets)
    whole = float(weights @ distances)
    return float(weights @ distances.clip(max=_FAR_TARGET)) / whole if whole else 1.0
