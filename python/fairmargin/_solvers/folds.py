"""Cross-fitting: the problems without each fold, and each row's scores by a model new to it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairmargin._backend import core
from fairmargin._backend.execution import Execution
from fairmargin._backend.records import LinearSettings, Problem
from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._dask._folds import N_FOLDS, Deal, held_out_scores, sampled_keys, without_fold
from fairmargin._dask._training import DistributedRows, spread_constraints
from fairmargin._data.sample import Sample
from fairmargin._stats.constraints import NO_CONSTRAINTS

#: Of each label and group, at most about so many of a cluster's rows send their scores.
_MOST_GATHERED_ROWS = 200_000


def copies_among(
    keys: FloatArray, labels: NDArray[Any], weights: FloatArray, execution: Execution
) -> Codes | None:
    """Return a unit for each row, if rows with equal keys are resampled copies."""
    signs, settings = np.ones(len(keys), np.int8), LinearSettings("squared", None, 1, -1, None)
    problem = Problem(keys[:, np.newaxis], signs, weights, NO_CONSTRAINTS, 0, labels * 1.0)
    units = core.prepared_copies(core.prepare_rows(problem, settings, execution), execution)
    return units if len(units) else None


class FoldFit(NamedTuple):
    model: Any
    #: On its own fold's rows, with a column for each of several outputs. Empty on Dask.
    scores: FloatArray


class HeldOut(NamedTuple):
    """Scores out of fold, as the rows of a problem. On Dask they are of a sample of the rows."""

    problem: Problem
    #: On Dask: each row's cell, and its share of that cell.
    cells: Codes | None = None
    shares: FloatArray | None = None

    def by_entry(self, values: NDArray[Any]) -> NDArray[Any]:
        """Turn a value for each of these rows into one for each entry of the sample."""
        return values if self.cells is None else np.bincount(self.cells, self.shares * values)


class Folds:
    def __init__(
        self, problem: Problem, sample: Sample, execution: Execution, has_features: bool
    ) -> None:
        """`has_features` lets it find copies of a row, and keep them in one fold."""
        self._sample = sample
        #: Each fold's, if they are in memory.
        self.rows = [np.zeros(0, np.intp)] * N_FOLDS
        # By rank, so that the labels' names make no difference.
        ranks = sample.class_ranks.take(sample.labels) if sample.targets is None else sample.labels
        if isinstance(problem.X, DistributedRows):
            means, first_means = problem.constraints, np.zeros(len(ranks), np.intp)
            numbers = np.repeat(np.arange(1, len(means.starts)), np.diff(means.starts))
            first_means[means.rows[::-1]] = numbers[::-1]
            self._deal = Deal.of(problem.X, ranks * len(means.starts) + first_means)
            keys, cells = sampled_keys(problem.X, _MOST_GATHERED_ROWS)
            if copies_among(keys, ranks[cells], np.ones(len(keys)), execution) is not None:
                self._deal = self._deal.by_content()
            return
        targets = ranks.astype(np.float64)
        problem = problem._replace(signs=np.ones_like(problem.signs), targets=targets)
        self._places = core.deal_folds(problem, has_features, execution)
        self.rows = [np.flatnonzero(self._places == fold) for fold in range(N_FOLDS)]

    def outside(self, problem: Problem) -> Iterator[Problem]:
        """Yield the problem without each fold. A class that lies in one fold stays in all.

        Each class keeps its whole cost, so the models have the intercept and the regularisation of
        the one on all rows.
        """
        labels, X = self._sample.labels, problem.X
        totals = np.bincount(labels, problem.costs)
        for fold in range(N_FOLDS):
            if isinstance(problem.X, DistributedRows):
                X, kept = without_fold(problem.X, self._deal, fold, labels)
            else:
                kept = self._places != fold
                kept |= (np.bincount(labels, problem.costs * kept) == 0).take(labels)
            constraints = problem.constraints.reweighted(kept)
            costs = problem.costs * kept
            remaining = np.bincount(labels, costs)
            costs *= (totals / np.where(remaining > 0, remaining, 1)).take(labels)
            yield problem._replace(X=X, costs=costs, constraints=constraints)

    def held_out(self, problem: Problem, fits: Sequence[FoldFit]) -> HeldOut:
        """Put together the scores of one fit for each fold."""
        if not isinstance(problem.X, DistributedRows):
            parts = [fit.scores for fit in fits if len(fit.scores)]
            scores = np.zeros((len(self._places), *parts[0].shape[1:]))
            scores[np.concatenate(self.rows)] = np.concatenate(parts)
            return HeldOut(problem._replace(X=scores))
        kinds = self._sample.cells
        strides = 1 + np.bincount(kinds, self._sample.row_counts) // _MOST_GATHERED_ROWS
        scores, cells, shares = held_out_scores(
            problem.X, self._deal, fits, strides.astype(np.intp)[kinds]
        )
        constraints = spread_constraints(problem.constraints, cells, shares, len(kinds))
        costs = problem.costs[cells] * shares
        return HeldOut(
            Problem(scores, problem.signs[cells], costs, constraints, 0.0), cells, shares
        )
