"""Shows the core the classes in an order that does not depend on their names.

The search under rules is local, so another order of the same problem can end at another model.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from fairmargin._backend.records import Problem
from fairmargin._base.arrays import FloatArray
from fairmargin._base.limits import Limits
from fairmargin._data.sample import Sample

Result = TypeVar("Result")
_LIMIT_DECIMALS = 12
#: The fields of a result that change sign with the classes.
_SIGNED = ("coefficients", "centre_coefficients", "weights", "intercept", "scores", "fitted_scores")


class ClassOrder:
    """`problem` has the commonest class first, and its bands in the order of their classes."""

    def __init__(self, problem: Problem, sample: Sample) -> None:
        self.problem, given = problem, problem.constraints
        #: Each class's place in the core's order.
        self.ranks = np.arange(len(sample.classes)) if given.limits is None else sample.class_ranks
        if given.limits is None:  # A convex fit has one optimum.
            return
        self._is_of_first = not sample.has_many_classes and self.ranks[sample.positive] == 0
        if given.band_classes is not None:
            keys = self.ranks[given.band_classes]
            targets = self.ranks[sample.labels].astype(np.float64)
            problem = problem._replace(targets=targets)
        else:
            of_first = (int(self._is_of_first),)
            keys = np.array([band.stratum.labels == of_first for band in given.bands])
            problem = problem._replace(signs=-problem.signs if self.is_swapped else problem.signs)
        self._bands = np.argsort(keys, kind="stable")
        ordered = replace(
            given if (keys[:-1] <= keys[1:]).all() else given.in_order(self._bands),
            limits=self.limits(given.band_limits()),
            band_classes=None if given.band_classes is None else keys[self._bands].astype(np.int64),
        )
        self.problem = problem._replace(constraints=ordered)

    @property
    def is_swapped(self) -> bool:
        return len(self.ranks) == 2 and bool(self.ranks[0])

    def limits(self, by_band: Sequence[Limits]) -> FloatArray:
        """Return the core's table of them."""
        rows = (by_band[band] for band in self._bands)
        table = [[*row, self._is_of_first and not row.is_only_a_gap] for row in rows]
        # A limit that comes from one class's rates differs in its last digits from the other's.
        return np.ravel(table).round(_LIMIT_DECIMALS)

    def restore(self, results: Sequence[Result]) -> list[Result]:
        """Return the core's results, one for two classes or one for each, in the caller's order."""
        if len(results) > 1:
            return [results[rank] for rank in self.ranks.tolist()]
        result: Any = results[0]
        if self.is_swapped:
            result = result | {name: -result[name] for name in _SIGNED if name in result}
        return [result]
