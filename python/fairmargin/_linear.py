"""Fair linear classifiers with convex losses."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_expit, log_softmax

from fairmargin._backend import core
from fairmargin._backend.execution import execution
from fairmargin._backend.records import LinearResult, LinearSettings, Problem
from fairmargin._base.arrays import FloatArray
from fairmargin._base.parameters import check_choice, check_flag, check_integer, check_number
from fairmargin._criteria.rule_sets import Rule
from fairmargin._criteria.significance import Trial
from fairmargin._dask._lazy import map_rows
from fairmargin._dask._passes import PassRunner, selected_shares
from fairmargin._dask._training import DistributedRows
from fairmargin._data.containers import is_dask
from fairmargin._data.sample import Sample
from fairmargin._fitting.certified import joint_certificate
from fairmargin._fitting.classifier import FairClassifier
from fairmargin._fitting.diagnosis import Advice
from fairmargin._fitting.outcome import Solution, probabilities_of, settled_decisions
from fairmargin._fitting.progress import ProgressPrinter

_ROUNDING = 1e-6


class LinearClassifier(FairClassifier):
    _TAKES_DASK = True
    fit_intercept: bool = True  # for saved models that lack it

    def __init__(
        self,
        C: float = 1.0,
        *,
        fit_intercept: bool = True,
        constraint: str | None = "equal_opportunity",
        epsilon: float = 0.0,
        max_gap: float | None = None,
        rules: Sequence[Rule] | None = None,
        confidence: float | None = None,
        min_group_size: int = 0,
        intersect: bool = True,
        pos_label: Any = None,
        class_weight: Any = None,
        tol: float = 1e-6,
        max_iter: int = -1,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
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

    def _solve(self, sample: Sample, problem: Problem) -> Solution:
        settings, threads = self._settings(sample, problem), execution(self.n_jobs)
        if sample.has_many_classes:
            return self._store_classes(core.fit_linear_classes(problem, settings, threads), problem)
        if isinstance(rows := problem.X, DistributedRows):
            run = PassRunner(rows, problem, settings.strengths, self.n_jobs)
            cells = problem._replace(X=rows.typical_rows())
            result = core.fit_linear_in_blocks(cells, run, settings, threads)
            predictions: Any = selected_shares(rows, result["weights"], result["intercept"])
        else:
            result = core.fit_linear(problem, settings, threads)
            predictions = result["scores"] > 0
        self.coef_ = result["weights"][np.newaxis]
        self.intercept_ = np.array([result["intercept"]])
        return Solution(result["certificate"], predictions, scores=result["scores"])

    def _store_classes(self, results: list[LinearResult], problem: Problem) -> Solution:
        self.coef_ = np.array([result["weights"] for result in results])
        self.intercept_ = np.array([result["intercept"] for result in results])
        scores = np.column_stack([result["scores"] for result in results])
        certificate = joint_certificate([result["certificate"] for result in results])
        return Solution(
            certificate,
            settled_decisions(scores, _ROUNDING, lambda rows: self._scores(problem.X[rows])),
        )

    def _blend(self, other: Self, share: float, problem: Problem) -> Self:
        blend = copy.copy(self)
        blend.coef_ = (1 - share) * self.coef_ + share * other.coef_
        blend.intercept_ = (1 - share) * self.intercept_ + share * other.intercept_
        return blend

    def _blend_predictor(
        self, other: Self, solutions: tuple[Solution, Solution], problem: Problem, trial: Trial
    ) -> Callable[[float], NDArray[Any]]:
        if not isinstance(problem.X, DistributedRows):
            return super()._blend_predictor(other, solutions, problem, trial)

        @cache
        def predict(share: float) -> NDArray[Any]:
            blend = self._blend(other, share, problem)
            return selected_shares(problem.X, blend.coef_[0], float(blend.intercept_[0]))

        return predict

    def _advice(self) -> Advice:
        return Advice("Try a larger C", self.coef_.shape[1])

    def _settings(self, sample: Sample, problem: Problem) -> LinearSettings:
        tol = check_number("tol", self.tol, above=0)
        has_intercept = check_flag("fit_intercept", self.fit_intercept)
        if problem.constraints.rules and not has_intercept:
            raise ValueError(
                "max_gap and rules need fit_intercept=True, since they move the threshold. Without "
                "an intercept, bound the mean scores with epsilon."
            )
        return LinearSettings(
            *self._loss(sample),
            tol=tol,
            max_iter=check_integer("max_iter", self.max_iter, at_least=-1),
            rate_limits=problem.constraints.limits,
            progress=ProgressPrinter(self, "gap") if self.verbose else None,
            has_intercept=has_intercept,
            is_penalised=np.inf != self.C,
        )

    def _scores(self, X: Any) -> FloatArray:
        return self._linear_scores(X, self.coef_)


class LogitClassifier(LinearClassifier):
    """A linear classifier whose scores are log-odds."""

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return each row's probability of each class, in the order of `classes_`."""
        self._require_fit()
        if is_dask(X):
            return map_rows(self, "predict_proba", X, width=len(self.classes_))
        return probabilities_of(self.decision_function(X))

    def predict_log_proba(self, X: ArrayLike) -> FloatArray:
        """Return the logarithms of `predict_proba`, accurate however small the probability."""
        self._require_fit()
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


