"""The path that every classifier with rules takes from its checked rows to its verdict."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

from fairmargin._backend.records import Certificate, Problem
from fairmargin._base.arrays import FloatArray
from fairmargin._base.parameters import check_confidence
from fairmargin._criteria.bands import rule_bands
from fairmargin._criteria.constraints import Constraints, build_constraints
from fairmargin._criteria.favourable import warn_if_other_outcome_fails
from fairmargin._criteria.rates import warn_if_proxy_misleads
from fairmargin._criteria.rule_sets import Rule, check_rules
from fairmargin._criteria.significance import SHOWN_TO_HOLD, Trial
from fairmargin._data.sample import Sample
from fairmargin._fitting.certification import fit_and_test
from fairmargin._fitting.diagnosis import (
    Advice,
    warn_if_hollow,
    warn_of_missed_rules,
    warn_of_unshown_rules,
)
from fairmargin._fitting.outcome import Outcome, Solution
from fairmargin._fitting.parting import part_rows
from fairmargin._fitting.scoring import Classifier
from fairmargin._warnings import collect_warnings
from fairmargin.rules import RuleResult


class Fitted(NamedTuple):
    #: On all rows, the held-out ones too.
    outcome: Outcome
    #: What was solved.
    sample: Sample
    problem: Problem


class RuledClassifier(Classifier, ABC):
    __metadata_request__fit: ClassVar = {"sensitive_features": True, "group_probabilities": True}

    constraint: str | None
    max_gap: float | None
    # Saved models may lack these three.
    rules: Sequence[Rule] | None = None
    min_group_size: int = 0
    confidence: float | None = None
    intersect: bool
    pos_label: Any
    verbose: bool | int
    n_jobs: int | None
    classes_: NDArray[Any]
    class_weight_: FloatArray
    status_: str

    @property
    def rule_results_(self) -> dict[Rule, RuleResult]:
        """Under `confidence`: what the held-out rows say of each rule."""
        if not hasattr(self, "_rule_results_"):
            raise AttributeError("rule_results_ needs a fit with confidence.")
        return dict(self._rule_results_)

    @abstractmethod
    def _problem(self, rows: Any, sample: Sample, constraints: Constraints) -> Problem:
        """Make the problem of the sample's rows, by way of `_weighed`."""

    @abstractmethod
    def _class_weights(self, sample: Sample) -> FloatArray:
        """Return what a mistake costs in each class."""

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

    def _check_rules(self) -> None:
        if not self._rules() and self.confidence is not None:
            raise ValueError("confidence needs max_gap or rules, to say what is to be shown.")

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

    def _weighed(
        self, X: Any, sample: Sample, constraints: Constraints, C: float = 1.0, epsilon: float = 0.0
    ) -> Problem:
        self.class_weight_ = self._class_weights(sample)
        with np.errstate(over="ignore", invalid="ignore"):  # The core refuses what overflows.
            costs = sample.weights * (C * self.class_weight_).take(sample.labels)
        if sample.has_many_classes:
            signs, targets = np.ones(len(costs), np.int8), sample.labels.astype(np.float64)
            return Problem(
                X, signs, costs, constraints, epsilon, targets, classes=len(sample.classes)
            )
        signs = sample.labels.astype(np.int8) * np.int8(2) - np.int8(1)
        return Problem(X, signs, costs, constraints, epsilon)

    def _fit(self, rows: Any, sample: Sample) -> None:
        outcome, sample, problem = self._fit_and_judge(rows, sample)
        warn_if_other_outcome_fails(
            sample, outcome.verdicts, outcome.constraints.bands, outcome.tables
        )
        warn_if_hollow(outcome, self, partial(self._free_outcome, outcome, sample, problem))

    def _fit_and_judge(self, rows: Any, sample: Sample) -> Fitted:
        if self.confidence is not None:
            return self._fit_with_confidence(rows, sample)
        problem = self._problem(rows, sample, self._constraints(sample))
        return Fitted(self._record(self._solve(sample, problem), sample, problem), sample, problem)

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
        self.status_ = certificate["status"]

    def _fit_with_confidence(self, rows: Any, sample: Sample) -> Fitted:
        if sample.has_many_classes:
            raise ValueError(
                f"confidence is not supported with {len(sample.classes)} classes, only with two. "
                "Fit without it, and test the rules on held-out rows with fairness_report."
            )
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
        outcome = Outcome(solution, parts.whole, constraints, self.class_weight_)
        return Fitted(outcome, parts.fitted, problem)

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
