"""Whether predictions beat a constant, whose gap is 0 under every criterion."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fairmargin._base.arrays import FloatArray
from fairmargin._criteria.rates import stratum_rates
from fairmargin._criteria.strata import ALL_ROWS, NEGATIVES, POSITIVES, Stratum

# The lift is TPR - FPR: 0 for a constant model or a coin, and 1 for a perfect one.
_NEGLIGIBLE_LIFT = 0.1
# Up to this lift, a model must also predict both classes, and avoid some of a constant's errors.
_DOUBTFUL_LIFT = 0.2
_RARE_PREDICTION = 0.05
_FEW_ERRORS_AVOIDED = 0.1
_RARE_CLASS = 0.3


@dataclass(frozen=True, eq=False)
class Merit:
    #: Any count table of the predictions.
    table: FloatArray
    #: What a mistake costs on a negative row, and on a positive one.
    class_weight: ArrayLike = (1.0, 1.0)

    def rate(self, stratum: Stratum) -> float:
        return float(stratum_rates(self.table.sum(axis=0, keepdims=True), stratum)[0])

    @cached_property
    def lift(self) -> float:
        return self.rate(POSITIVES) - self.rate(NEGATIVES)

    @property
    def balanced_accuracy(self) -> float:
        return (1 + self.lift) / 2

    @property
    def is_nearly_constant(self) -> bool:
        return not _RARE_PREDICTION <= self.rate(ALL_ROWS) <= 1 - _RARE_PREDICTION

    @property
    def has_rare_class(self) -> bool:
        return bool(self.table.sum(axis=(0, 2)).min() < _RARE_CLASS * self.table.sum())

    @cached_property
    def is_hollow(self) -> bool:
        if self.lift > _DOUBTFUL_LIFT + 1e-12:
            return False
        costs = self.table.sum(axis=0) / self.table.sum() * np.reshape(self.class_weight, (2, 1))
        errors, constants_errors = costs[0, 1] + costs[1, 0], costs.sum(axis=1).min()
        is_no_better = errors > (1 - _FEW_ERRORS_AVOIDED) * constants_errors
        return bool(self.lift < _NEGLIGIBLE_LIFT or self.is_nearly_constant or is_no_better)
