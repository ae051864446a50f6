"""Times fair L1 models beside unconstrained liblinear and skglm, at equal accuracy.

Each solver gets the loosest tolerance at which its own objective is within ACCURACY of its optimum,
and then its best time. All run on one thread, as the peers have no more. `memory` gives how far a
fit raises the peak, at one tolerance for all.
"""

import argparse
import ctypes
import multiprocessing
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from skglm import SparseLogisticRegression
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import tasks
from fairmargin import FairLogisticRegression
from fairmargin._estimators.paths import fit_path
from harness import best_seconds, describe_machine, print_table, seconds_and_megabytes
from new_rows import FPR, TPR, first_rows, on_new_rows
from tasks import Task

ACCURACY = 1e-5
TOLERANCES = [10 ** (-k / 2) for k in range(1, 19)]
#: A solver that takes longer than this many times ours has lost, and is stopped.
HOPELESS = 12
#: liblinear penalises the intercept, by one over this.
INTERCEPT_SCALING = 10.0
MEMORY_TOLERANCE = 0.1
HASHED_COLUMNS = 2**20

TASKS: dict[str, tuple[Callable[[], Task], str, float]] = {
    "Adult": (tasks.adult, TPR, 0.1),
    "Census": (partial(tasks.census, 50_000), TPR, 0.1),
    "Dense, tall": (partial(tasks.dense, 200_000, 50), TPR, 0.001),
    "Dense, wide": (partial(tasks.dense, 2000, 10_000), TPR, 0.02),
    "TF-IDF": (partial(tasks.tweets, "tfidf"), FPR, 1.0),
    "TF-IDF, large C": (partial(tasks.tweets, "tfidf"), FPR, 10.0),
}
USUAL_TASKS = {
    "fits": list(TASKS),
    "paths": ["Adult", "TF-IDF, large C"],
    "memory": ["Dense, tall", "Dense, wide", "TF-IDF"],
}
Fits = Callable[[Task, str, list[float], float], list[Any]]


def ours(task: Task, constraint: str, values: list[float], tol: float) -> list[Any]:
    """A path is what FairSearchCV fits in a fold. A single fit also measures `gap_`."""
    options = {"l1_ratio": 1, "constraint": constraint, "epsilon": 0.0, "tol": tol, "n_jobs": 1}
    model = FairLogisticRegression(values[0], **options)
    if len(values) > 1:
        return list(fit_path(model, "C", values, task.X, task.y, None, task.groups))
    return [model.fit(task.X, task.y, sensitive_features=task.groups)]


def unmeasured(task: Task, constraint: str, values: list[float], tol: float) -> list[Any]:
    model = FairLogisticRegression(l1_ratio=1, constraint=constraint, epsilon=0, tol=tol, n_jobs=1)
    return list(fit_path(model, "C", values, task.X, task.y, None, task.groups))


def liblinear(task: Task, _: str, values: list[float], tol: float) -> list[Any]:
    options = {"l1_ratio": 1, "solver": "liblinear", "intercept_scaling": INTERCEPT_SCALING}
    models = [LogisticRegression(C=C, tol=tol, random_state=0, **options) for C in values]
    return [model.fit(task.X, task.y) for model in models]


def skglm(task: Task, _: str, values: list[float], tol: float) -> list[Any]:
    model = SparseLogisticRegression(max_iter=100, warm_start=True)
    alphas = 1 / (np.array(values) * len(task.y))
    return [
        deepcopy(model.set_params(alpha=alpha, tol=10 * tol * alpha).fit(task.X, task.y))
        for alpha in alphas
    ]


def objective(model: Any, task: Task, C: float, fits: Fits) -> float:
    intercept_price = 1 / INTERCEPT_SCALING if fits.__name__ == "liblinear" else 0.0
    margins = (2 * task.y - 1) * (task.X @ np.ravel(model.coef_) + model.intercept_)
    penalty = np.abs(model.coef_).sum() + intercept_price * np.abs(model.intercept_).sum()
    return float(penalty + C * np.logaddexp(0, -margins).sum())


def tuned(
    fits: Fits, task: Task, constraint: str, values: list[float], optima: Any
) -> tuple[float, list[Any]]:
    """Return the seconds and the models."""
    for tol in TOLERANCES:
        run, start = partial(fits, task, constraint, values, tol), time.perf_counter()
        models, seconds = run(), time.perf_counter() - start
        reached = [objective(m, task, C, fits) for m, C in zip(models, values, strict=True)]
        if (reached <= optima * (1 + ACCURACY)).all():
            return min(seconds, best_seconds(run, 1 if seconds > 1 else 3)), models
    raise RuntimeError(f"{fits.__name__} does not reach the optimum.")


