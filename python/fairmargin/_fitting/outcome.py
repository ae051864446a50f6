"""What a solver found, and what that comes to on the training rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairmargin._backend.records import Certificate
from fairmargin._base.arrays import FloatArray
from fairmargin._criteria.constraints import Constraints
from fairmargin._criteria.merit import Merit
from fairmargin._criteria.rates import count_table, spread
from fairmargin._criteria.verdicts import Verdict, judge
from fairmargin._data.sample import Sample


class Solution(NamedTuple):
    certificate: Certificate
    #: Whether each training row is put in `classes_[1]`; for a Dask cell, the share of its rows.
    predictions: NDArray[Any]
    #: The same out of fold, where `gap_` is measured so.
    held_out: NDArray[Any] | None = None
    #: For rows in memory, the scores on which the rules were judged. NaN where a row was ignored.
    scores: FloatArray | None = None


class Measures(NamedTuple):
    gap: float
    merit: Merit
    verdicts: list[Verdict]


class Outcome:
    def __init__(
        self, solution: Solution, sample: Sample, constraints: Constraints, class_weight: FloatArray
    ) -> None:
        order = [1 - sample.positive, sample.positive]

        def measure(predictions: NDArray[Any]) -> Measures:
            selected = sample.selected_by(predictions)
            bands = (*constraints.bands, *constraints.gap_bands)
            partitions = dict.fromkeys([None, *(band.groups for band in bands)])
            tables = {groups: count_table(sample, groups, selected) for groups in partitions}
            gaps = [spread(band.rates(tables[band.groups])) for band in constraints.gap_bands]
            return Measures(
                max(gaps, default=np.nan),
                Merit(tables[None], class_weight[order]),
                [judge(rule, constraints.bands, tables) for rule in constraints.rules],
            )

        self.constraints = constraints
        #: The negative class, and the positive one.
        self.classes = sample.classes[order].tolist()
        self.own = measure(solution.predictions)
        self.held_out = None if solution.held_out is None else measure(solution.held_out)
        self.gap, self.merit, self.verdicts = self.held_out or self.own
