"""Whether what a fit says is true of new rows, and what finding that out costs."""

import argparse
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import numpy as np
from sklearn.base import clone

import tasks
from fairmargin import FairClassifierCV, FairLinearSVC, FairLogisticRegression, FairSVC
from fairmargin._solvers import linear
from fairmargin.metrics import fairness_gap
from fairmargin.rules import MinRatio, Overall
from harness import best_seconds, describe_machine, print_table
from tasks import Task

LIMIT = 0.03
FPR, TPR, PARITY = "predictive_equality", "equal_opportunity", "demographic_parity"
MODELS = {"logistic": FairLogisticRegression, "hinge": FairLinearSVC, "rbf": FairSVC}
KERNEL_ROWS = 6000
#: Accuracy is compared split by split, which takes fewer of them than a gap does.
WRAPPER_SPLITS = 3


@cache
def source(name: str) -> tasks.Source:
    own = {
        "adult": tasks.adult_source,
        "compas": tasks.compas_source,
        "census": partial(tasks.census_source, 100_000),
        "german": tasks.german_source,
        "arrhythmia": tasks.arrhythmia_source,
        "drug": tasks.drug_source,
    }
    found = own[name]() if name in own else tasks.further_source(name)
    return replace(found, official_split=None)


def blind(name: str, seed: int) -> Task:
    whole = source(name)
    split = tasks.fold_split(whole.y, whole.groups, seed)
    return replace(whole, official_split=split).task(with_sensitive=False)


SETTINGS: dict[str, tuple[Callable[[int], Task], str]] = {
    "Adult": (partial(blind, "adult"), TPR),
    "Dutch census": (partial(blind, "dutch_census"), PARITY),
    "Communities": (partial(blind, "communities_crime"), PARITY),
    "Generated, wide": (partial(tasks.rare_negatives, 8000, 384), FPR),
    "Embeddings": (partial(tasks.tweets, "embeddings"), FPR),
    "TF-IDF": (partial(tasks.tweets, "tfidf"), FPR),
}


def first_rows(task: Task, rows: int) -> Task:
    return replace(task, X=task.X[:rows], y=task.y[:rows], groups=task.groups[:rows])


def fitted(model: Any, task: Task) -> Any:
    return clone(model).fit(task.X, task.y, sensitive_features=task.groups)


def on_new_rows(model: Any, task: Task, constraint: str) -> tuple[float, float]:
    """The accuracy, and group 1's rate less group 0's."""
    predictions = model.predict(task.X_test)
    compared = {FPR: task.y_test == 0, TPR: task.y_test == 1, PARITY: task.y_test >= 0}[constraint]
    first, second = (predictions[compared & (task.groups_test == g)].mean() for g in (0, 1))
    return float(np.mean(predictions == task.y_test)), float(second - first)


def rule_rows(names: list[str], models: list[str], splits: int) -> Iterator[dict[str, object]]:
    """A gap is never negative, so its mean holds the test rows' noise. The mean of the signed
    difference does not: that is the bias."""
    for name in names:
        make, constraint = SETTINGS[name]
        splits_of = [make(seed) for seed in range(splits)]
        for kind in models:
            for C in (0.1, 1.0, 100.0) if kind != "rbf" else (0.1, 1.0, 10.0, 100.0):
                ours = MODELS[kind](C, constraint=constraint, max_gap=LIMIT)
                learner = MODELS[kind](C, constraint=None)
                wrapper = FairClassifierCV(learner, constraint=constraint, max_gap=LIMIT)
                runs, leads = [], []
                for whole in splits_of:
                    task = first_rows(whole, KERNEL_ROWS) if kind == "rbf" else whole
                    model = fitted(ours, task)
                    own = on_new_rows(model, task, constraint)
                    runs.append((model.meets_rules_, model.gap_, *own))
                    if len(leads) < WRAPPER_SPLITS:
                        leads.append(
                            own[0] - on_new_rows(fitted(wrapper, task), task, constraint)[0]
                        )
                claims, said, accuracy, gaps = np.transpose(runs)
                yield {
                    "data": name,
                    "model": kind,
                    "C": f"{C:g}",
                    "measured on": model.measured_on_,
                    "claims": f"{claims.mean():.0%}",
                    "gap_": f"{said.mean():.3f}",
                    "new gap": f"{abs(gaps.mean()):.3f}±{gaps.std(ddof=1) / splits**0.5:.3f}",
                    "unsigned": f"{np.abs(gaps).mean():.3f}",
                    "worst": f"{np.abs(gaps).max():.3f}",
                    "accuracy": f"{accuracy.mean():.4f}",
                    "over the wrapper": f"{np.mean(leads):+.4f}",
                }


