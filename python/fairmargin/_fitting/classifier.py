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
from fairmargin._backend.records import Certificate, Problem
from fairmargin._base.arrays import FloatArray
from fairmargin._base.parameters import check_confidence, check_number
from fairmargin._criteria.bands import rule_bands
from fairmargin._criteria.constraints import Constraints, build_constraints
from fairmargin._criteria.rates import warn_if_proxy_misleads
from fairmargin._criteria.rule_sets import Rule, check_rules
from fairmargin._criteria.significance import SHOWN_TO_HOLD, Trial
from fairmargin._dask._lazy import map_rows
from fairmargin._data.containers import is_dask
from fairmargin._data.features import validate_features
from fairmargin._data.sample import Sample
from fairmargin._data.weights import resolve_class_weight
from fairmargin._fitting.certification import fit_and_test
from fairmargin._fitting.diagnosis import (
    Advice,
    warn_if_hollow,
    warn_if_unconverged,
    warn_of_missed_rules,
    warn_of_unshown_rules,
)
from fairmargin._fitting.outcome import Outcome, Solution
from fairmargin._fitting.parting import part_rows
from fairmargin._fitting.progress import print_certificate
from fairmargin._fitting.scoring import Classifier
from fairmargin._fitting.training import training_rows
from fairmargin._warnings import collect_warnings
from fairmargin.rules import RuleResult


