"""What a solution comes to on some rows: its gap, its skill, and each rule's verdict."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairmargin._base.arrays import FloatArray
from fairmargin._base.rule import Rule
from fairmargin._data.sample import Sample
from fairmargin._solvers.solver import TRAINING_ROWS, Solution
from fairmargin._stats.bands import Band, bands_of
from fairmargin._stats.confusion import ConfusionSummary
from fairmargin._stats.constraints import Constraints
from fairmargin._stats.estimates import RateEstimates
from fairmargin._stats.rate_table import RateTable
from fairmargin._stats.rates import count_table, spread
from fairmargin._stats.rule_tests import UNDECIDED
from fairmargin._stats.verdicts import Tables, Verdict, is_unchecked, judge, worst_of_classes
from fairmargin.rules import RuleResult

_CONFIDENCE = 0.95
#: In standard deviations of a regression's targets.
_LEAST_NOISE = 0.03


class Measures(NamedTuple):
    gap: float
    confusion: ConfusionSummary
    verdicts: list[Verdict]
    #: Of the last view, which of two classes is the only one.
    tables: Tables


class Outcome:
    def __init__(
        self,
        solution: Solution,
        sample: Sample,
        constraints: Constraints,
        class_weight: FloatArray | None,
    ) -> None:
        assert class_weight is not None
        order = [1 - sample.positive, sample.positive]
        if sample.has_many_classes:
            order = list(range(len(sample.classes)))

        def measure(predictions: NDArray[Any]) -> Measures:
            gaps, verdicts = [], []
            for view, own in zip(sample.one_vs_rest, constraints.parts, strict=True):
                selected = view.selected_by(predictions)
                partitions = dict.fromkeys(band.groups for band in (*own.bands, *own.gap_bands))
                tables = {groups: count_table(view, groups, selected) for groups in partitions}
                gaps += [b.pairs.gap(b.rates(tables[b.groups])) for b in own.gap_bands]
                bands = (*own.bands, *own.unusable_bands)
                verdicts.append([judge(rule, bands, tables) for rule in own.rules])
            return Measures(
                max(gaps, default=np.nan),
                ConfusionSummary.of(sample, predictions, class_weight),
                worst_of_classes(sample.one_vs_rest, verdicts),
                tables,
            )

        self.sample, self.constraints, self.measured_on = sample, constraints, solution.measured_on
        self._judged = (
            solution.predictions if solution.out_of_fold is None else solution.out_of_fold
        )
        #: In the order of the confusion table: of two, the negative class and the positive one.
        self.classes = sample.classes[order].tolist()
        #: With many classes, the positions of those that the constraints speak of.
        self.judged = [
            view.target_class for view in sample.one_vs_rest if view.target_class is not None
        ]
        self.own = measure(solution.predictions)
        self.out_of_fold = None if solution.out_of_fold is None else measure(solution.out_of_fold)
        self.gap, self.confusion, self.verdicts, self.tables = self.out_of_fold or self.own
        #: A rule that cannot be measured has had its warning when the bands were made.
        self.missed = [
            each for each in self.verdicts if not each.holds and np.isfinite(each.excess)
        ]

    def gap_interval(self, confidence: float) -> tuple[float, float]:
        """Whole weights count as repeated rows here, so that both lead to the same model."""
        are_counts = self.sample.has_whole_weights
        return self._estimates(lambda own: own.gap_bands, confidence, are_counts).gap()

    def rule_results(
        self, overruling: Mapping[Rule, Verdict]
    ) -> tuple[tuple[Rule, RuleResult], ...]:
        """Return each rule's verdict on these rows with its interval, and without a test.
        `overruling` has failures on the training rows, which take the place of those."""
        results, is_even = [], np.array_equal(self.sample.weights, self.sample.row_counts)
        for rule, holds, value, _, text in self.verdicts:
            if own := overruling.get(rule):
                result = RuleResult(False, own.value, own.text, UNDECIDED, np.nan)
                results.append((rule, result._replace(measured_on=TRAINING_ROWS)))
                continue
            estimates = self._estimates(
                lambda own, rule=rule: bands_of(rule, own.bands), _CONFIDENCE, is_even
            )
            interval = rule._interval(estimates, value)
            if is_unchecked([rule], self.sample):
                holds, interval = False, (np.nan, np.nan)
            result = RuleResult(holds, value, text, UNDECIDED, np.nan, interval, self.measured_on)
            results.append((rule, result))
        return tuple(results)

    def _estimates(
        self, bands: Callable[..., Sequence[Band]], confidence: float, are_counts: bool
    ) -> RateEstimates:
        rates = []
        for view, own in zip(self.sample.one_vs_rest, self.constraints.parts, strict=True):
            counts = view.weights if are_counts else None
            for band in bands(own):
                table = RateTable(view, band.groups, view.selected_by(self._judged), counts)
                rates.append((table.stratum_rates(band.stratum).among(band.codes), band.pairs))
        return RateEstimates(rates, confidence)


class RegressionOutcome(NamedTuple):
    #: The widest difference in mean prediction within any band, or NaN without any.
    gap: float
    #: The standard error of that difference, at most.
    noise: float
    #: On the training rows, and where the gap is measured. NaN if all targets are equal.
    r_squared: float
    judged_r_squared: float

    @classmethod
    def of(
        cls, solution: Solution, sample: Sample, constraints: Constraints
    ) -> "RegressionOutcome":
        assert solution.squared_errors is not None
        judged = solution.predictions if solution.out_of_fold is None else solution.out_of_fold
        errors, (_, variance) = [solution.squared_errors], sample.target_moments
        if sample.summary is None:  # A cell has only its mean prediction out of fold.
            errors.append(np.square(sample.residuals(judged)))
        shares = sample.weights / sample.weights.sum()
        r_squared = [
            1 - shares @ np.nan_to_num(e) / variance if variance else np.nan for e in errors
        ]
        gaps, means = [], constraints if constraints.bands else constraints.of_gap(sample)
        if means.bands:
            terms = means.coefficients * judged[means.rows]
            values = np.add.reduceat(terms, means.starts[:-1])
            gaps = list(map(spread, np.split(values, means.band_starts[1:-1])))
        fewest = min((band.sizes.min() for band in means.bands), default=1)
        # A cell's rows vary by at most about as much as their targets do.
        scatter = (
            variance
            if sample.summary
            else shares @ np.square(np.nan_to_num(judged - np.nanmean(judged)))
        )
        noise = float(np.sqrt(max(2 * scatter / fewest, _LEAST_NOISE**2 * variance) or np.inf))
        return cls(max(gaps, default=np.nan), noise, r_squared[0], r_squared[-1])
