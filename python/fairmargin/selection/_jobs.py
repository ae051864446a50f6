"""Runs a search's batches on its folds, and reports their progress and their warnings."""

from fairmargin._base.arrays import Codes
from fairmargin._delegate.jobs import in_parallel, warn_once_each
from fairmargin._solvers.progress import bar_of_fits
from fairmargin._warnings import Notice, collect_warnings
from fairmargin.selection._evaluate import Evaluator, Measurement
from fairmargin.selection._plan import Batch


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
