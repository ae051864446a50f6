"""The models from the free one to the fairest, as combinations of columns of scores."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairmargin._backend import core
from fairmargin._backend.execution import Execution
from fairmargin._backend.records import Certificate, Problem
from fairmargin._base.arrays import FloatArray
from fairmargin._criteria.bands import Band
from fairmargin._criteria.rule_sets import Limits
from fairmargin._criteria.strata import describe_criterion
from fairmargin._data.groups import Groups
from fairmargin._data.sample import Sample
from fairmargin._fitting.outcome import Outcome, Solution, decisions
from fairmargin.metrics._intervals import estimate_gap, smallest_ratio
from fairmargin.metrics._tally import Tally

#: How far each point of the frontier goes from the free model's rates to equal ones.
_STEPS = (*np.linspace(0, 0.9, 10).tolist(), 0.97)
_CONFIDENCE = 0.95
#: A column that varies less than this, relative to its size, holds only rounding.
_CONSTANT = 1e-9


def combined(columns: FloatArray, weights: FloatArray) -> FloatArray:
    """`weights` end in the intercept, and for many classes have a column for each.

    A row's score does not depend on the other rows.
    """
    scores = np.full((len(columns), *weights.shape[1:]), weights[-1])
    for position in range(len(weights) - 1):
        if weights[position].any():
            scores += np.multiply.outer(columns[:, position], weights[position])
    return scores


def free_weights(problem: Problem) -> FloatArray:
    weights = np.eye(problem.X.shape[1] + 1, problem.classes or 1)
    return weights if problem.classes else weights.ravel()


def solution_of(problem: Problem, weights: FloatArray) -> Solution:
    is_free = np.array_equal(weights, free_weights(problem))
    certificate = Certificate(
        status="optimal" if is_free else "searched",
        iterations=0,
        objective=np.nan,
        duality_gap=np.nan,
        constraint_residual=np.nan,
    )
    scores = combined(problem.X, weights)
    return Solution(certificate, decisions(scores), decisions(scores), scores)


def search(
    problem: Problem, start: int, limits: Sequence[Sequence[Limits]], where: Execution
) -> FloatArray:
    """Return the weights for each set of limits. The columns before `start` get 0."""
    columns, shares = problem.X[:, start:], problem.costs / problem.costs.sum()
    centres = shares @ columns
    scales = np.sqrt(shares @ np.square(columns - centres))
    scales[scales <= _CONSTANT * np.abs(centres)] = np.inf
    # The search starts from the free model's columns as they are, but for their common scale.
    outputs = problem.classes or 1
    varying = scales[:outputs][np.isfinite(scales[:outputs])]
    centres[:outputs], scales[:outputs] = 0, varying.mean() if len(varying) else 1
    tables: list[Any] = [problem.constraints.with_limits(each).limits for each in limits]
    combine = core.combine_class_scores if problem.classes else core.combine_scores
    found = combine(problem._replace(X=(columns - centres) / scales), np.concatenate(tables), where)
    found = found.reshape(len(limits) * outputs, -1)
    slopes = found[:, :-1] * (scales[0] / scales)
    intercepts = found[:, -1] * scales[0] - slopes @ centres
    weights = np.column_stack([np.zeros((len(found), start)), slopes, intercepts])
    return weights.reshape(len(limits), outputs, -1).swapaxes(1, 2) if problem.classes else weights


def frontier_limits(problem: Problem, sample: Sample) -> list[list[Limits]]:
    """Tighten the gaps and ratios step by step, and keep the ranges. If there are only ranges, move
    those from the free model's rates to where they were asked."""
    asked = problem.constraints.band_limits()
    free = solution_of(problem, free_weights(problem)).predictions
    compares = any(limits.compares for limits in asked)

    def at(step: float, limits: Limits, rates: FloatArray) -> Limits:
        low, high = float(rates.min()), float(rates.max())
        gap, ratio, at_least, at_most = limits
        if not compares:
            step /= _STEPS[-1]
            at_least -= (1 - step) * max(at_least - low, 0)
            at_most += (1 - step) * max(high - at_most, 0)
        if gap < 1:
            gap = (1 - step) * (high - low) if step else 1.0
        if ratio > 0:
            ratio = 1 - (1 - step) * (1 - low / high) if step and high else 0.0
        return Limits(gap, ratio, at_least, at_most)

    rates = [
        band.rates_of(view, view.selected_by(free)) for view, band in _in_views(problem, sample)
    ]
    return [[at(step, *each) for each in zip(asked, rates, strict=True)] for step in _STEPS]


