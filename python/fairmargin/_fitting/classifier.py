"""The path that every classifier takes from `fit`'s arguments to its fitted attributes."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from fairmargin._backend import core
from fairmargin._backend.execution import execution
from fairmargin._backend.records import Problem
from fairmargin._base.arrays import FloatArray
from fairmargin._base.parameters import check_number
from fairmargin._criteria.constraints import build_constraints
from fairmargin._criteria.rule_sets import Rule, check_rules
from fairmargin._dask._lazy import map_rows
from fairmargin._data.containers import is_dask
from fairmargin._data.features import validate_features
from fairmargin._data.sample import Sample
from fairmargin._data.weights import resolve_class_weight
from fairmargin._fitting.diagnosis import (
    Advice,
    warn_if_hollow,
    warn_if_unconverged,
    warn_of_missed_rules,
)
from fairmargin._fitting.outcome import Outcome, Solution
from fairmargin._fitting.progress import print_certificate
from fairmargin._fitting.scoring import Classifier
from fairmargin._fitting.training import training_rows
from fairmargin._warnings import collect_warnings


class FairClassifier(Classifier, ABC):
    __metadata_request__fit: ClassVar = {"sensitive_features": True}
    _TAKES_DASK: ClassVar[bool] = False

    C: float
    constraint: str | None
    epsilon: float
    max_gap: float | None
    # Saved models may lack these two.
    rules: Sequence[Rule] | None = None
    min_group_size: int = 0
    intersect: bool
    pos_label: Any
    class_weight: Any
    tol: float
    max_iter: int
    verbose: bool | int
    n_jobs: int | None
    classes_: NDArray[Any]
    intercept_: FloatArray
    n_iter_: NDArray[np.int_]

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        sensitive_features: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. If this raises or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. For a linear model, all arguments may be Dask collections.
        y : array-like of shape (n_samples,)
            Labels of two classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, which act as if the rows were repeated that often.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            Each row's group. Without it, the fit warns and is unconstrained.

        Returns
        -------
        self
        """
        with self._draft() as draft:
            sample, problem = draft._prepare(X, y, sample_weight, sensitive_features)
            outcome = draft._record(draft._solve(sample, problem), sample, problem)
            warn_if_hollow(outcome, draft, partial(draft._free_outcome, outcome, sample, problem))
        return self

    def decision_function(self, X: ArrayLike) -> FloatArray:
        """Return each row's score. A positive one predicts `classes_[1]`."""
        self._require_fit()
        if is_dask(X):
            return map_rows(self, "decision_function", X)
        return self._scores(validate_features(self, X))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return each row's class. This is deterministic, and needs no groups."""
        self._require_fit()
        if is_dask(X):
            return map_rows(self, "predict", X, dtype=np.asarray(self.classes_).dtype)
        is_second_class = self.decision_function(X) > 0
        return np.asarray(self.classes_).take(is_second_class)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _solve(self, sample: Sample, problem: Problem) -> Solution:
        """Solve the problem, and set the attributes that make up the model."""

    @abstractmethod
    def _advice(self) -> Advice:
        """Say what could make this model less hollow."""

    @abstractmethod
    def _scores(self, X: Any) -> FloatArray:
        """Return the scores of validated rows."""

    def _require_fit(self) -> None:
        if not hasattr(self, "classes_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")

    def _linear_scores(self, X: Any, weights: ArrayLike) -> FloatArray:
        weights = np.require(weights, np.float64, ["C", "ALIGNED"])
        return core.linear_scores(X, weights, float(self.intercept_[0]), execution(self.n_jobs))

    def _path_solver(
        self, sample: Sample, problem: Problem, parameter: str, values: Sequence[float]
    ) -> Callable[[Self, Problem], Solution]:
        """Return what solves each step of a path. A solver that can share work overrides this."""
        return lambda model, step: model._solve(sample, step)

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, sensitive_features: Any
    ) -> tuple[Sample, Problem]:
        C = check_number("C", self.C, above=0)
        epsilon = check_number("epsilon", self.epsilon, at_least=0)
        rules = check_rules(self.rules, self.max_gap, self.constraint)
        rows, sample = training_rows(
            self, X, y, sample_weight, sensitive_features, takes_dask=self._TAKES_DASK
        )
        self.classes_ = sample.classes
        self.class_weight_ = resolve_class_weight(
            self.class_weight, sample.classes.tolist(), sample.labels, sample.weights
        )
        constraints = build_constraints(
            self.constraint, sample, self.intersect, rules=rules, min_group_size=self.min_group_size
        )
        with np.errstate(over="ignore", invalid="ignore"):  # The core refuses what overflows.
            costs = sample.weights * (C * self.class_weight_).take(sample.labels)
        signs = sample.labels.astype(np.int8) * np.int8(2) - np.int8(1)
        return sample, Problem(rows, signs, costs, constraints, epsilon)

    def _record(self, solution: Solution, sample: Sample, problem: Problem) -> Outcome:
        """Set the attributes that say how good the fit is, and warn if it falls short."""
        certificate = solution.certificate
        outcome = Outcome(solution, sample, problem.constraints, self.class_weight_)
        self.n_iter_ = np.array([certificate["iterations"]])
        self.status_ = certificate["status"]
        self.objective_ = certificate["objective"]
        self.duality_gap_ = certificate["duality_gap"]
        self.constraint_residual_ = certificate["constraint_residual"]
        self.gap_ = outcome.gap
        if self.verbose:
            print_certificate(self, certificate)
        warn_if_unconverged(type(self).__name__, certificate)
        holds = [verdict.holds for verdict in outcome.verdicts]
        self.meets_rules_ = all(holds) if holds else None
        # The core judged scores that may round otherwise than those of `predict`.
        if warn_of_missed_rules(outcome, self.max_gap) and self.status_ == "optimal":
            self.status_ = "searched"
        return outcome

    def _free_outcome(self, bound: Outcome, sample: Sample, problem: Problem) -> Outcome:
        """Fit once more with nothing binding, to learn whether the constraint is to blame."""
        free = copy.copy(self)
        free.verbose = False
        if bound.held_out is None:
            problem = problem._replace(constraints=build_constraints(None, sample))
        else:
            problem = problem._replace(constraints=problem.constraints.unlimited())
        with collect_warnings():
            solution = free._solve(sample, problem)
        return Outcome(solution, sample, problem.constraints, self.class_weight_)
