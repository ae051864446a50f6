"""Runs fits on joblib, and reports their progress and their warnings."""

import re
from collections.abc import Iterable
from typing import Any

from joblib import Parallel, delayed

from fairmargin._base.arrays import Codes
from fairmargin._solvers.progress import bar_of_fits
from fairmargin._warnings import Notice, collect_warnings, warn_caller
from fairmargin.selection._evaluate import Evaluator, Measurement
from fairmargin.selection._plan import Batch

# Figures that a solver reports, as opposed to whole numbers, which may be groups' names.
_FIGURE = re.compile(r"(?<![\w'])-?\d+(\.\d+(e[-+]?\d+)?|e[-+]?\d+)|(?<=of )\d+")


def run_jobs(
    evaluator: Evaluator,
    batches: list[Batch],
    folds: list[tuple[Codes, Codes]],
    *,
    n_jobs: int | None,
    verbose: int,
) -> list[list[Measurement]]:
    """Return `measurements[candidate][fold]`."""
    n_candidates = sum(len(path.indices) for batch in batches for path in batch.paths)
    calls = [
        (evaluator.run, batch, fold, train, test)
        for fold, (train, test) in enumerate(folds)
        for batch in batches
    ]
    grid: list[list[Measurement]] = [[] for _ in range(n_candidates)]
    training_notices: list[tuple[int, Notice]] = []
    with bar_of_fits("FairSearchCV", n_candidates * len(folds), verbose) as bar:
        for measurements, notices in in_parallel(calls, n_jobs):
            for each in measurements:
                grid[each.candidate].append(each)
            training_notices += [(measurements[0].fold, notice) for notice in notices]
            bar.update(len(measurements))
    warn_once_each(training_notices, f"the search's {len(folds)} training folds")

    validation_notices: list[tuple[int, Notice]] = []
    for fold, (_, test) in enumerate(folds):
        with collect_warnings() as notices:
            evaluator.gap_metric.warn_of_absent_groups(evaluator.data.sample.take(test))
        validation_notices += [(fold, notice) for notice in notices]
    warn_once_each(validation_notices, f"the search's {len(folds)} validation folds")
    return grid


def in_parallel(calls: Iterable[tuple[Any, ...]], n_jobs: int | None) -> Any:
    """Yield the results, in order, of calls that are each a function and its arguments."""
    try:
        parallel = Parallel(n_jobs, return_as="generator")
    except ValueError:  # Some back ends only hand over all results at once.
        parallel = Parallel(n_jobs)
    return parallel(delayed(function)(*arguments) for function, *arguments in calls)


def warn_once_each(notices: Iterable[tuple[int, Notice]], among: str) -> None:
    """Give one warning for all the folds' notices that differ only in their figures."""
    kinds: dict[Notice, tuple[str, set[int]]] = {}
    for fold, (category, text) in notices:
        kinds.setdefault((category, _FIGURE.sub("", text)), (text, set()))[1].add(fold)
    for (category, _), (text, folds) in kinds.items():
        message = f"{text} (In {len(folds)} of {among}.)"
        try:
            category(message)
        except TypeError:  # This category's constructor wants more than a message.
            category = UserWarning
        warn_caller(message, category)
