"""Every group's rates, and the gaps between them, with confidence intervals."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairmargin._base.arrays import FloatArray
from fairmargin._base.parameters import check_confidence
from fairmargin._criteria.bands import rule_bands
from fairmargin._criteria.rates import count_table, share, warn_of_undefined_rates
from fairmargin._criteria.rule_sets import Rule, check_rules
from fairmargin._criteria.significance import Trial, unevenly_weighted
from fairmargin._criteria.strata import CRITERIA, STRATA
from fairmargin._criteria.verdicts import judge
from fairmargin._data.groups import Groups, group_names
from fairmargin._data.sample import Sample
from fairmargin._warnings import warn_caller
from fairmargin.metrics._intervals import (
    estimate_gap,
    estimate_ratio,
    smallest_ratio,
)
from fairmargin.metrics._outcomes import read_outcomes
from fairmargin.metrics._result import Cell, FairnessReport
from fairmargin.metrics._tally import Tally


def fairness_report(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sensitive_features: ArrayLike | None = None,
    group_probabilities: ArrayLike | None = None,
    scores: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    intersect: bool = True,
    confidence: float = 0.95,
    weights_are_counts: bool | None = None,
    rules: Sequence[Rule] | Rule | None = None,
    min_group_size: int = 0,
) -> FairnessReport:
    """Measure each group's rates and all four criteria, with confidence intervals.

    The intervals assume independent rows that the model was not fitted or selected on.

    Parameters
    ----------
    y_true, y_pred, sensitive_features, group_probabilities, sample_weight
        As for `fairness_gap`.
    pos_label : label, default=None
        The positive class, which the four-fifths rule takes for the favourable outcome. By default
        it is the later of the two in sorted order, so pass 0 where 1 means a default or a refusal.
    scores : array-like of shape (n_samples,), default=None
        The output of `decision_function`, for the report's `delta_hat`.
    intersect : bool, default=True
        With several sensitive columns, whether groups are their intersections. If not, groups
        are named `(column, value)` and compared only within their column.
    confidence : float, default=0.95
        The level of each interval and of the rules' tests, from 0.5 up to but not including 1.
    weights_are_counts : bool, default=None
        How weights enter the intervals. If True, a weight of 3 is three independent rows. If
        False, weights are sampling weights: their scale is ignored, and uneven ones widen the
        intervals. By default they are counts if all are whole numbers, so pass False for survey
        weights that happen to be whole.
    rules : list of rules from `fairmargin.rules`, default=None
        The report says of each whether it holds on these rows, for the positive class. It also
        tests whether it holds on the population: shown to hold, shown to fail, or undecided.
        Uneven sampling weights leave that undecided.
    min_group_size : int, default=0
        A rule leaves out the groups that have fewer of the rows which its rate is a share of, and
        the report names them. The rates, gaps and ratios still cover all groups.

    Returns
    -------
    FairnessReport

    Examples
    --------
    >>> report = fairness_report([1, 1, 0] * 2, [1, 1, 0, 1, 0, 0], sensitive_features=[*"aaabbb"])
    >>> report.gaps["equal_opportunity"].value
    0.5
    """
    confidence = check_confidence(confidence)
    if not isinstance(weights_are_counts, bool | np.bool_ | None):
        raise ValueError(f"weights_are_counts must be a bool or None; got {weights_are_counts!r}.")
    rules = check_rules(rules)
    sample, values = read_outcomes(
        y_true, y_pred, sensitive_features, group_probabilities, sample_weight, pos_label, scores
    )
    partitions = sample.partitions(intersect)
    bands = rule_bands(rules, sample, intersect, min_group_size)
    delta_hat = None
    if values is not None:
        delta_hat = _delta_hat(_validate_scores(values, sample), sample, partitions)
    if weights_are_counts is None:
        weights_are_counts = sample.has_whole_weights

    tallies = [Tally(sample, groups, weights_are_counts) for groups in partitions]
    for tally, groups in zip(tallies, partitions, strict=True):
        for stratum in STRATA.values():
            warn_of_undefined_rates(tally.stratum_rates(stratum).values, stratum, groups)
    comparisons = {
        criterion: [tally.stratum_rates(stratum) for tally in tallies for stratum in strata]
        for criterion, strata in CRITERIA.items()
    }
    names = group_names(partitions)
    rows = [row for tally in tallies for row in tally.rows(confidence)]
    classes = sample.classes.tolist()
    positive = classes[sample.positive] if len(classes) == 2 else pos_label
    other_outcome = None
    if pos_label is None:
        rest = [
            replace(rates, values=1 - rates.values) for rates in comparisons["demographic_parity"]
        ]
        other_outcome = (classes[0], smallest_ratio(rest))
    tables: dict[Groups | None, FloatArray] = {None: count_table(sample, None, sample.is_selected)}
    tables.update(zip(partitions, (tally.table for tally in tallies), strict=True))
    verdicts = [judge(rule, bands, tables) for rule in rules]
    uneven = None if weights_are_counts else unevenly_weighted(bands, sample)
    counts = sample.weights if weights_are_counts else sample.row_counts * (uneven is None)
    results = Trial(rules, bands, sample, counts, confidence).results(sample.is_selected, verdicts)
    caveats = [band.describe_too_small() for band in bands]
    if uneven:
        caveats.append("Uneven sampling weights have no exact test, so the rules are undecided.")
    return FairnessReport(
        by_group=dict(zip(names, rows, strict=True)),
        gaps={name: estimate_gap(rates, confidence) for name, rates in comparisons.items()},
        ratios={name: estimate_ratio(rates, confidence) for name, rates in comparisons.items()},
        worst_cell=_worst_cell(tallies, names, sample),
        delta_hat=delta_hat,
        confidence=confidence,
        weights_are_counts=None if sample_weight is None else bool(weights_are_counts),
        pos_label=positive.item() if isinstance(positive, np.generic) else positive,
        _other_outcome=other_outcome,
        _rules=tuple(zip(rules, results, strict=True)),
        _caveats=tuple(filter(None, caveats)),
        _is_estimated=any(groups.proxy for groups in partitions),
    )


def _worst_cell(tallies: list[Tally], names: list[Any], sample: Sample) -> Cell:
    table = np.concatenate([tally.table for tally in tallies])
    accuracies = share(table.diagonal(axis1=1, axis2=2), table.sum(axis=2)).clip(0, 1)
    group, is_positive = divmod(int(np.nanargmin(accuracies)), 2)
    label = sample.classes[sample.positive if is_positive else 1 - sample.positive]
    return Cell(names[group], label, float(accuracies[group, is_positive]))


def _validate_scores(values: FloatArray, sample: Sample) -> FloatArray:
    present = sample.weights > 0
    if not np.isfinite(values[present]).all():
        raise ValueError("scores contains NaN or infinity.")
    # Either class may be the one with positive scores: Delta-hat is the same for both.
    agrees = ((values > 0) == sample.is_selected)[present]
    if agrees.any() and not agrees.all():
        warn_caller(
            "The signs of scores do not match y_pred, so Delta-hat does not describe these "
            "predictions. Pass the output of decision_function, not probabilities."
        )
    return np.where(present, values, 0.0)


def _delta_hat(scores: FloatArray, sample: Sample, partitions: tuple[Groups, ...]) -> float:
    """Return half the sum of |mean(sign f - f)| over the positives of the worst two groups."""
    weights = sample.weights / sample.weights.max() * sample.is_positive
    weighted_errors = weights * (np.where(scores > 0, 1.0, -1.0) - scores)
    bounds = []
    for groups in partitions:
        totals, errors = groups.totals(weights), groups.totals(weighted_errors)
        means = np.sort(np.abs(errors[totals > 0] / totals[totals > 0]))
        bounds.append(means[-2:].mean() if len(means) > 1 else np.nan)
    return float(np.max(bounds))
