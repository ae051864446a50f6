"""What a solver found, and what that comes to on the training rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from fairmargin._backend.records import Certificate
from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._criteria.constraints import Constraints
from fairmargin._criteria.merit import Merit
from fairmargin._criteria.rates import confusion_table, count_table, spread
from fairmargin._criteria.verdicts import Tables, Verdict, judge, worst_of_views
from fairmargin._data.sample import Sample


class Solution(NamedTuple):
    certificate: Certificate
    #: Whether each training row is put in `classes_[1]`; for a Dask cell, the share of its rows.
    #: With many classes, the position of its class.
    predictions: NDArray[Any]
    #: The same out of fold, where `gap_` is measured so.
    held_out: NDArray[Any] | None = None
    #: For rows in memory, the scores on which the rules were judged. NaN where a row was ignored.
    scores: FloatArray | None = None


def decisions(scores: FloatArray) -> NDArray[Any]:
    """Return the predictions of one score a row, or of one for each class."""
    return scores > 0 if scores.ndim == 1 else np.asarray(scores.argmax(axis=1))


def settled_decisions(
    scores: FloatArray, doubt: float, rescore: Callable[[Codes], FloatArray]
) -> NDArray[Any]:
    """Return the decisions on a solver's own scores, but score again, as `predict` would, the rows
    that are within `doubt` of a tie. Ignored rows have NaN, and any decision."""
    leads = np.abs(scores) if scores.ndim == 1 else np.diff(np.sort(scores)[:, -2:])[:, 0]
    if len(doubtful := np.flatnonzero(leads < doubt)):
        scores[doubtful] = rescore(doubtful)
    return decisions(scores)


def probabilities_of(scores: FloatArray) -> FloatArray:
    """Return a column for each class."""
    return np.asarray(
        expit(np.outer(scores, [-1, 1])) if scores.ndim == 1 else softmax(scores, axis=1)
    )


class Measures(NamedTuple):
    gap: float
    merit: Merit
    verdicts: list[Verdict]
    #: Of the last view, which of two classes is the only one.
    tables: Tables


class Outcome:
    def __init__(
        self, solution: Solution, sample: Sample, constraints: Constraints, class_weight: FloatArray
    ) -> None:
        order = [1 - sample.positive, sample.positive]
        if sample.has_many_classes:
            order = list(range(len(sample.classes)))

        def measure(predictions: NDArray[Any]) -> Measures:
            gaps, verdicts = [], []
            for view, own in zip(sample.views, constraints.parts, strict=True):
                selected = view.selected_by(predictions)
                partitions = dict.fromkeys(band.groups for band in (*own.bands, *own.gap_bands))
                tables = {groups: count_table(view, groups, selected) for groups in partitions}
                gaps += [spread(band.rates(tables[band.groups])) for band in own.gap_bands]
                bands = (*own.bands, *own.unusable_bands)
                verdicts.append([judge(rule, bands, tables) for rule in own.rules])
            return Measures(
                max(gaps, default=np.nan),
                Merit(confusion_table(sample, predictions), class_weight[order]),
                worst_of_views(sample.views, verdicts),
                tables,
            )

        self.constraints = constraints
        #: In the order of the merit's table: of two, the negative class and the positive one.
        self.classes = sample.classes[order].tolist()
        #: With many classes, the positions of those that the constraints speak of.
        self.judged = [view.singled_out for view in sample.views if view.singled_out is not None]
        self.own = measure(solution.predictions)
        self.held_out = None if solution.held_out is None else measure(solution.held_out)
        self.gap, self.merit, self.verdicts, self.tables = self.held_out or self.own
