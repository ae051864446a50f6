"""FairClassifierCV over LightGBM, beside OxonFair and fairlearn's reduction over the same learner.

python bench/any_classifier.py blind    without the sensitive column [--no-reduction]
python bench/any_classifier.py aware    with it, beside a threshold for each group
    Both take [--tasks adult compas] [--splits 3].
python bench/any_classifier.py time     a fit against the learner's, and the frontier's part

It needs lightgbm, and `pip install --no-deps oxonfair==0.3`. Each method gets the same training
rows, and a bound of 0.02. Gaps and accuracies are counted here, on the test rows.
"""

import argparse
import logging
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold, cross_val_predict, train_test_split

import tasks
from fairmargin import FairClassifierCV
from fairmargin._backend.execution import execution
from fairmargin._wrapper.frontier import FrontierSolver
from harness import best_seconds, describe_machine, print_table
from max_gap import IN_FAIRLEARN
from rules import gap_of

Array = NDArray[Any]
Method = Callable[[tasks.Task, str], Array]

BOUND = 0.02
CRITERIA = ("demographic_parity", "equal_opportunity")
SOURCES = {
    "adult": tasks.adult_source,
    "compas": tasks.compas_source,
    "census": partial(tasks.census_source, 60_000),
    "german": tasks.german_source,
    "drug": tasks.drug_source,
    "arrhythmia": tasks.arrhythmia_source,
}
learner = partial(LGBMClassifier, verbose=-1, n_jobs=execution().threads)


def compared(task: tasks.Task, constraint: str) -> Array:
    return np.isin(task.y, IN_FAIRLEARN[constraint][2][0])


def free(task: tasks.Task, constraint: str) -> Array:
    return learner().fit(task.X, task.y).predict(task.X_test)


def ours(task: tasks.Task, constraint: str) -> Array:
    model = FairClassifierCV(learner(), constraint=constraint, max_gap=BOUND)
    return model.fit(task.X, task.y, sensitive_features=task.groups).predict(task.X_test)


def oxonfair(task: tasks.Task, constraint: str) -> Array:
    """With inferred groups, and 30% of the rows for validation."""
    from oxonfair import DataDict, FairPredictor, group_metrics

    train, held = train_test_split(
        np.arange(len(task.y)), test_size=0.3, stratify=2 * task.groups + task.y, random_state=0
    )
    label, group = (learner().fit(task.X[train], each[train]) for each in (task.y, task.groups))
    data = DataDict(task.y[held], task.X[held], task.groups[held])

    def fitted(use_fast: bool) -> Any:
        model = FairPredictor(label, data, inferred_groups=group, use_fast=use_fast)
        model.fit(group_metrics.accuracy, getattr(group_metrics, constraint), BOUND)
        return model

    try:
        model = fitted(use_fast=True)
    except ValueError:  # Its default search fails where some group is never inferred.
        model = fitted(use_fast=False)
    return np.asarray(model.predict(DataDict(task.y_test, task.X_test)))


def reduction(task: tasks.Task, constraint: str) -> Array:
    from fairlearn import reductions

    # fairlearn bounds each group's distance from the overall rate.
    share = task.groups[compared(task, constraint)].mean()
    moment = getattr(reductions, IN_FAIRLEARN[constraint][0])
    model = reductions.ExponentiatedGradient(
        learner(), moment(difference_bound=BOUND * max(share, 1 - share))
    )
    model.fit(task.X, task.y, sensitive_features=task.groups)
    return model.predict(task.X_test, random_state=0)


def thresholds(task: tasks.Task, constraint: str) -> Array:
    """The best pair, among 1,000 for each group, on scores out of fold. It reads the groups."""
    folds = StratifiedKFold(3, shuffle=True, random_state=0).split(task.X, 2 * task.groups + task.y)
    scores = cross_val_predict(learner(), task.X, task.y, cv=folds, method="predict_proba")[:, 1]
    cuts, gains, rates = [], [], []
    for group in (0, 1):
        rows = task.groups == group
        cuts.append(np.append(np.quantile(scores[rows], np.linspace(0, 1, 999)), 0))
        selected = scores[rows] > cuts[-1][:, np.newaxis]
        gains.append(selected @ (2 * task.y[rows] - 1))
        rates.append(selected[:, compared(task, constraint)[rows]].mean(axis=1))
    totals = np.where(np.abs(np.subtract.outer(*rates)) <= BOUND, np.add.outer(*gains), -np.inf)
    first, second = np.unravel_index(totals.argmax(), totals.shape)
    new = learner().fit(task.X, task.y).predict_proba(task.X_test)[:, 1]
    return new > np.where(task.groups_test == 0, cuts[0][first], cuts[1][second])


