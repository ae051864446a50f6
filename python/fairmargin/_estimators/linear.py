"""Fair linear classifiers with convex losses."""

from abc import abstractmethod
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit, log_softmax

from fairmargin._backend.execution import execution
from fairmargin._base.arrays import FloatArray
from fairmargin._base.parameters import check_choice, check_flag, check_share
from fairmargin._base.rule import Rule
from fairmargin._base.state import public
from fairmargin._dask._lazy import map_rows
from fairmargin._data.containers import is_dask
from fairmargin._data.sample import Sample
from fairmargin._estimators.classifier import FairClassifier
from fairmargin._estimators.settings import linear_solver
from fairmargin._solvers.linear import LinearSolver
from fairmargin._solvers.models import LinearModel, probabilities_of


class LinearClassifier(FairClassifier):
    _TAKES_DASK = True

    def __init__(
        self,
        C: float = 1.0,
        *,
        l1_ratio: float = 0.0,
        monotonic_cst: Any = None,
        fit_intercept: bool = True,
        constraint: str | None = "equal_opportunity",
        epsilon: float | None = None,
        max_gap: float | None = None,
        rules: Sequence[Rule] | None = None,
        confidence: float | None = None,
        min_group_size: float = 0,
        intersect: bool = True,
        pos_label: Any = None,
        class_weight: Any = None,
        tol: float = 1e-6,
        max_iter: int = -1,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.l1_ratio = l1_ratio
        self.monotonic_cst = monotonic_cst
        self.fit_intercept = fit_intercept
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
        self.max_iter = max_iter
        self.verbose = verbose
        self.n_jobs = n_jobs

    @abstractmethod
    def _loss(self, sample: Sample) -> tuple[str, FloatArray | None]:
        """Return the core's name for the loss, and the rows' strengths if it has any."""

    def _solver(self, **common: Any) -> LinearSolver:
        has_intercept = check_flag("fit_intercept", self.fit_intercept)
        if common["problem"].constraints.rules and not has_intercept:
            raise ValueError(
                "max_gap and rules need fit_intercept=True, since they move the threshold. Without "
                "an intercept, bound the mean scores with epsilon."
            )
        loss, l1_ratio = self._loss(common["sample"]), getattr(self, "l1_ratio", 0.0)
        l1_ratio = check_share("l1_ratio", l1_ratio)
        return linear_solver(self, *loss, np.inf != self.C, l1_ratio, **common)

    def _scores(self, X: Any) -> FloatArray:
        return LinearModel.of(self).scores(X, execution(self.n_jobs))


class LogitClassifier(LinearClassifier):
    """A linear classifier whose scores are log-odds."""

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return each row's probability of each class, in the order of `classes_`."""
        self._require_fit("classes_")
        if is_dask(X):
            return map_rows(self, "predict_proba", X, width=len(self.classes_))
        return probabilities_of(self.decision_function(X))

    def predict_log_proba(self, X: ArrayLike) -> FloatArray:
        """Return the logarithms of `predict_proba`, accurate however small the probability."""
        self._require_fit("classes_")
        if is_dask(X):
            return map_rows(self, "predict_log_proba", X, width=len(self.classes_))
        scores = self.decision_function(X)
        return np.asarray(
            log_expit(np.outer(scores, [-1, 1]))
            if scores.ndim == 1
            else log_softmax(scores, axis=1)
        )

    def _loss_weight(self) -> float:
        """An infinite C leaves the regulariser out."""
        return 1.0 if isinstance(self.C, Real) and np.inf == self.C else super()._loss_weight()


@public("fairmargin")
class FairLogisticRegression(LogitClassifier):
    """Logistic regression whose groups have equal mean scores, or rates within a bound.

    By default it minimises ½‖w‖² + C Σ log(1 + exp(-y f(x))). The intercept is not penalised. With
    more than two classes it is multinomial, and a row's scores add up to zero.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss against the regulariser. `numpy.inf` leaves the regulariser out, and
        `duality_gap_` is then NaN.
    l1_ratio : float, default=0.0
        The share of the regulariser that is ‖w‖₁, and not ½‖w‖². It makes weights exactly zero, and
        they stay so under rules. It takes two classes, and rows in memory.
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        For each column, or by its name: 1 if the score of `classes_[1]` may only rise with it, -1
        if it may only fall, and 0 if either. It holds under rules, and has the same limits.
    fit_intercept : bool, default=True
        Whether there is an intercept. `max_gap` and `rules` need one.
    constraint : str or None, default="equal_opportunity"
        Or "predictive_equality", "equalized_odds", "demographic_parity" or None.
    epsilon : float, default=None
        By how much the groups' mean scores may differ: 0 gives the model of Donini et al. None
        starts from that, and goes on to bound the gap in rates if it is clearly above 0.02.
    max_gap : float, default=None
        Short for a `MaxGap` on each rate of `constraint`, in addition to `rules`.
    rules : list of rules from `fairmargin.rules`, default=None
        Limits on the rates of `predict`, which replace `epsilon`.
    confidence : float, default=None
        If given, as 0.95, half of the rows are held out to show that the rules hold on the
        population. `meets_rules_` is then falsely True with a chance of at most 1 - `confidence`.
    min_group_size : int or float, default=0
        A group with fewer compared rows, or below 1 a smaller share, is left out with a warning.
    intersect : bool, default=True
        With several sensitive columns: constrain their intersections, or each column on its own.
    pos_label : label, default=None
        The positive class of the criterion and the rules; by default `classes_[1]`, or each of
        more than two classes in turn.
    class_weight : dict or "balanced", default=None
        Multiplies C for each class.
    tol : float, default=1e-6
        The largest duality gap, relative to the objective.
    max_iter : int, default=-1
        The most iterations; -1 picks a finite budget.
    verbose : bool, default=False
        Whether to show a progress bar, and print the solver's final status.
    n_jobs : int, default=None
        Threads; None uses all usable cores. The model does not depend on it.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        The weights of the columns and the intercept: one row, or one for each of many classes.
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
        After a fit with rules: a `RuleResult` for each, with its value and its interval.
    calibration_, cutoff_probability_
        Likewise: the scores and the probabilities between which `predict_calibrated_proba`
        interpolates, and its value where `predict` turns.
    status_ : {"optimal", "searched", "iteration_limit", "precision_limit"}
        "searched" is the best model found under rules. The last two come with a warning.
    objective_, duality_gap_, constraint_residual_ : float
        The optimum lies at most `duality_gap_` below `objective_`, and the groups' mean scores
        differ by `constraint_residual_` beyond `epsilon`.
    n_iter_ : ndarray of shape (1,)
        The solver's iterations.
    classes_, class_weight_ : ndarray
        The sorted labels, and what a mistake costs in each.
    n_features_in_, feature_names_in_
        The number of columns of `X`, and their names if it had any.

    Examples
    --------
    >>> from fairmargin.datasets import make_fair_classification
    >>> X, y, groups = make_fair_classification(random_state=0)
    >>> FairLogisticRegression(max_gap=0.02).fit(X, y, sensitive_features=groups).gap_ <= 0.02
    True
    """

    def _loss(self, sample: Sample) -> tuple[str, FloatArray | None]:
        return "logistic", None


@public("fairmargin")
class FairLinearSVC(LinearClassifier):
    """A linear SVM whose groups have equal mean scores, or rates within a bound.

    It converges in about the same time for every C, on unscaled columns too. Unlike in
    scikit-learn's `LinearSVC`, the intercept is not penalised and the default loss is the hinge.
    More than two classes go one against the rest.

    Parameters
    ----------
    loss : {"hinge", "squared_hinge"}, default="hinge"
    C : float, default=1.0
        The weight of the loss against the regulariser.
    l1_ratio : float, default=0.0
        The share of the regulariser that is ‖w‖₁, and not ½‖w‖². It makes weights exactly zero, and
        they stay so under rules. It takes two classes, and rows in memory.
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        For each column, or by its name: 1 if the score of `classes_[1]` may only rise with it, -1
        if it may only fall, and 0 if either. It holds under rules, and has the same limits.
    fit_intercept : bool, default=True
        Whether there is an intercept. `max_gap` and `rules` need one.
    constraint : str or None, default="equal_opportunity"
        Or "predictive_equality", "equalized_odds", "demographic_parity" or None.
    epsilon : float, default=None
        By how much the groups' mean scores may differ: 0 gives the model of Donini et al. None
        starts from that, and goes on to bound the gap in rates if it is clearly above 0.02.
    max_gap : float, default=None
        Short for a `MaxGap` on each rate of `constraint`, in addition to `rules`.
    rules : list of rules from `fairmargin.rules`, default=None
        Limits on the rates of `predict`, which replace `epsilon`.
    confidence : float, default=None
        If given, as 0.95, half of the rows are held out to show that the rules hold on the
        population. `meets_rules_` is then falsely True with a chance of at most 1 - `confidence`.
    min_group_size : int or float, default=0
        A group with fewer compared rows, or below 1 a smaller share, is left out with a warning.
    intersect : bool, default=True
        With several sensitive columns: constrain their intersections, or each column on its own.
    pos_label : label, default=None
        The positive class of the criterion and the rules; by default `classes_[1]`, or each of
        more than two classes in turn.
    class_weight : dict or "balanced", default=None
        Multiplies C for each class.
    tol : float, default=1e-6
        The largest duality gap, relative to the objective.
    max_iter : int, default=-1
        The most iterations; -1 picks a finite budget.
    verbose : bool, default=False
        Whether to show a progress bar, and print the solver's final status.
    n_jobs : int, default=None
        Threads; None uses all usable cores. The model does not depend on it.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        The weights of the columns and the intercept: one row, or one for each of many classes.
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
        After a fit with rules: a `RuleResult` for each, with its value and its interval.
    calibration_, cutoff_probability_
        Likewise: the scores and the probabilities between which `predict_calibrated_proba`
        interpolates, and its value where `predict` turns.
    status_ : {"optimal", "searched", "iteration_limit", "precision_limit"}
        "searched" is the best model found under rules. The last two come with a warning.
    objective_, duality_gap_, constraint_residual_ : float
        The optimum lies at most `duality_gap_` below `objective_`, and the groups' mean scores
        differ by `constraint_residual_` beyond `epsilon`.
    n_iter_ : ndarray of shape (1,)
        The solver's iterations.
    classes_, class_weight_ : ndarray
        The sorted labels, and what a mistake costs in each.
    n_features_in_, feature_names_in_
        The number of columns of `X`, and their names if it had any.

    Examples
    --------
    >>> from fairmargin.datasets import make_fair_classification
    >>> X, y, groups = make_fair_classification(random_state=0)
    >>> model = FairLinearSVC(C=1e4, epsilon=0.0).fit(X, y, sensitive_features=groups)
    >>> model.duality_gap_ <= 1e-6 * model.objective_
    True
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        loss: str = "hinge",
        l1_ratio: float = 0.0,
        monotonic_cst: Any = None,
        fit_intercept: bool = True,
        constraint: str | None = "equal_opportunity",
        epsilon: float | None = None,
        max_gap: float | None = None,
        rules: Sequence[Rule] | None = None,
        confidence: float | None = None,
        min_group_size: float = 0,
        intersect: bool = True,
        pos_label: Any = None,
        class_weight: Any = None,
        tol: float = 1e-6,
        max_iter: int = -1,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            C,
            l1_ratio=l1_ratio,
            monotonic_cst=monotonic_cst,
            fit_intercept=fit_intercept,
            constraint=constraint,
            epsilon=epsilon,
            max_gap=max_gap,
            rules=rules,
            confidence=confidence,
            min_group_size=min_group_size,
            intersect=intersect,
            pos_label=pos_label,
            class_weight=class_weight,
            tol=tol,
            max_iter=max_iter,
            verbose=verbose,
            n_jobs=n_jobs,
        )
        self.loss = loss

    def _loss(self, sample: Sample) -> tuple[str, FloatArray | None]:
        return check_choice("loss", self.loss, ["hinge", "squared_hinge"]), None
