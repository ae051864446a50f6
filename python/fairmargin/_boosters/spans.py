"""A booster whose spans of rounds are scaled, and the last search for those factors.

No factor is negative, so the trees' monotone and interaction constraints stay.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import logit

from fairmargin._backend.execution import Execution
from fairmargin._base.arrays import FloatArray
from fairmargin._base.limits import Limits
from fairmargin._base.state import record
from fairmargin._solvers.combine import combined, search_weights
from fairmargin._solvers.models import between
from fairmargin._solvers.solver import Advice, Solution
from fairmargin._stats.constraints import Constraints
from fairmargin._stats.rule_sets import limits_of, stratum_of
from fairmargin._stats.strata import ALL_ROWS
from fairmargin._wrapper.costs import cheaper_shift, threshold_above
from fairmargin._wrapper.frontier import FrontierSolver
from fairmargin._wrapper.libraries import is_lightgbm
from fairmargin._wrapper.outputs import Output

#: The search starts with the steered spans at this factor, and raises them until the rules hold.
_FIRST_FACTOR = 0.7
#: Along the frontier, the spans that the rules have steered count these times as much.
_FRONTIER_FACTORS = (0.0, 0.25, 0.5, 0.75, 1.1, 1.25, 1.5)


@record("scaled booster")
class ScaledBooster(NamedTuple):
    learner: Any
    #: The rounds at the end of each span.
    ends: list[int]
    #: A factor for each span; what this booster adds to the folds' intercept; and that intercept.
    weights: FloatArray
    is_steered: bool

    @property
    def is_unconstrained(self) -> bool:
        return not self.is_steered and self.weights.tolist() == [1] * len(self.ends) + [0, 0]

    @property
    def n_weights(self) -> int:
        return len(self.ends) + 2

    def attributes(self) -> dict[str, Any]:
        return {"_model_": self}

    def scores(self, X: Any, execution: Execution | None = None) -> FloatArray:
        """Spans with the same factor are scored at once."""
        factors = self.weights[:-2]
        lasts = np.flatnonzero(np.diff(factors, append=-1))
        columns = self._replace(ends=[self.ends[k] for k in lasts]).columns(X)
        return combined(columns, np.append(factors[lasts], self.weights[-2:]))

    def columns(self, X: Any) -> FloatArray:
        """Return each span's part of the raw scores, and then ones."""
        learner, parts = self.learner, []
        for start, end in zip([0, *self.ends], self.ends, strict=False):
            if is_lightgbm(learner):
                rounds = {"start_iteration": start, "num_iteration": end - start}
                parts.append(learner.predict(X, raw_score=True, **rounds))
            else:  # Every range of rounds comes with the base score.
                margins = learner.predict(X, output_margin=True, iteration_range=(start, end))
                parts.append(margins.astype(np.float64) - bool(start) * logit(learner.base_score))
        return np.column_stack([*parts, np.ones(len(parts[0]))])

    def blend(self, other: Self, share: float) -> Self:
        return self._replace(weights=between(self.weights, other.weights, share))

    def as_outputs(self) -> tuple[list[list[Output]], FloatArray]:
        """Return it as a sum of the learner's stages, with an intercept."""
        stages = [(end - 0.5) / self.ends[-1] for end in self.ends]
        weights = np.append(-np.diff(self.weights[:-2], append=0), self.weights[-2:].sum())
        return [[Output([self.learner], True, stage=stage)] for stage in stages], weights