class FairLogisticRegression(LogitClassifier):
    """Logistic regression whose groups have equal mean scores, or rates within a bound.

    It minimises ½‖w‖² + C Σ log(1 + exp(-y f(x))). The intercept is not penalised. With more than
    two classes it is multinomial, and a row's scores add up to zero.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss against the regulariser. `numpy.inf` leaves the regulariser out, and
        `duality_gap_` is then NaN.
    fit_intercept : bool, default=True
        Whether there is an intercept. `max_gap` and `rules` need one.
    constraint, epsilon, max_gap, confidence, min_group_size, intersect, pos_label, \
class_weight, verbose, n_jobs
        As in `FairSVC`.
    rules : list of rules from `fairmargin.rules`, default=None
        Limits on the rates of `predict` on the training rows, which replace `epsilon`.
    tol : float, default=1e-6
        The largest duality gap, relative to the objective.
    max_iter : int, default=-1
        The most iterations; -1 picks a finite budget.

    Attributes
    ----------
    classes_, coef_, intercept_, n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn's `LogisticRegression`.
    class_weight_, status_, objective_, duality_gap_, constraint_residual_, rule_results_
        As in `FairSVC`.
    gap_ : float
        The largest minus the smallest of the groups' rates under `constraint`, on the training
        rows, or under `confidence` on the held-out ones. NaN if there are none.
    meets_rules_ : bool or None
        Whether all of `rules` and `max_gap` hold on the training rows or, under `confidence`, were
        shown to hold on the population. None if there are none.

    Examples
    --------
    >>> from fairmargin.datasets import make_fair_classification
    >>> X, y, groups = make_fair_classification(random_state=0)
    >>> FairLogisticRegression(max_gap=0.02).fit(X, y, sensitive_features=groups).gap_ <= 0.02
    True
    """

    def _loss(self, sample: Sample) -> tuple[str, FloatArray | None]:
        return "logistic", None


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
    fit_intercept, constraint, epsilon, max_gap, rules, confidence, min_group_size, intersect, \
pos_label, class_weight, tol, max_iter, verbose, n_jobs
        As in `FairLogisticRegression`, which also lists the attributes.

    Examples
    --------
    >>> from fairmargin.datasets import make_fair_classification
    >>> X, y, groups = make_fair_classification(random_state=0)
    >>> model = FairLinearSVC(C=1e4).fit(X, y, sensitive_features=groups)
    >>> model.duality_gap_ <= 1e-6 * model.objective_
    True
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        loss: str = "hinge",
        fit_intercept: bool = True,
        constraint: str | None = "equal_opportunity",
        epsilon: float = 0.0,
        max_gap: float | None = None,
        rules: Sequence[Rule] | None = None,
        confidence: float | None = None,
        min_group_size: int = 0,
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
