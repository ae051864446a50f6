"""The models from the free one to the fairest, as combinations of columns of scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairmargin._backend import core
from fairmargin._backend.class_order import ClassOrder
from fairmargin._backend.execution import Execution
from fairmargin._backend.records import Certificate, Problem
from fairmargin._base.arrays import FloatArray
from fairmargin._criteria.bands import Band
from fairmargin._criteria.merit import Merit
from fairmargin._criteria.rates import confusion_table
from fairmargin._criteria.rule_sets import Limits
from fairmargin._criteria.strata import describe_criterion
from fairmargin._data.groups import Groups
from fairmargin._data.sample import Sample
from fairmargin._fitting.outcome import Outcome, Solution, decisions
from fairmargin.metrics._intervals import estimate_gap, smallest_ratio
from fairmargin.metrics._tally import Tally
from fairmargin.rules import EachGroup, Overall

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


def is_free(weights: FloatArray) -> bool:
    columns = weights.reshape(len(weights), -1)
    return np.array_equal(columns, np.eye(*columns.shape))


def solution_of(problem: Problem, weights: FloatArray) -> Solution:
    certificate = Certificate(
        status="optimal" if is_free(weights) else "searched",
        iterations=0,
        objective=np.nan,
        duality_gap=np.nan,
        constraint_residual=np.nan,
    )
    scores = combined(problem.X, weights)
    return Solution(certificate, decisions(scores), decisions(scores), scores)


def search(
    problem: Problem,
    sample: Sample,
    start: int,
    limits: Sequence[Sequence[Limits]],
    where: Execution,
) -> FloatArray:
    """Return the weights for each set of limits. The columns before `start` get 0."""
    order, outputs = ClassOrder(problem, sample), problem.classes or 1
    # The learner's own columns come first, and follow the core's order of the classes.
    places = np.arange(problem.X.shape[1] - start)
    places[:outputs] = np.argsort(order.ranks) if problem.classes else 0
    sign = -1.0 if order.is_swapped else 1.0
    columns, shares = problem.X[:, start + places], problem.costs / problem.costs.sum()
    columns[:, 0] *= sign
    centres = shares @ columns
    scales = np.sqrt(shares @ np.square(columns - centres))
    scales[scales <= _CONSTANT * np.abs(centres)] = np.inf
    # The search starts from the free model's columns as they are, but for their common scale.
    varying = scales[:outputs][np.isfinite(scales[:outputs])]
    centres[:outputs], scales[:outputs] = 0, varying.mean() if len(varying) else 1
    # The search would magnify the last digits, in which a learner's names for the classes show.
    rounded = ((columns - centres) / scales).astype(np.float32)
    scaled = order.problem._replace(X=np.ascontiguousarray(rounded, np.float64))
    sets = np.concatenate([order.limits(each) for each in limits])
    found = core.combine_scores(scaled, sets, where)
    found = found.reshape(len(limits) * outputs, -1)
    slopes = found[:, :-1] * (scales[0] / scales)
    intercepts = found[:, -1] * scales[0] - slopes @ centres
    slopes[:, 0] *= sign
    unused = np.zeros((len(found), start))
    weights = sign * np.column_stack([unused, slopes[:, np.argsort(places)], intercepts])
    if not problem.classes:
        return weights
    return weights.reshape(len(limits), outputs, -1)[:, order.ranks].swapaxes(1, 2)


def by_threshold(
    problem: Problem, sample: Sample, limits: Sequence[Limits], where: Execution
) -> FloatArray:
    """Return the weights of the learner's own score, with its threshold moved into the limits."""
    outputs, weights = problem.classes or 1, free_weights(problem)
    (found,) = search(problem._replace(X=problem.X[:, :outputs]), sample, 0, [limits], where)
    weights[:outputs], weights[-1] = found[:-1], found[-1]
    return weights


