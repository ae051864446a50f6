"""One booster trained under rules, beside FairGBM, OxonFair and FairClassifierCV.

python bench/fair_booster.py blind       without the sensitive column [--tasks ...] [--splits 3]
python bench/fair_booster.py mortgages   monotone, under a quota, beside dropping a feature
python bench/fair_booster.py time        a fit against the plain booster's, and the objective's part

`blind` needs `pip install --no-deps oxonfair==0.3 fairgbm==0.9.14`. Each method gets LightGBM's
default trees and a bound of 0.02. Gaps and accuracies are counted here, on the test rows.
"""

import argparse
import logging
import warnings
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from xgboost import XGBClassifier

import any_classifier
import lending
import tasks
from any_classifier import BOUND, CRITERIA, Array, compared, free, learner, oxonfair
from fairmargin._backend import core
from fairmargin._backend.execution import execution
from fairmargin.lightgbm import FairLGBMClassifier
from fairmargin.rules import MinRatio, Overall
from fairmargin.xgboost import FairXGBClassifier
from harness import best_seconds, describe_machine, print_table, seconds_of
from rules import gap_of

THREADS = execution().threads
SOURCES = {name: any_classifier.SOURCES[name] for name in ("adult", "compas", "census")} | {
    name: partial(tasks.further_source, name)
    for name in ("law_school", "taiwan_credit", "dutch_census")
}
#: With fewer compared test rows in a group, a gap is mostly noise.
FEWEST_COMPARED = 500


def booster(task: tasks.Task, constraint: str) -> Array:
    model = FairLGBMClassifier(learner(), constraint=constraint, max_gap=BOUND)
    return model.fit(task.X, task.y, sensitive_features=task.groups).predict(task.X_test)


def wrapper(task: tasks.Task, constraint: str) -> Array:
    return any_classifier.ours(task, constraint)


def fairgbm(task: tasks.Task, constraint: str) -> Array | None:
    """It has no demographic parity, and its classifier fails with today's scikit-learn."""
    from fairgbm import Dataset, train

    if constraint != "equal_opportunity":
        return None
    settings = {"objective": "constrained_cross_entropy", "constraint_type": "FNR"}
    settings |= {"constraint_fnr_threshold": BOUND, "num_threads": THREADS, "verbose": -1}
    rows = (task.X, task.y.astype(np.float32))
    model = train(settings, Dataset(*rows, constraint_group=task.groups.astype(np.int32)))
    return model.predict(task.X_test) > 0.5


def blind(asked: argparse.Namespace) -> None:
    found = []
    for name in asked.tasks:
        source = replace(SOURCES[name](), official_split=None)
        for task in (source.task(seed, with_sensitive=False) for seed in range(asked.splits)):
            for constraint in CRITERIA:
                among = compared(replace(task, y=task.y_test), constraint)
                for method in (free, booster, wrapper, oxonfair, fairgbm):
                    start, selected = perf_counter(), method(task, constraint)
                    if selected is None:
                        continue
                    found.append(
                        {
                            "criterion": constraint,
                            "task": name,
                            "method": method.__name__,
                            "seconds": perf_counter() - start,
                            "accuracy": np.mean(selected == task.y_test),
                            "gap": gap_of(constraint, task.y_test, task.groups_test, selected),
                            "rows": np.bincount(task.groups_test[among]).min(),
                        }
                    )
    means = pd.DataFrame(found).groupby(["criterion", "task", "method"], sort=False).mean()
    print(means.round(4).to_string())
    means["gap"] = means.gap.where(means.rows >= FEWEST_COMPARED)
    for keys in (["criterion", "method"], ["method"]):
        summary = {"accuracy": "mean", "gap": ["mean", "max"], "seconds": "mean"}
        print(means.groupby(keys, sort=False).agg(summary).round(4).to_string())


def violations(model: Any, X: pd.DataFrame, signs: list[int]) -> int:
    """Count the steps, along each feature of 100 applicants, at which the score goes astray."""
    count = 0
    for column, sign in zip(X, signs, strict=True):
        grid = np.unique(X[column].quantile(np.linspace(0, 1, 200)))
        rows = X.iloc[np.arange(100).repeat(len(grid))].assign(**{column: np.tile(grid, 100)})
        count += np.sum(sign * np.diff(model.decision_function(rows).reshape(100, -1)) < -1e-9)
    return count