@dataclass(frozen=True, eq=False, kw_only=True)
class SpanSolver(FrontierSolver):
    """The problem's columns are the model's: out of fold, with a last column of zeros."""

    model: ScaledBooster
    #: Under a quota: those of the training rows by folds that have seen them, and by the model.
    in_fold: FloatArray | None = None
    in_sample: FloatArray | None = None

    def solve(self, constraints: Constraints) -> Solution:
        if not constraints.bands:
            return self.solution_of(self.model.weights)
        return self.solution_of(self._within_quota(self._best_factors(constraints)))

    def solve_best(self) -> Solution:
        """Where a tie spans the quota, another model of the frontier may have none there."""
        solution = self.with_frontier(self.solve(self.problem.constraints))
        assert solution.frontier is not None
        table, points, _ = solution.frontier
        serves = table["meets_rules"] & ~table["is_hollow"]
        if table["meets_rules"][points.chosen] or not serves.any():
            return solution
        best = np.where(serves, points.errors, np.inf).argmin()
        return self.with_frontier(self.solution_of(points.weights[best]))

    @property
    def advice(self) -> Advice:
        return Advice("Try more rounds or other settings of the booster")

    def _model_of(self, weights: FloatArray) -> ScaledBooster:
        return self.model._replace(weights=weights)

    def _best_factors(self, constraints: Constraints) -> FloatArray:
        """Search for the factors. Drop a span that would count against itself."""
        spans = np.eye(self.n_columns)[:, :-1]
        while spans.size:
            start = spans[:, 0] + _FIRST_FACTOR * spans[:, 1:].sum(axis=1)
            basis = np.column_stack([start, spans[:, 1:]])
            problem = self.problem._replace(X=self.problem.X @ basis, constraints=constraints)
            (found,) = search_weights(
                problem,
                self.sample,
                [constraints.band_limits()],
                slice(0, basis.shape[1]),
                self.execution,
            )
            if (factors := basis @ found[:-1]).min() >= 0:
                return np.append(factors, found[-1])
            worst = int((factors @ spans).argmin())
            spans = np.delete(spans, max(worst, int(spans.shape[1] > 1)), axis=1)
        return self.model.weights

    def _candidates(self, tested: Solution | None) -> list[FloatArray]:
        """Return the first span alone, and then more and more of the others."""
        assert tested is not None
        chosen, rules = tested.model.weights, self.problem.constraints.rules
        if not self.model.is_steered:
            return [self.model.weights]
        points = []
        for factor in _FRONTIER_FACTORS:
            weights = np.append(chosen[0], factor * chosen[1:])
            if any(rule._is_overall for rule in rules):  # Then all select as many rows.
                selected = self._selected(self.problem.X, chosen)
                weights[-1] -= self._threshold(self.problem.X, weights, selected, *self._quota)[0]
            elif not factor:  # A few slow rounds have not left their start behind.
                scores = combined(self.problem.X, weights)
                weights[-1] += cheaper_shift(scores, self.problem.costs, self.sample.labels)
            points.append(self._within_quota(weights))
        return points

    @property
    def _quota(self) -> tuple[float, float]:
        """The limits on the share of positive scores."""
        quota = quota_of(self.problem.constraints)
        if self.sample.positive == 0:
            return 1 - quota.at_most, 1 - quota.at_least
        return quota.at_least, quota.at_most

    def _within_quota(self, weights: FloatArray) -> FloatArray:
        """Give the full booster an intercept at which its scores, ties and all, keep the quota.

        The folds show how much more or less a booster selects of the rows that it has seen. If the
        ties leave no such intercept, the folds' moves too, so that the rule is seen to fail.
        """
        if self.in_fold is None or self.in_sample is None:
            return weights
        (low, high), weights = self._quota, np.append(weights[:-2], [0, weights[-1]])
        wanted = self._selected(self.in_fold, weights)
        bias = wanted - self._selected(self.problem.X, weights)
        # On new rows and on its own.
        both = max(low, low + bias), min(high, high + bias)
        if both[0] > both[1] or not low <= wanted - bias <= high:
            return weights
        if both[0] <= self._selected(self.in_sample, weights) <= both[1]:
            return weights
        threshold, selected = self._threshold(self.in_sample, weights, wanted, *both)
        shift = 0.0
        if not low <= selected <= high:
            shift = self._threshold(self.problem.X, weights, selected)[0]
        weights[-2:] += shift - threshold, -shift
        return weights

    def _selected(self, columns: FloatArray, weights: FloatArray) -> float:
        return float(np.average(combined(columns, weights) > 0, weights=self.sample.weights))

    def _threshold(
        self,
        columns: FloatArray,
        weights: FloatArray,
        wanted: float,
        low: float = 0,
        high: float = 1,
    ) -> tuple[float, float]:
        """Return the threshold, between two scores, whose selected share is within the limits or
        nearest to them, and then nearest to `wanted`. Also return that share."""
        rows = self.sample.is_present
        scores, places = np.unique(combined(columns, weights)[rows], return_inverse=True)
        sizes = np.bincount(places, self.sample.weights[rows])
        shares = np.append(np.cumsum(sizes[::-1])[::-1], 0) / sizes.sum()
        excess = np.abs(shares - shares.clip(low, high))
        best = int(np.where(excess == excess.min(), np.abs(shares - wanted), np.inf).argmin())
        return threshold_above(scores, best), float(shares[best])


def quota_of(constraints: Constraints) -> Limits:
    rules = constraints.rules
    return limits_of(rule for rule in rules if rule._is_overall and stratum_of(rule) is ALL_ROWS)