def trace(
    problem: Problem, sample: Sample, start: int, class_weight: FloatArray, where: Execution
) -> list[FloatArray]:
    """Return the baseline's weights, the best under the rules, and those along the frontier.

    The baseline is the free model. Where the rules speak of groups, it keeps their overall limits.
    """
    baseline, asked = free_weights(problem), problem.constraints.band_limits()
    if not asked:
        return [baseline]
    is_overall = [band.groups is None for band in problem.constraints.bands]
    if any(is_overall) and not all(is_overall):
        overall = [own if keep else Limits() for own, keep in zip(asked, is_overall, strict=True)]
        baseline = by_threshold(problem, sample, overall, where)
    limits_at = _limits_between(problem, sample, baseline)
    found = search(problem, sample, start, [asked, *map(limits_at, _STEPS)], where)
    tables = (confusion_table(sample, decisions(combined(problem.X, each))) for each in found[1:])
    in_table = class_weight[:: -1 if sample.positive == 0 and not problem.classes else 1]
    is_useful = np.array([not Merit(table, in_table).is_hollow for table in tables])
    # Where the far end is nearly constant, the points up to there are too few.
    if is_useful[0] and (useful := int(is_useful.argmin())) and useful <= len(_STEPS) // 2:
        steps = np.linspace(0, _STEPS[useful], len(_STEPS))[1:-1]
        return [
            baseline,
            *found,
            *search(problem, sample, start, list(map(limits_at, steps)), where),
        ]
    return [baseline, *found]


def _limits_between(
    problem: Problem, sample: Sample, baseline: FloatArray
) -> Callable[[float], list[Limits]]:
    """Return the limits at each step from the baseline's rates to equal ones. Ranges stay.

    If there are only ranges, those of the groups, or else the overall ones, move to where they
    were asked.
    """
    asked, bands = problem.constraints.band_limits(), _in_views(problem, sample)
    predictions = decisions(combined(problem.X, baseline))
    compares = any(limits.compares for limits in asked)
    rates = [band.rates_of(view, view.selected_by(predictions)) for view, band in bands]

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

    return lambda step: [at(step, *each) for each in zip(asked, rates, strict=True)]


def _in_views(problem: Problem, sample: Sample) -> list[tuple[Sample, Band]]:
    """Return each band with the view in which it is measured."""
    pairs = zip(sample.views, problem.constraints.parts, strict=True)
    return [(view, band) for view, part in pairs for band in part.bands]


class Frontier:
    """Combinations, measured out of fold. The first is the baseline."""

    def __init__(
        self, weights: FloatArray, problem: Problem, sample: Sample, class_weight: FloatArray
    ) -> None:
        self.weights, constraints = weights, problem.constraints
        self._has_ranges = any(limits.has_range for limits in constraints.band_limits())
        views = zip(sample.views, constraints.parts, strict=True)
        bands = [(view, band) for view, part in views for band in part.gap_bands]
        self.compared = describe_criterion([band.stratum for _, band in bands])
        points, errors, keeps_ranges = [], [], []
        for each in weights:
            solution = solution_of(problem, each)._replace(held_out=None)
            outcome = Outcome(solution, sample, constraints, class_weight)
            points.append(_measure(outcome, solution.predictions, bands))
            ranges = (v for v in outcome.verdicts if isinstance(v.rule, EachGroup | Overall))
            keeps_ranges.append(all(verdict.holds for verdict in ranges))
            errors.append(problem.costs @ (solution.predictions != sample.labels))
        self.errors, self.keeps_ranges = np.array(errors), np.array(keeps_ranges)
        self.table = {name: np.array([point[name] for point in points]) for name in points[0]}
        self.table["is_free"] = np.arange(len(weights)) == 0

    def best(self, searched: int) -> int:
        """Return the baseline if it keeps the rules, else the best that does, else `searched`."""
        keeps = self.table["meets_rules"]
        if keeps[0]:
            return 0
        if not (useful := keeps & ~self.table["is_hollow"]).any():
            return searched
        return int(np.where(useful, self.errors, np.inf).argmin())

    def unbeaten(self, chosen: int) -> NDArray[np.intp]:
        """Return the baseline, the chosen one, and those that no fairer one is as good as.

        They are in rising order of their gaps.
        """
        is_kept = np.isin(np.arange(len(self.weights)), [0, chosen])
        errors = self.errors
        for unfairness in (self.table["gap"], -self.table["ratio"]):
            # The baseline may break a range that the others keep, so it beats none.
            order = 1 + np.lexsort((~is_kept[1:], errors[1:], unfairness[1:]))
            is_kept[order] |= np.diff(np.minimum.accumulate(errors[order]), prepend=np.inf) < 0
        is_kept[1:] &= np.array(
            [(each != self.weights[0]).any() for each in self.weights[1:]], bool
        )
        if not self._has_ranges:  # Then the frontier ends at the baseline.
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
        return Tally(replace(view, predictions=codes.astype(np.intp)), groups, False)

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