class FairClassifier(Classifier, ABC):
    __metadata_request__fit: ClassVar = {"sensitive_features": True, "group_probabilities": True}
    _TAKES_DASK: ClassVar[bool] = False

    C: float
    constraint: str | None
    epsilon: float
    max_gap: float | None
    # Saved models may lack these three.
    rules: Sequence[Rule] | None = None
    min_group_size: int = 0
    confidence: float | None = None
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
    status_: str

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        sensitive_features: ArrayLike | None = None,
        group_probabilities: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. If this raises or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. For a linear model, all arguments may be Dask collections.
        y : array-like of shape (n_samples,)
            Labels of two classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, which act as if the rows were repeated that often. Under
            `confidence`, each row is one draw, and the rows behind a rate must weigh the same or 0.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            Each row's group. Without it, the fit warns and is unconstrained.
        group_probabilities : array-like of shape (n_samples, n_groups), default=None
            In place of `sensitive_features`: each row's calibrated probability of each group, or
            all zeros if its group is unknown. A data frame's columns name the groups.

        Returns
        -------
        self
        """
        with self._draft() as draft:
            rows, sample = draft._read(X, y, sample_weight, sensitive_features, group_probabilities)
            if self.confidence is None:
                problem = draft._problem(rows, sample, draft._constraints(sample))
                outcome = draft._record(draft._solve(sample, problem), sample, problem)
            else:
                outcome, sample, problem = draft._fit_with_confidence(rows, sample)
            warn_if_hollow(outcome, draft, partial(draft._free_outcome, outcome, sample, problem))
        return self

    @property
    def rule_results_(self) -> dict[Rule, RuleResult]:
        """Under `confidence`: what the held-out rows say of each rule."""
        if not hasattr(self, "_rule_results_"):
            raise AttributeError("rule_results_ needs a fit with confidence.")
        return dict(self._rule_results_)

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

    @abstractmethod
    def _blend(self, other: Self, share: float, problem: Problem) -> Self:
        """Return a copy whose scores are this share of the way to another fit's of these rows."""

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

    def _read(self, X: Any, y: Any, sample_weight: Any, *groups: Any) -> tuple[Any, Sample]:
        check_number("C", self.C, above=0)
        check_number("epsilon", self.epsilon, at_least=0)
        if not self._rules() and self.confidence is not None:
            raise ValueError("confidence needs max_gap or rules, to say what is to be shown.")
        rows, sample = training_rows(
            self, X, y, sample_weight, *groups, takes_dask=self._TAKES_DASK
        )
        self.classes_ = sample.classes
        return rows, sample

    def _rules(self) -> tuple[Rule, ...]:
        return check_rules(self.rules, self.max_gap, self.constraint)

    def _constraints(self, sample: Sample) -> Constraints:
        return build_constraints(
            self.constraint,
            sample,
            self.intersect,
            rules=self._rules(),
            min_group_size=self.min_group_size,
        )

    def _problem(self, rows: Any, sample: Sample, constraints: Constraints) -> Problem:
        self.class_weight_ = resolve_class_weight(
            self.class_weight, sample.classes.tolist(), sample.labels, sample.weights
        )
        with np.errstate(over="ignore", invalid="ignore"):  # The core refuses what overflows.
            costs = sample.weights * (float(self.C) * self.class_weight_).take(sample.labels)
        signs = sample.labels.astype(np.int8) * np.int8(2) - np.int8(1)
        return Problem(rows, signs, costs, constraints, float(self.epsilon))

    def _record(self, solution: Solution, sample: Sample, problem: Problem) -> Outcome:
        """Set the attributes that say how good the fit is, and warn if it falls short."""
        self._record_certificate(solution.certificate)
        outcome = Outcome(solution, sample, problem.constraints, self.class_weight_)
        self.gap_ = outcome.gap
        holds = [verdict.holds for verdict in outcome.verdicts]
        self.meets_rules_ = all(holds) if holds else None
        # The core judged scores that may round otherwise than those of `predict`.
        if warn_of_missed_rules(outcome, self.max_gap) and self.status_ == "optimal":
            self.status_ = "searched"
        warn_if_proxy_misleads(sample, solution.predictions)
        return outcome

    def _record_certificate(self, certificate: Certificate) -> None:
        self.n_iter_ = np.array([certificate["iterations"]])
        self.status_ = certificate["status"]
        self.objective_ = certificate["objective"]
        self.duality_gap_ = certificate["duality_gap"]
        self.constraint_residual_ = certificate["constraint_residual"]
        if self.verbose:
            print_certificate(self, certificate)
        warn_if_unconverged(type(self).__name__, certificate)

    def _fit_with_confidence(self, rows: Any, sample: Sample) -> tuple[Outcome, Sample, Problem]:
        """Return the outcome on all rows, and what was fitted."""
        confidence, rules = check_confidence(self.confidence), self._rules()
        bands = partial(
            rule_bands, rules, intersect=self.intersect, min_group_size=self.min_group_size
        )
        parts = part_rows(rows, sample, bands(sample))
        constraints = self._constraints(parts.whole)
        problem = self._problem(parts.rows, parts.fitted, constraints.within(parts.fitted))
        trial = Trial(rules, bands(parts.whole), parts.whole, parts.held_out.row_counts, confidence)
        model, solution, outlooks, passed = fit_and_test(self, parts.fitted, problem, trial)
        self.__dict__ = model.__dict__
        self._record_certificate(solution.certificate)

        held_out = constraints.within(parts.held_out)
        measured = Outcome(solution, parts.held_out, held_out, self.class_weight_)
        self.gap_ = measured.gap
        results = passed.results(sample.selected_by(solution.predictions), measured.verdicts)
        self._rule_results_ = tuple(zip(rules, results, strict=True))
        self.meets_rules_ = all(result.verdict == SHOWN_TO_HOLD for result in results)
        warn_of_unshown_rules(self.rule_results_, trial, outlooks, self.max_gap)
        warn_if_proxy_misleads(parts.whole, solution.predictions)
        return (
            Outcome(solution, parts.whole, constraints, self.class_weight_),
            parts.fitted,
            problem,
        )

    def _solved(self, sample: Sample, problem: Problem) -> tuple[Self, Solution]:
        model = copy.copy(self)
        return model, model._solve(sample, problem)

    def _blend_predictor(
        self, other: Self, solutions: tuple[Solution, Solution], problem: Problem, trial: Trial
    ) -> Callable[[float], NDArray[Any]]:
        """Return what gives the predictions of `_blend`, on the fitted rows and the trial's."""
        held = np.flatnonzero(trial.counts)
        ends = []
        for model, solution in dict(zip((self, other), solutions, strict=True)).items():
            assert solution.scores is not None
            ends.append(solution.scores.copy())
            if len(held):
                ends[-1][held] = model._scores(problem.X[held])
        return lambda share: (1 - share) * ends[0] + share * ends[-1] > 0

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