def mortgages(asked: argparse.Namespace) -> None:
    def measure(is_approved: Array, new: pd.DataFrame) -> dict[str, float]:
        ratios = []
        for column, reference in lending.REFERENCES.items():
            own = pd.Series(is_approved, new.index).groupby(new[column]).agg(["mean", "size"])
            ratios.append(own["mean"][own["size"] >= 500].min() / own["mean"][reference])
        bad = 100 * new.high_priced[is_approved].mean()
        return {"approved": is_approved.mean(), "ratio": min(ratios), "bad approvals, %": bad}

    found: dict[tuple[float, str], list[dict[str, float]]] = {}
    for past, new in lending.splits(asked.splits):
        X, X_new = lending.features(past), lending.features(new)
        signs = lending.expected_signs(X)
        scores = {}
        for dropped in (None, *X):
            kept = X.columns[X.columns != dropped]
            plain = learner(monotone_constraints=signs[kept].tolist())
            plain.fit(X[kept], past.high_priced)
            scores[f"without {dropped or 'rules'}"] = plain.predict(X_new[kept], raw_score=True)
        for share, ratio in ((0.8, 0.85), (0.7, 0.8)):
            rules = [
                MinRatio("selection_rate", ratio, reference=lending.REFERENCES),
                Overall("selection_rate", at_least=share, at_most=share + 0.005),
            ]
            monotone = learner(monotone_constraints=signs.tolist())
            model = FairLGBMClassifier(monotone, rules=rules, **lending.ASKED)
            model.fit(X, past.high_priced, sensitive_features=past[[*lending.REFERENCES]])
            own = measure(model.predict(X_new) == 0, new) | {"met": model.meets_rules_}
            own["violations"] = violations(model, X_new, signs.tolist())
            found.setdefault((share, "FairLGBMClassifier"), []).append(own)
            for name, risks in scores.items():
                other = measure(risks <= np.quantile(risks, own["approved"]), new)
                found.setdefault((share, name), []).append(other | {"met": 0, "violations": 0})
    rows = [{"Quota": key[0], "Model": key[1]} | lending.ranges(own) for key, own in found.items()]
    print_table("On new rows, each at the same share of approvals: least to most", rows)


def show_time(_: argparse.Namespace) -> None:
    def timed(function: Any, *arguments: Any) -> Any:
        start, result = perf_counter(), function(*arguments)
        spent.append(perf_counter() - start)
        return result

    rows, spent = [], []
    parts = {n: partial(timed, getattr(core, n)) for n in ("ruled_derivatives", "steer_objective")}
    kinds = {FairLGBMClassifier: learner(), FairXGBClassifier: XGBClassifier(n_jobs=THREADS)}
    for count in (100_000, 1_000_000):
        task = tasks.dense(count, 20)
        for kind, plain in kinds.items():
            alone = best_seconds(partial(plain.fit, task.X, task.y), 2)
            model = kind(plain, max_gap=BOUND)
            spent.clear()
            with mock.patch.multiple(core, **parts):
                own = seconds_of(partial(model.fit, task.X, task.y, sensitive_features=task.groups))
            row = {"rows": count, "model": kind.__name__, "plain, s": alone}
            row |= {"ours / plain": own / alone, "objective's share": sum(spent) / own}
            for name, each in (("ours", model), ("plain", plain)):
                selected = each.predict(task.X_test)
                gap = gap_of("equal_opportunity", task.y_test, task.groups_test, selected)
                row[f"accuracy / gap, {name}"] = (
                    f"{np.mean(selected == task.y_test):.4f} / {gap:.3f}"
                )
            rows.append(row)
    print_table("100 rounds, two groups and three folds", rows)


def main() -> None:
    parts = {"blind": blind, "mortgages": mortgages, "time": show_time}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--tasks", nargs="+", choices=list(SOURCES), default=list(SOURCES))
    parser.add_argument("--splits", type=int, default=3)
    asked = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print(describe_machine(THREADS))
    parts[asked.part](asked)


if __name__ == "__main__":
    main()
