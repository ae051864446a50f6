"""Every group's rates, and the gaps between them, with confidence intervals."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairmargin._base.arrays import FloatArray
from fairmargin._criteria.bands import rule_bands
from fairmargin._criteria.rates import count_table, share, stratum_counts, warn_of_undefined_rates
from fairmargin._criteria.rule_sets import Rule, check_rules
from fairmargin._criteria.strata import ALL_ROWS, CRITERIA, NEGATIVES, POSITIVES, Stratum
from fairmargin._criteria.verdicts import judge
from fairmargin._data.groups import Groups, group_names
from fairmargin._data.sample import Sample
from fairmargin._warnings import warn_caller
from fairmargin.metrics._intervals import (
    Rates,
    effective_sizes,
    estimate_gap,
    estimate_ratio,
    smallest_ratio,
)
from fairmargin.metrics._outcomes import read_outcomes
from fairmargin.metrics._result import Cell, FairnessReport, RuleResult

_STRATA = (ALL_ROWS, POSITIVES, NEGATIVES)


def fairness_report(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sensitive_features: ArrayLike,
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
    y_true, y_pred, sensitive_features, sample_weight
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
        The level of each interval, from 0.5 up to but not including 1.
    weights_are_counts : bool, default=None
        How weights enter the intervals. If True, a weight of 3 is three independent rows. If
        False, weights are sampling weights: their scale is ignored, and uneven ones widen the
        intervals. By default they are counts if all are whole numbers, so pass False for survey
        weights that happen to be whole.
    rules : list of rules from `fairmargin.rules`, default=None
        The report says of each whether it holds on these rows, for the positive class.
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
    if not isinstance(confidence, numbers.Real) or not 0.5 <= confidence < 1:
        raise ValueError(f"confidence must be at least 0.5 and below 1; got {confidence!r}.")
    if not isinstance(weights_are_counts, bool | np.bool_ | None):
        raise ValueError(f"weights_are_counts must be a bool or None; got {weights_are_counts!r}.")
    rules = check_rules(rules)
    sample, values = read_outcomes(
        y_true, y_pred, sensitive_features, sample_weight, pos_label, scores
    )
    partitions = sample.partitions(intersect)
    bands = rule_bands(rules, sample, intersect, min_group_size)
    delta_hat = None
    if values is not None:
        delta_hat = _delta_hat(_validate_scores(values, sample), sample, partitions)
    if weights_are_counts is None:
        weights_are_counts = sample.has_whole_weights

    tallies = [_Tally.of(sample, groups, weights_are_counts) for groups in partitions]
    for tally, groups in zip(tallies, partitions, strict=True):
        for stratum in _STRATA:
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
        rest = [Rates(1 - rates.values, rates.sizes) for rates in comparisons["demographic_parity"]]
        other_outcome = (classes[0], smallest_ratio(rest))
    tables: dict[Groups | None, FloatArray] = {None: tallies[0].table.sum(axis=0, keepdims=True)}
    tables.update(zip(partitions, (tally.table for tally in tallies), strict=True))
    verdicts = [judge(rule, bands, tables) for rule in rules]
    return FairnessReport(
        by_group=dict(zip(names, rows, strict=True)),
        gaps={name: estimate_gap(rates, confidence) for name, rates in comparisons.items()},
        ratios={name: estimate_ratio(rates, confidence) for name, rates in comparisons.items()},
        worst_cell=_worst_cell(tallies, names, sample),
        delta_hat=delta_hat,
        confidence=float(confidence),
        weights_are_counts=None if sample_weight is None else bool(weights_are_counts),
        pos_label=positive.item() if isinstance(positive, np.generic) else positive,
        _other_outcome=other_outcome,
        _rules=tuple((v.rule, RuleResult(v.holds, v.value, v.text)) for v in verdicts),
        _left_out=tuple(filter(None, (band.describe_too_small() for band in bands))),
    )


@dataclass(frozen=True, eq=False)
class _Tally:
    """The count tables of one partition."""

    table: FloatArray
    #: For sampling weights, the tables of w / max(w), which is safe to square, and of its square.
    moments: tuple[FloatArray, FloatArray] | None

    @classmethod
    def of(cls, sample: Sample, groups: Groups, weights_are_counts: bool) -> "_Tally":
        def table_of(weights: FloatArray) -> FloatArray:
            return count_table(sample, groups, sample.is_selected, weights)

        if weights_are_counts:
            return cls(table_of(sample.weights), None)
        typical = sample.weights if sample.summary is None else sample.summary.typical_weights
        heaviest = typical.max()
        relative = sample.weights / heaviest
        squares = relative * (typical / heaviest)
        return cls(table_of(sample.weights), (table_of(relative), table_of(squares)))

    def stratum_rates(self, stratum: Stratum) -> Rates:
        return self._rates(lambda table: stratum_counts(table, stratum))

    def rows(self, confidence: float) -> list[dict[str, float]]:
        """Return each group's counts, rates and intervals."""
        negatives, positives = self.table.sum(axis=2).T
        columns = {"count": positives + negatives, "positives": positives, "negatives": negatives}
        rates_by_key = {s.rate_name.replace(" ", "_"): self.stratum_rates(s) for s in _STRATA}
        # Reversing the negatives' predictions puts all correct ones in the second column.
        rates_by_key["accuracy"] = self._rates(lambda table: table[:, 1] + table[:, 0, ::-1])
        for key, rates in rates_by_key.items():
            low, high = rates.bounds((1 - confidence) / 2)
            columns |= {key: rates.values, f"{key}_low": low, f"{key}_high": high}
        matrix = np.column_stack(list(columns.values()))
        return [dict(zip(columns, row, strict=True)) for row in matrix.tolist()]

    def _rates(self, misses_and_hits: Callable[[FloatArray], FloatArray]) -> Rates:
        counts = misses_and_hits(self.table)
        totals = counts.sum(axis=1)
        moments = self.moments
        sizes = totals if moments is None else effective_sizes(*map(misses_and_hits, moments))
        return Rates(share(counts[:, 1], totals), sizes)


def _worst_cell(tallies: list[_Tally], names: list[Any], sample: Sample) -> Cell:
    table = np.concatenate([tally.table for tally in tallies])
    accuracies = share(table.diagonal(axis1=1, axis2=2), table.sum(axis=2))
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
        totals = np.bincount(groups.codes, weights=weights)
        errors = np.bincount(groups.codes, weights=weighted_errors)
        means = np.sort(np.abs(errors[totals > 0] / totals[totals > 0]))
        bounds.append(means[-2:].mean() if len(means) > 1 else np.nan)
    return float(np.max(bounds))