def default_rows(names: list[str], models: list[str], splits: int) -> Iterator[dict[str, object]]:
    """The bare default beside `epsilon=0.0`, under equal opportunity, with the group in X."""
    for name in names:
        splits_of = [source(name).task(seed) for seed in range(splits)]
        for kind in models:
            runs = []
            for whole in splits_of:
                task = first_rows(whole, 30_000) if kind == "rbf" else whole
                bare, paper = (fitted(MODELS[kind](epsilon=each), task) for each in (None, 0.0))
                measured = (*on_new_rows(bare, task, TPR), *on_new_rows(paper, task, TPR))
                runs.append((bare.status_ == "searched", bare.gap_, *measured))
            searched, said, accuracy, gaps, paper_accuracy, paper_gaps = np.transpose(runs)
            yield {
                "data": name,
                "model": kind,
                "compared rows": int(np.bincount(task.groups[task.y == 1]).min()),
                "searched": f"{searched.mean():.0%}",
                "gap_": f"{said.mean():.3f}",
                "new gap": f"{np.abs(gaps).mean():.3f}",
                "worst": f"{np.abs(gaps).max():.3f}",
                "at epsilon=0": f"{np.abs(paper_gaps).mean():.3f}",
                "accuracy": f"{accuracy.mean():.4f}",
                "over epsilon=0": f"{(accuracy - paper_accuracy).mean():+.4f}",
            }


def optimism_rows(names: list[str], _: list[str], splits: int) -> Iterator[dict[str, object]]:
    """A search on the training rows: its estimated optimism, and by how much more than the
    unconstrained model's its gap then grows on new rows."""
    for name in names:
        rows, _, columns = name.partition("x")
        make = partial(tasks.rare_negatives, int(rows), int(columns)) if rows.isdigit() else None
        constraint, runs = FPR if make else TPR, []
        for seed in range(splits):
            task = make(seed) if make else blind(name, seed)
            seen = replace(task, X_test=task.X, y_test=task.y, groups_test=task.groups)
            estimates: list[float] = []

            def on_training_rows(solver: Any, constraints: Any, found: Any = estimates) -> Any:
                solution, optimism = solver._fit(constraints)
                found.append(optimism)
                return solution

            with patch.object(linear.LinearSolver, "solve", on_training_rows):
                fair = fitted(FairLogisticRegression(constraint=constraint, max_gap=0.01), task)
            free = fitted(FairLogisticRegression(constraint=None), task)
            gaps = [
                on_new_rows(m, rows, constraint)[1] for m in (fair, free) for rows in (task, seen)
            ]
            runs.append((estimates[0], np.sign(gaps[3]) * (gaps[0] - gaps[1] - gaps[2] + gaps[3])))
        estimated, bias = np.transpose(runs)
        error = bias.std(ddof=1) / splits**0.5
        yield {
            "data": name,
            "estimate": f"{estimated.mean():.3f}",
            "bias": f"{bias.mean():.3f}±{error:.3f}",
        }


def cost_rows(names: list[str], models: list[str], _: int) -> Iterator[dict[str, object]]:
    """Each fit's time, in fits without groups."""
    for name in names:
        make, constraint = SETTINGS[name]
        task = make(0)
        for kind in models:
            for C in (1.0, 10.0):
                plain = MODELS[kind](C, constraint=None)
                unit = best_seconds(partial(plain.fit, task.X, task.y), 3)
                row: dict[str, object] = {"data": name, "model": kind, "C": f"{C:g}", "s": unit}
                asked = {"epsilon=0": {"epsilon": 0.0}, "bare": {}, "rule": {"max_gap": LIMIT}}
                for title, options in asked.items():
                    model = MODELS[kind](C, constraint=constraint, **options)
                    fit = partial(model.fit, task.X, task.y, sensitive_features=task.groups)
                    ratio = best_seconds(fit, 2) / unit
                    accuracy, gap = on_new_rows(model, task, constraint)
                    row[title] = f"{ratio:.1f}x, {accuracy:.3f} / {abs(gap):.3f}"
                yield row


def peer_rows(names: list[str], _: list[str], __: int) -> Iterator[dict[str, object]]:
    """The bare kernel SVM beside scikit-learn-intelex's unconstrained one, in float32."""
    from sklearnex.svm import SVC

    large = {"adult": tasks.adult, "census": partial(tasks.census, 50_000)}
    for name in names:
        task = large[name]() if name in large else source(name).task()
        task = replace(
            task,
            X_test=task.X_test[:20_000],
            y_test=task.y_test[:20_000],
            groups_test=task.groups_test[:20_000],
        )
        ours, peer, X = FairSVC(gamma=0.1), SVC(gamma=0.1, n_jobs=2), task.X.astype(np.float32)
        seconds = best_seconds(partial(ours.fit, X, task.y, sensitive_features=task.groups), 2)
        row = {"data": name, "s": seconds, "status": ours.status_}
        row["speed-up"] = best_seconds(partial(peer.fit, X, task.y), 1) / seconds
        for title, model in (("ours", ours), ("peer", peer)):
            accuracy, gap = on_new_rows(model, task, TPR)
            row[title] = f"{accuracy:.3f} / {abs(gap):.3f}"
        yield row