def measurements(
    methods: list[Method], names: list[str], splits: int, with_sensitive: bool
) -> Iterator[dict[str, Any]]:
    for name in names:
        source = replace(SOURCES[name](), official_split=None)
        for task in (source.task(seed, with_sensitive=with_sensitive) for seed in range(splits)):
            for constraint in CRITERIA:
                for method in methods:
                    start, selected = perf_counter(), method(task, constraint)
                    yield {
                        "task": f"{name}, {constraint}",
                        "method": method.__name__,
                        "seconds": perf_counter() - start,
                        "accuracy": np.mean(selected == task.y_test),
                        "gap": gap_of(constraint, task.y_test, task.groups_test, selected),
                    }


def compare(methods: list[Method], names: list[str], splits: int, with_sensitive: bool) -> None:
    found = pd.DataFrame(measurements(methods, names, splits, with_sensitive))
    means = found.groupby(["task", "method"], sort=False).mean()
    overall = means.groupby("method", sort=False).mean()
    rows = [
        {"task": task}
        | {
            row.Index: f"{row.accuracy:.4f} / {row.gap:.3f} / {row.seconds:.1f}"
            for row in table.itertuples()
        }
        for task, table in [
            *((each, means.loc[each]) for each in found.task.unique()),
            ("mean", overall),
        ]
    ]
    print_table(f"Test accuracy / test gap / seconds, in the mean over {splits} splits", rows)


def show_time() -> None:
    rows = []
    for task in (tasks.adult(), tasks.census(100_000), tasks.dense(100_000, 20)):
        alone = best_seconds(partial(learner().fit, task.X, task.y), 3)
        for constraint in (*CRITERIA, "equalized_odds"):
            model, spent = FairClassifierCV(learner(), constraint=constraint, max_gap=BOUND), []

            def timed(*arguments: Any, spent: list[float] = spent) -> Any:
                start = perf_counter()
                solution = TRACE_FRONTIER(*arguments)
                spent.append(perf_counter() - start)
                return solution

            with mock.patch.object(FrontierSolver, "solve_best", timed):
                fit = partial(model.fit, task.X, task.y, sensitive_features=task.groups)
                seconds = best_seconds(fit, 2)
            selected = model.predict(task.X_test)
            gap = gap_of(constraint, task.y_test, task.groups_test, selected)
            rows.append(
                {
                    "task": f"{task.name}, {len(task.y):,} rows",
                    "criterion": constraint,
                    "learner, s": alone,
                    "ours / learner": seconds / alone,
                    "of that the frontier, s": min(spent),
                    "test accuracy": f"{np.mean(selected == task.y_test):.4f}",
                    "test gap": f"{gap:.3f}",
                }
            )
    print_table("Two groups and three folds", rows)


TRACE_FRONTIER = FrontierSolver.solve_best


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["blind", "aware", "time"])
    parser.add_argument("--tasks", nargs="+", choices=list(SOURCES), default=list(SOURCES))
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--no-reduction", action="store_true", help="it takes most of the time")
    asked = parser.parse_args()
    # Missed bounds and nearly constant models show in the tables.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print(describe_machine(execution().threads))
    if asked.part == "time":
        show_time()
    elif asked.part == "aware":
        compare([free, ours, thresholds], asked.tasks, asked.splits, with_sensitive=True)
    else:
        methods = [free, ours, oxonfair, *([] if asked.no_reduction else [reduction])]
        compare(methods, asked.tasks, asked.splits, with_sensitive=False)


if __name__ == "__main__":
    main()