def in_fork(measure: Callable[[], float], if_stopped: float) -> float:
    forks = multiprocessing.get_context("fork")
    results = forks.Queue()
    child = forks.Process(target=lambda: results.put(measure()))
    child.start()
    child.join()
    return float(results.get()) if child.exitcode == 0 else if_stopped


def peers_seconds(
    fits: Fits, task: Task, values: list[float], optima: Any, patience: float
) -> float:
    """Infinite if a single run takes longer than `patience`. A fork can be stopped in mid-run."""

    def limited(*arguments: Any) -> list[Any]:
        signal.setitimer(signal.ITIMER_REAL, patience)
        return fits(*arguments)

    limited.__name__ = fits.__name__
    return in_fork(lambda: tuned(limited, task, TPR, values, optima)[0], np.inf)


def ready_peers(task: Task, C: float) -> Iterator[tuple[Fits, Task]]:
    """Yield each peer with the layout that it works in, once skglm has compiled its loops."""
    by_column = sparse.csc_array if sparse.issparse(task.X) else np.asfortranarray
    for fits, own in ((liblinear, task), (skglm, replace(task, X=by_column(task.X)))):
        fits(replace(first_rows(own, 200), X=by_column(own.X[:200])), TPR, [100 * C], 0.1)
        yield fits, own


def megabytes(fits: Fits, task: Task, constraint: str, C: float) -> float:
    """A fork's peak starts at its present size. Freed memory would be reused unseen."""
    ctypes.CDLL(None).malloc_trim(0)
    fit = partial(fits, task, constraint, [C], MEMORY_TOLERANCE)
    return in_fork(lambda: seconds_and_megabytes(fit)[1], np.nan)


def hashed_tweets() -> Task:
    task = tasks.tweets("tfidf")
    X, stride = task.X, HASHED_COLUMNS // task.X.shape[1]
    shape = X.shape[0], HASHED_COLUMNS
    return replace(task, X=sparse.csr_array((X.data, X.indices * stride, X.indptr), shape))


def memory_rows(names: list[str]) -> Iterator[dict[str, object]]:
    chosen = {name: TASKS[name] for name in names} | {"TF-IDF, hashed": (hashed_tweets, FPR, 1.0)}
    for name, (load, constraint, C) in chosen.items():
        task = load()
        count = task.X.nnz if sparse.issparse(task.X) else np.count_nonzero(task.X)
        row: dict[str, object] = {"data": name, "non-zeros": int(count)}
        for fits, own in [(ours, task), *ready_peers(task, C)]:
            row[f"{fits.__name__} (MB)"] = megabytes(fits, own, constraint, C)
        print(row, file=sys.stderr)
        yield row


def rows(names: list[str], is_path: bool) -> Iterator[dict[str, object]]:
    for name in names:
        load, constraint, C = TASKS[name]
        task, values = load(), list(np.geomspace(C / 50, C, 50)) if is_path else [C]
        fair = np.array([m.objective_ for m in unmeasured(task, constraint, values, 1e-7)])
        free = unmeasured(task, None, values, 1e-7)
        seconds, models = tuned(ours, task, constraint, values, fair)
        row: dict[str, object] = {"data": name, "shape": "{:,} x {:,}".format(*task.X.shape)}
        row |= {"C": f"{C:g}", "weights": np.count_nonzero(models[-1].coef_), "ours (s)": seconds}
        if not is_path:
            row["without gap_ (s)"] = tuned(unmeasured, task, constraint, values, fair)[0]
        times = []
        for fits, own in ready_peers(task, C):
            optima = np.array([objective(m, task, m.C, fits) for m in free])
            times.append(peers_seconds(fits, own, values, optima, HOPELESS * seconds))
            row[f"{fits.__name__} (s)"] = times[-1] if np.isfinite(times[-1]) else "stopped"
        row["speed-up"] = min(times) / seconds if np.isfinite(min(times)) else f"over {HOPELESS}"
        for title, model in (("ours", models[-1]), ("unconstrained", free[-1])):
            accuracy, gap = on_new_rows(model, task, constraint)
            row[title] = f"{accuracy:.3f} / {abs(gap):.3f}"
        print(row, file=sys.stderr)
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=USUAL_TASKS)
    parser.add_argument("--data", nargs="+", choices=TASKS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    is_path = options.experiment == "paths"
    names = options.data or USUAL_TASKS[options.experiment]
    print(describe_machine(1))
    with threadpool_limits(1):
        found = memory_rows(names) if options.experiment == "memory" else rows(names, is_path)
        print_table(options.experiment, list(found))


if __name__ == "__main__":
    main()
