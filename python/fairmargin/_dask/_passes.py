"""Carries the linear solver's passes to the blocks, and their sums back."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from fairmargin._backend import core
from fairmargin._backend.execution import execution
from fairmargin._backend.records import Problem
from fairmargin._base.arrays import FloatArray
from fairmargin._criteria.constraints import Constraints
from fairmargin._dask._tasks import Lazy, compute, fold, persist, task
from fairmargin._dask._training import Block, DistributedRows

#: Totals and maxima.
Sums = tuple[FloatArray, FloatArray]
#: Sums, and the state that the block leaves for later passes.
Output = tuple[FloatArray, FloatArray, FloatArray]


class PassRunner:
    """The core's `PassRunner`, for the problem and strengths of the rows' cells.

    A block's state is the result of a task, and is never changed. If its worker dies, Dask makes it
    again from the chain of tasks that led to it.
    """

    def __init__(
        self,
        rows: DistributedRows,
        cells: Problem,
        strengths: FloatArray | None,
        n_jobs: int | None,
    ) -> None:
        self._rows = rows
        self._states: list[Lazy] = []
        self._terms = [
            {
                "signs": cells.signs[span],
                "costs": cells.costs[span],
                "constraints": cells.constraints.on_rows(span),
                "epsilon": cells.epsilon,
                "strengths": None if strengths is None else strengths[span],
                # Dask already runs a task on each core.
                "n_jobs": 1 if n_jobs is None else n_jobs,
            }
            for span in rows.spans
        ]

    def __call__(self, program: FloatArray, reads_state: bool, writes_state: bool) -> Sums:
        constants = [{**terms, "program": program} for terms in self._terms]
        outputs = self._rows.map(_run_pass, constants, self._states if reads_state else None)
        if writes_state:
            self._states = persist(outputs)
            # Otherwise the states would travel to where the sums are added.
            outputs = [task(_sums_of, output) for output in self._states]
        totals, maxima = fold(_add_sums, outputs)
        return _aligned(totals), _aligned(maxima)


def selected_shares(rows: DistributedRows, weights: FloatArray, intercept: float) -> FloatArray:
    """Return the share of each cell's weight to which a linear model gives positive scores."""
    model = {"weights": weights, "intercept": intercept}
    return np.concatenate(compute(rows.map(_selected_shares, [model] * len(rows.spans))))


def _selected_shares(block: Block, weights: FloatArray, intercept: float) -> FloatArray:
    cells, shares, X = block.membership.cells, block.membership.shares, block.X
    if not (present := shares > 0).all():  # The absent rows may hold anything.
        cells, shares, X = cells[present], shares[present], X[present]
    scores = core.linear_scores(X, _aligned(weights), intercept, execution(1))
    n_cells = len(block.cells.weights)
    return np.asarray(np.bincount(cells, shares * (scores > 0), n_cells), dtype=np.float64)


def _run_pass(
    block: Block,
    earlier: Output | None = None,
    *,
    program: FloatArray,
    signs: NDArray[np.int8],
    costs: FloatArray,
    constraints: Constraints,
    epsilon: float,
    strengths: FloatArray | None,
    n_jobs: int,
) -> Output:
    """Run a pass on the block's rows, given the terms of its cells."""
    with np.errstate(invalid="ignore"):  # The core refuses what overflows.
        costs = block.spread(costs) * block.membership.shares
    return core.run_block_pass(
        Problem(block.X, block.spread(signs), costs, block.constraints(constraints), epsilon),
        None if strengths is None else block.spread(strengths),
        _aligned(program),
        None if earlier is None else _aligned(earlier[2]),
        execution(n_jobs),
    )


def _aligned(values: FloatArray) -> FloatArray:
    """An array that has been through a network may lie at any address."""
    return np.require(values, np.float64, ["ALIGNED"])


def _sums_of(output: Output) -> Sums:
    return output[:2]


def _add_sums(*parts: Sums | Output) -> Sums:
    totals, maxima = [part[0] for part in parts], [part[1] for part in parts]
    with np.errstate(over="ignore", invalid="ignore"):  # The solver deals with what overflows.
        return reduce(np.add, totals), reduce(np.maximum, maxima)
