"""Runs a search's jobs on joblib, and reports their progress and their warnings."""

import re
import time
from collections.abc import Iterable

from joblib import Parallel, delayed

from fairmargin._base.arrays import Codes
from fairmargin._warnings import Notice, collect_warnings, warn_caller
from fairmargin.selection._evaluate import Evaluator, Measurement
from fairmargin.selection._plan import Batch

_SECONDS_BETWEEN_LINES = 1.0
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
    progress = _Progress(verbose, n_candidates, len(folds))
    try:
        parallel = Parallel(n_jobs, return_as="generator")
    except ValueError:  # Some back ends only hand over all results at once.
        parallel = Parallel(n_jobs)
    grid: list[list[Measurement]] = [[] for _ in range(n_candidates)]
    training_notices: list[tuple[int, Notice]] = []
    for measurements, notices in parallel(
        delayed(evaluator.run)(batch, fold, train, test)
        for fold, (train, test) in enumerate(folds)
        for batch in batches
    ):
        for each in measurements:
            grid[each.candidate].append(each)
        training_notices += [(measurements[0].fold, notice) for notice in notices]
        progress.advance(len(measurements))
    _warn_once_each(training_notices, len(folds), "training")

    validation_notices: list[tuple[int, Notice]] = []
    for fold, (_, test) in enumerate(folds):
        with collect_warnings() as notices:
            sample, criterion = evaluator.data.sample.take(test), evaluator.criterion
            criterion.warn_of_undefined_rates(sample, criterion.tables(sample, False))
        validation_notices += [(fold, notice) for notice in notices]
    _warn_once_each(validation_notices, len(folds), "validation")
    return grid


class _Progress:
    """Prints a line a second, or with `verbose` above 1 a line for each job."""

    def __init__(self, verbose: int, n_candidates: int, n_folds: int) -> None:
        self._verbose = verbose
        self._total = n_candidates * n_folds
        self._done = 0
        self._start = self._last_line = time.perf_counter()
        if verbose:
            print(f"[FairSearchCV] {n_candidates} candidates, {n_folds} folds", flush=True)

    def advance(self, n_fits: int) -> None:
        self._done += n_fits
        now = time.perf_counter()
        is_due = now - self._last_line >= _SECONDS_BETWEEN_LINES or self._done == self._total
        if self._verbose > 1 or (self._verbose and is_due):
            self._last_line = now
            print(
                f"[FairSearchCV] {self._done} of {self._total} fits, {now - self._start:.1f} s",
                flush=True,
            )


def _warn_once_each(notices: Iterable[tuple[int, Notice]], n_folds: int, where: str) -> None:
    """Give one warning for all the folds' notices that differ only in their figures."""
    kinds: dict[Notice, tuple[str, set[int]]] = {}
    for fold, (category, text) in notices:
        kinds.setdefault((category, _FIGURE.sub("", text)), (text, set()))[1].add(fold)
    for (category, _), (text, folds) in kinds.items():
        message = f"{text} (In {len(folds)} of the search's {n_folds} {where} folds.)"
        try:
            category(message)
        except TypeError:  # This category's constructor wants more than a message.
            category = UserWarning
        warn_caller(message, category)