def _in_views(problem: Problem, sample: Sample) -> list[tuple[Sample, Band]]:
    """Return each band with the view in which it is measured."""
    pairs = zip(sample.views, problem.constraints.parts, strict=True)
    return [(view, band) for view, part in pairs for band in part.bands]


class Frontier:
    """Combinations, measured out of fold. The first is the free model."""

    def __init__(
        self, weights: FloatArray, problem: Problem, sample: Sample, class_weight: FloatArray
    ) -> None:
        self.weights, constraints = weights, problem.constraints
        self._has_ranges = any(limits.has_range for limits in constraints.band_limits())
        every = _in_views(problem, sample)
        limited = zip(every, constraints.band_limits(), strict=False)
        compared = [pair for pair, limits in limited if limits.compares]
        bands = compared or [(view, band) for view, band in every if len(band.codes) > 1]
        self.compared = describe_criterion([band.stratum for _, band in bands])
        points, errors, self.criterion_gaps = [], [], []
        for each in weights:
            solution = solution_of(problem, each)._replace(held_out=None)
            outcome = Outcome(solution, sample, constraints, class_weight)
            points.append(_measure(outcome, solution.predictions, bands))
            self.criterion_gaps.append(outcome.gap)
            errors.append(problem.costs @ (solution.predictions != sample.labels))
        self.errors = np.array(errors)
        self.table = {name: np.array([point[name] for point in points]) for name in points[0]}
        self.table["is_free"] = np.arange(len(weights)) == 0

    def best(self, searched: int) -> int:
        """Return the free model if it keeps the rules, else the best that does, else `searched`."""
        keeps = self.table["meets_rules"]
        if keeps[0]:
            return 0
        if not (useful := keeps & ~self.table["is_hollow"]).any():
            return searched
        return int(np.where(useful, self.errors, np.inf).argmin())

    def unbeaten(self, chosen: int) -> NDArray[np.intp]:
        """Return the free model, the chosen one, and those that no fairer one is as good as.

        They are in rising order of their gaps.
        """
        is_kept = np.isin(np.arange(len(self.weights)), [0, chosen])
        errors = self.errors
        for unfairness in (self.table["gap"], -self.table["ratio"]):
            # The free model may break a range that the others keep, so it beats none.
            order = 1 + np.lexsort((~is_kept[1:], errors[1:], unfairness[1:]))
            is_kept[order] |= np.diff(np.minimum.accumulate(errors[order]), prepend=np.inf) < 0
        is_kept[1:] &= np.array(
            [(each != self.weights[0]).any() for each in self.weights[1:]], bool
        )
        if not self._has_ranges:  # Then the frontier ends at the free model.
            is_kept[1:] &= self.table["gap"][1:] < self.table["gap"][0]
        is_kept[chosen] = True
        kept = np.flatnonzero(is_kept)
        return kept[np.argsort(self.table["gap"][kept], kind="stable")]


def _measure(
    outcome: Outcome, predictions: NDArray[Any], bands: list[tuple[Sample, Band]]
) -> dict[str, Any]:
    @cache
    def tally(view: Sample, groups: Groups) -> Tally:
        codes = predictions if view.singled_out is None else view.selected_by(predictions)
        return Tally(
            replace(view, predictions=codes.astype(np.intp)), groups, view.has_whole_weights
        )

    rates = [
        tally(view, band.groups).stratum_rates(band.stratum).among(band.codes)
        for view, band in bands
        if band.groups is not None
    ]
    gap = estimate_gap(rates, _CONFIDENCE)
    # Of many classes, one that is never predicted has no ratio.
    with_ratio = [each for each in rates if len(outcome.judged) < 2 or each.values.any()]
    counts, judged = outcome.merit.table[0], outcome.judged or [1]
    return dict(zip(("gap", "gap_low", "gap_high"), gap, strict=True)) | {
        "ratio": smallest_ratio(with_ratio) if with_ratio else np.nan,
        "accuracy": counts.trace() / counts.sum(),
        "balanced_accuracy": outcome.merit.balanced_accuracy,
        "selection_rate": outcome.merit.predicted_shares[judged[0]] if len(judged) == 1 else np.nan,
        "meets_rules": all(verdict.holds for verdict in outcome.verdicts),
        "is_hollow": outcome.merit.is_hollow,
    }
