"""The fair kernel SVM."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags

from fairmargin._base.arrays import FloatArray
from fairmargin._base.rule import Rule
from fairmargin._base.state import public
from fairmargin._data.features import validate_features
from fairmargin._estimators.classifier import FairClassifier
from fairmargin._estimators.settings import kernel_scores, kernel_solver, with_kernel_tags
from fairmargin._solvers.kernel import KernelSolver


@public("fairmargin")
class FairSVC(FairClassifier):
    """A support vector classifier that treats groups equally.

    With `epsilon=0.0` it solves the fair SVM of Donini et al. (2018) to a certified optimum. With
    `constraint=None` it is scikit-learn's `SVC` for two classes. More go one against the rest.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss against the regulariser.
    kernel : {"rbf", "linear", "poly", "precomputed"}, default="rbf"
    degree : int, default=3
        Of the polynomial kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        The kernel's scale. "auto" is 1 / n_features, and "scale" divides that by the weighted
        variance of `X`.
    coef0 : float, default=0.0
        The polynomial kernel's constant term.
    n_components : int, default=None
        If given, the model is the best one that this many training rows span (Nystroem's
        approximation). Fitting then takes time in proportion to the rows, and `support_` holds
        only those landmarks. Each of many classes has its own. The linear and precomputed kernels
        ignore it.
    constraint : str or None, default="equal_opportunity"
        Or "predictive_equality", "equalized_odds", "demographic_parity" or None.
    epsilon : float, default=None
        By how much the groups' mean scores may differ: 0 gives the model of Donini et al., whose
        coefficients reveal the training rows' groups. None holds the means equal by centres, which
        reveal nobody's, and goes on to bound the gap in rates if it is clearly above 0.02.
    max_gap : float, default=None
        Short for a `MaxGap` on each rate of `constraint`, in addition to `rules`.
    rules : list of rules from `fairmargin.rules`, default=None
        Limits on the rates of `predict`, which replace `epsilon`.
    confidence : float, default=None
        If given, as 0.95, half of the rows are held out to show that the rules hold on the
        population. `meets_rules_` is then falsely True with a chance of at most 1 - `confidence`,
        provided that the rows, or the `groups` of `fit`, are independent. The model is not
        refitted on the held-out rows.
    min_group_size : int or float, default=0
        A group with fewer compared rows, or below 1 a smaller share, is left out with a warning. If
        all weights are whole numbers, they count as repeated rows.
    intersect : bool, default=True
        With several sensitive columns: constrain their intersections, or each column on its own.
    pos_label : label, default=None
        The positive class of the criterion and the rules; by default `classes_[1]`. With more
        than two classes, they speak of this class against the rest, or by default of every class.
    class_weight : dict or "balanced", default=None
        Multiplies C for each class.
    tol : float, default=1e-3
        The largest violation of the optimality conditions. With `n_components`, the largest
        duality gap relative to the objective.
    cache_size : float, default=200
        Megabytes for kernel values. Kernels that are cheap to recompute use none of it. Wide rows
        fit fastest if it holds 4 bytes for each pair of a row and a support vector.
    max_iter : int, default=-1
        The most pair steps, or with `n_components` Newton steps; -1 picks a finite
        budget that grows with the rows.
    verbose : bool, default=False
        Whether to show a progress bar, and print the solver's final status.
    n_jobs : int, default=None
        Threads; None uses all usable cores. The model does not depend on it.
    device : {"cpu", "cuda"}, default="cpu"
        "cuda" is experimental. It needs a CUDA build, and takes the RBF and polynomial kernels
        without `n_components`. With no GPU, `fit` raises, and prediction warns and uses the CPU.

    Attributes
    ----------
    classes_, class_weight_ : ndarray
        The sorted labels, and what a mistake costs in each.
    n_features_in_, feature_names_in_
        The number of columns of `X`, and their names if it had any.
    support_, support_vectors_, n_support_ : ndarray
        The positions of the training rows that the model holds, those rows, and their number in
        each class. With `epsilon`, they include every row that an active constraint averages over.
        Without, `support_vectors_` and `dual_coef_` may end with centres of 20 rows or more.
    dual_coef_, intercept_ : ndarray
        A score is the sum of these coefficients times the kernel values, plus the intercept. They
        have one row, or with more than two classes a row for each.
    coef_ : ndarray
        The weights of the columns, for the linear kernel only.
    n_iter_ : ndarray of shape (1,)
        The solver's steps.
    gamma_ : float
        The value of gamma that was used.
    status_ : str
        "optimal"; "approximate", if centres keep the model further than `tol` from the optimum; or
        "searched", the best model found under rules, which is not a convex problem: see
        `meets_rules_`. "iteration_limit", "precision_limit" and "indefinite_kernel" come with a
        `ConvergenceWarning`.
    objective_, duality_gap_ : float
        The optimum lies at most `duality_gap_` below `objective_`. Under `confidence`, these and
        `constraint_residual_` are NaN if the model is a blend of two fits.
    constraint_residual_ : float
        By how much the groups' mean scores differ beyond `epsilon`.
    gap_ : float
        The largest minus the smallest of the groups' rates that `rules`, or else `constraint`,
        compare, on rows that the model has not bent to. With neither, it is that of the true
        positive rate. NaN without such rates.
    measured_on_ : {"training rows", "out of fold", "leave-one-out", "held-out rows"}
        Which rows those are.
    meets_rules_ : bool or None
        Whether all of `rules` and `max_gap` hold on those rows or, under `confidence`, were shown
        to hold on the population. None if there are none.
    rule_results_ : dict
        After a fit with rules: a `RuleResult` for each, with its value and its interval. A rule
        that the training rows overrule has their value, and no interval.
    calibration_, cutoff_probability_
        Likewise: the scores and the probabilities between which `predict_calibrated_proba`
        interpolates, and its value where `predict` turns.

    Examples
    --------
    >>> from fairmargin.datasets import make_fair_classification
    >>> X, y, groups = make_fair_classification(random_state=0)
    >>> model = FairSVC(epsilon=0.0).fit(X, y, sensitive_features=groups)
    >>> model.status_, model.constraint_residual_ < 1e-4
    ('optimal', True)
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        n_components: int | None = None,
        constraint: str | None = "equal_opportunity",
        epsilon: float | None = None,
        max_gap: float | None = None,
        rules: Sequence[Rule] | None = None,
        confidence: float | None = None,
        min_group_size: float = 0,
        intersect: bool = True,
        pos_label: Any = None,
        class_weight: Any = None,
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
        self.n_components = n_components
        self.constraint = constraint
        self.epsilon = epsilon
        self.max_gap = max_gap
        self.rules = rules
        self.confidence = confidence
        self.min_group_size = min_group_size
        self.intersect = intersect
        self.pos_label = pos_label
        self.class_weight = class_weight
        self.tol = tol
        self.cache_size = cache_size
        self.max_iter = max_iter
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        return with_kernel_tags(super().__sklearn_tags__(), self.kernel)

    def _solver(self, **common: Any) -> KernelSolver:
        return kernel_solver(self, self.epsilon, **common)

    def _scores(self, X: Any) -> FloatArray:
        return kernel_scores(self, X)

    def _predicted_codes(self, X: Any) -> NDArray[Any]:
        """Work in narrow arithmetic, and exactly for the rows whose sign is then in doubt."""
        is_overridden = type(self).decision_function is not FairSVC.decision_function
        is_plain = len(self.classes_) == 2 and not is_overridden
        if self._kernel_[0] != "rbf" or self.device != "cpu" or not is_plain:
            return super()._predicted_codes(X)
        X = validate_features(self, X)
        scores = kernel_scores(self, X, only_signs=True)
        if len(doubtful := np.flatnonzero(np.isnan(scores))):
            scores[doubtful] = self._scores(X if len(doubtful) == len(scores) else X[doubtful])
        return scores > 0