def rare_class_rows(names: list[str], _: list[str], splits: int) -> Iterator[dict[str, object]]:
    """Certificates where a class is rare. Each table is the population that samples come from."""
    cases = {"bank_marketing": (PARITY, 0.05, 30_000), "law_school": (TPR, 0.04, 15_000)}
    for name in names:
        constraint, limit, rows = cases[name]
        whole = source(name)
        X = replace(whole, features=whole.features.drop(columns=whole.sensitive_column)).encoded()
        y, groups, runs = np.asarray(whole.y, int), whole.groups, []
        for seed in range(10 * splits):
            drawn = np.random.default_rng(seed).integers(len(y), size=rows)
            model = FairLogisticRegression(constraint=constraint, max_gap=limit, confidence=0.95)
            predictions = model.fit(X[drawn], y[drawn], sensitive_features=groups[drawn]).predict(X)
            gap = fairness_gap(y, predictions, sensitive_features=groups, constraint=constraint)
            balanced = (predictions[y == 1].mean() + 1 - predictions[y == 0].mean()) / 2
            runs.append((model.meets_rules_, model.meets_rules_ and gap > limit, gap, balanced))
        certified, untrue, gaps, balanced = np.transpose(runs)
        free = FairLogisticRegression(constraint=None).fit(X, y).predict(X)
        yield {
            "data": name,
            "certified": f"{certified.mean():.0%}",
            "falsely": f"{untrue.mean():.0%}",
            "gap (worst)": f"{gaps.mean():.3f} ({gaps.max():.3f})",
            "balanced accuracy (least)": f"{balanced.mean():.3f} ({balanced.min():.3f})",
            "unconstrained": f"{(free[y == 1].mean() + 1 - free[y == 0].mean()) / 2:.3f}",
        }


def no_trade(rows: int, columns: int, seed: int) -> Task:
    """Only the first column says anything of the label, or of the group."""
    rng = np.random.default_rng(seed)
    groups, X = rng.random(rows + 40_000) < 0.35, rng.normal(size=(rows + 40_000, columns))
    X[:, 0] -= 0.7 * groups
    y = (rng.logistic(size=len(X)) < 1.3 * X[:, 0] + 0.4).astype(int)
    return Task("no trade", X[:rows], y[:rows], groups[:rows], X[rows:], y[rows:], groups[rows:])


def no_trade_rows(names: list[str], _: list[str], splits: int) -> Iterator[dict[str, object]]:
    """Where only noise in the score can keep a rule: the new rows' ratio in fits that claim it."""
    from lightgbm import LGBMClassifier

    from fairmargin.lightgbm import FairLGBMClassifier

    rules = [MinRatio("selection_rate", 0.8), Overall("selection_rate", at_least=0.5, at_most=0.6)]
    booster = LGBMClassifier(n_estimators=40, num_leaves=4, verbose=-1)
    models = {
        "logistic": FairLogisticRegression(rules=rules),
        "wrapper": FairClassifierCV(booster, rules=rules),
        "rbf": FairSVC(rules=rules),
        "booster": FairLGBMClassifier(booster, rules=rules),
        "certified": FairLogisticRegression(rules=rules, confidence=0.95),
    }
    for name in names:
        rows, columns = map(int, name.split("x"))
        row: dict[str, object] = {"data": name}
        for title, model in models.items():
            ratios = []
            for task in (no_trade(rows, columns, seed) for seed in range(splits)):
                if (own := fitted(model, task)).meets_rules_:
                    selected = np.bincount(task.groups_test, own.predict(task.X_test))
                    rates = selected / np.bincount(task.groups_test)
                    ratios.append(rates.min() / rates.max())
            spread = f": {np.mean(ratios):.2f} ({min(ratios):.2f})" if ratios else ""
            row[title] = f"{len(ratios)}{spread}"
        yield row


TABLES = ["adult", "compas", "census", "dutch_census", "taiwan_credit", "law_school"]
SMALL_TABLES = [
    "bank_marketing",
    "communities_crime",
    "german",
    "arrhythmia",
    "drug",
    "hypothyroid",
]
EXPERIMENTS = {
    "rules": (rule_rows, list(SETTINGS)),
    "default": (default_rows, TABLES + SMALL_TABLES),
    "optimism": (optimism_rows, ["17000x100", "67000x100", "15000x20", "56000x20", *TABLES]),
    "cost": (cost_rows, list(SETTINGS)),
    "peer": (peer_rows, ["adult", "census", "dutch_census", "taiwan_credit"]),
    "rare": (rare_class_rows, ["bank_marketing", "law_school"]),
    "no_trade": (no_trade_rows, ["300x10", "2000x1", "2000x10", "10000x10"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--data", nargs="+")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--splits", type=int, default=8)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows_of, names = EXPERIMENTS[options.experiment]
    print(describe_machine(2))
    rows = rows_of(options.data or names, options.models, options.splits)
    print_table(options.experiment, list(rows))


if __name__ == "__main__":
    main()
