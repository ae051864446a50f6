"""Runs the learners' fits, and gathers what each gives on the rows that are new to it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax
from sklearn import config_context, get_config

from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._delegate.folds import Fold
from fairmargin._delegate.jobs import in_parallel, warn_once_each
from fairmargin._delegate.rows import Rows, take_rows
from fairmargin._solvers.progress import bar_of_fits
from fairmargin._warnings import Notice, collect_warnings
from fairmargin._wrapper.outputs import STAGES, Output

#: On so many rows, a model's scores are compared with its decisions, or with another's scores.
_PROBED_ROWS = 2000


class FoldFit(NamedTuple):
    model: Any
    output: Output
    #: Of the rows that it was not fitted on: rows x stages, and x classes if there are many.
    values: FloatArray


class Runner:
    """Runs batches of fits under one bar, and gives their warnings once each at the end."""

    def __init__(self, total: int, n_jobs: int | None, verbose: int) -> None:
        self._bar, self._n_jobs = bar_of_fits("FairClassifierCV", total, verbose), n_jobs
        self._notices: list[list[Notice]] = []

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, kind: type | None, *_: Any) -> None:
        self._bar.close()
        if kind is None:
            raised = [(job, each) for job, own in enumerate(self._notices) for each in own]
            warn_once_each(raised, f"the {len(self._notices)} fits")

    def run(self, calls: list[tuple[Any, ...]]) -> list[Any]:
        self._bar.total = max(self._bar.total, len(self._notices) + len(calls))
        results = []
        for result, notices in in_parallel(
            ((_call, get_config(), *each) for each in calls), self._n_jobs
        ):
            results.append(result)
            self._notices.append(notices)
            self._bar.update()
        return results


def _call(config: dict[str, Any], function: Any, *arguments: Any) -> tuple[Any, list[Notice]]:
    with config_context(**config), collect_warnings() as notices:
        result = function(*arguments)
    return result, notices


def scored(model: Any, output: Output, data: Rows, test: Codes) -> FoldFit:
    if not len(test):
        return FoldFit(model, output, np.empty((0, len(STAGES), *output.shape)))
    return FoldFit(model, output, output.at_stages(take_rows(data.X, test), STAGES))


def gathered(fits: Sequence[FoldFit], jobs: Sequence[Fold], n_rows: int) -> FloatArray:
    values = np.zeros((n_rows, *fits[0].values.shape[1:]))
    for fit, (_, test) in zip(fits, jobs, strict=True):
        values[test] = fit.values
    return values


def thinned(rows: Codes) -> Codes:
    return rows[:: 1 + len(rows) // _PROBED_ROWS]


def best_stage(values: FloatArray, is_score: bool, target: Any, costs: FloatArray) -> int:
    """Boosters overfit small tables, and a rule magnifies the noise. So fewer rounds may do."""
    if is_score:
        values = expit(values) if values.ndim == 2 else softmax(values, axis=2)
    errors = np.atleast_3d(np.square(values - target[:, np.newaxis])).sum(axis=2)
    return int(np.argmin([costs @ each.copy() for each in errors.T]))
