"""What a solution comes to on some rows: its gap, its skill, and each rule's verdict."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairmargin._base.arrays import FloatArray
from fairmargin._data.sample import Sample
from fairmargin._solvers.solver import Solution
from fairmargin._stats.confusion import ConfusionSummary
from fairmargin._stats.constraints import Constraints
from fairmargin._stats.rates import confusion_table, count_table, spread
from fairmargin._stats.verdicts import Tables, Verdict, judge, worst_of_classes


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
                gaps += [spread(band.rates(tables[band.groups])) for band in own.gap_bands]
                bands = (*own.bands, *own.unusable_bands)
                verdicts.append([judge(rule, bands, tables) for rule in own.rules])
            return Measures(
                max(gaps, default=np.nan),
                ConfusionSummary(confusion_table(sample, predictions), class_weight[order]),
                worst_of_classes(sample.one_vs_rest, verdicts),
                tables,
            )

        self.sample, self.constraints = sample, constraints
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


class RegressionOutcome(NamedTuple):
    #: The widest difference in mean prediction within any band, or NaN without any.
    gap: float
    #: NaN if all targets are equal.
    r_squared: float

    @classmethod
    def of(
        cls, solution: Solution, sample: Sample, constraints: Constraints
    ) -> "RegressionOutcome":
        assert solution.squared_errors is not None
        gap, (_, variance) = np.nan, sample.target_moments
        if constraints.bands:
            terms = constraints.coefficients * solution.predictions[constraints.rows]
            means = np.add.reduceat(terms, constraints.starts[:-1])
            gap = max(map(spread, np.split(means, constraints.band_starts[1:-1])))
        error = float(
            (sample.weights / sample.weights.sum()) @ np.nan_to_num(solution.squared_errors)
        )
        return cls(gap, 1 - error / variance if variance else np.nan)
