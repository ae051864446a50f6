"""How accurate the models are that the search finds under rules on rates.

python bench/rules.py known        hard cases, beside models that are known to exist
python bench/rules.py groupings    real groupings: collapses, and looser rules that lose to stricter
    [--tasks compas_race drug_country] [--splits 2] [-v]
python bench/rules.py quotas       ratios, quotas and floors, beside a sweep of thresholds and tilts
    [--tasks adult compas]

Rates are counted here from the predictions, and not by the library.
"""

import argparse
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product
from statistics import mean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

import tasks
from fairmargin import FairLinearSVC, FairLogisticRegression, FairnessWarning, FairSVC
from fairmargin.datasets import make_fair_classification
from fairmargin.rules import EachGroup, MinRatio, Overall
from harness import print_table

Array = NDArray[Any]
Rule = EachGroup | MinRatio | Overall

LABELS = {"selection_rate": [0, 1], "true_positive_rate": [1], "false_positive_rate": [0]}
CRITERIA = {
    "equal_opportunity": {"true_positive_rate"},
    "predictive_equality": {"false_positive_rate"},
    "demographic_parity": {"selection_rate"},
    "equalized_odds": {"true_positive_rate", "false_positive_rate"},
}
BOUNDS = (0.02, 0.05, 0.1)
GROUPINGS = list(tasks.GROUPINGS)
QUOTAS = {"adult": (0.1, 0.2, 0.4), "compas": (0.2, 0.4, 0.7)}
ACCURACY_MARGIN = 0.01
ROUNDING = 1e-9


def compared_rows(rate: str, y: Array, groups: Array) -> list[Array]:
    """A mask for each group that has rows of the rate."""
    rows = np.isin(y, LABELS[rate])
    return [rows & (groups == group) for group in np.unique(groups[rows])]


def gap_of(constraint: str, y: Array, groups: Array, predictions: Array) -> float:
    return max(
        float(np.ptp([predictions[rows].mean() for rows in compared_rows(rate, y, groups)]))
        for rate in CRITERIA[constraint]
    )


def fit_and_hear(model: Any, task: tasks.Task) -> list[str]:
    """Fit, and return the messages of the fairness warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(task.X, task.y, sensitive_features=task.groups)
    for other in caught:
        if not issubclass(other.category, FairnessWarning):
            warnings.warn(f"{task.name}: {other.message}", other.category, stacklevel=2)
    return [str(each.message) for each in caught if issubclass(each.category, FairnessWarning)]


@dataclass(frozen=True)
class Fit:
    constraint: str
    bound: float
    accuracy: float
    balanced_accuracy: float
    selected: float
    gap: float
    test_accuracy: float
    test_gap: float
    is_announced: bool

    @classmethod
    def of(cls, model: Any, task: tasks.Task) -> "Fit":
        messages = fit_and_hear(model, task)
        train, test = model.predict(task.X), model.predict(task.X_test)
        return cls(
            model.constraint,
            model.max_gap,
            float(np.mean(train == task.y)),
            balanced_accuracy(task.y, train),
            float(train.mean()),
            gap_of(model.constraint, task.y, task.groups, train),
            float(np.mean(test == task.y_test)),
            gap_of(model.constraint, task.y_test, task.groups_test, test),
            any(message.startswith("The fitted model is constant") for message in messages),
        )

    @property
    def meets_bound(self) -> bool:
        return self.gap <= self.bound + ROUNDING

    @property
    def is_nearly_constant(self) -> bool:
        return max(self.selected, 1 - self.selected) > 0.99 or self.balanced_accuracy < 0.55

    def implies(self, other: "Fit") -> bool:
        """Whether a model that meets this fit's rule meets the other's."""
        return self.bound <= other.bound and CRITERIA[self.constraint] >= CRITERIA[other.constraint]

    def __str__(self) -> str:
        return f"{self.constraint} at {self.bound:g}: {self.accuracy:.3f}"


def balanced_accuracy(y: Array, predictions: Array) -> float:
    return float(1 + predictions[y == 1].mean() - predictions[y == 0].mean()) / 2


def free_model(task: tasks.Task) -> Any:
    model = FairLogisticRegression(constraint=None)
    fit_and_hear(model, task)
    return model


# Cases with a known answer


@dataclass(frozen=True)
class Case:
    """A model is known with `accuracy`, on training or test rows, and with a training `gap`."""

    name: str
    task: tasks.Task
    model: Any
    accuracy: float
    on_test: bool = False
    gap: float | None = None


def known_cases() -> Iterator[Case]:
    blind = tasks.compas_source().task(with_sensitive=False)
    # Known by SLSQP on a sigmoid-smoothed 0-1 loss.
    for constraint, accuracy in (("equal_opportunity", 0.601), ("demographic_parity", 0.596)):
        model = FairLogisticRegression(constraint=constraint, max_gap=0.02)
        yield Case("COMPAS, blind, Caucasian or not", blind, model, accuracy, on_test=True)
    # Known by a fit under equalized odds, which is stricter.
    model = FairLogisticRegression(max_gap=0.05)
    yield Case("Adult, race x sex", tasks.grouped("adult_race_sex"), model, 0.844)
    yield Case("COMPAS, six races", tasks.grouped("compas_race"), model, 0.644)
    # Known by a fit with a looser bound.
    drawn = [make_fair_classification(random_state=seed) for seed in (0, 1)]
    generated = tasks.Task("generated", *drawn[0], *drawn[1])
    model = FairSVC(max_gap=0.05)
    yield Case("The README's data", generated, model, 0.771, on_test=True, gap=0.09)
    # Known by FairLinearSVC, which fits the same models.
    for constraint in ("equal_opportunity", "demographic_parity"):
        task = categorical_task()
        options = {"constraint": constraint, "max_gap": 0.03}
        linear = Fit.of(FairLinearSVC(**options), task)
        model = FairSVC(kernel="linear", **options)
        yield Case("All categorical, linear kernel", task, model, linear.accuracy, gap=linear.gap)


def categorical_task() -> tasks.Task:
    source = tasks.compas_rating_source()
    features = source.features.drop(columns="priors_count").astype(str)
    return replace(source, features=features).task()


def show_known() -> None:
    rows = []
    for case in known_cases():
        fit = Fit.of(case.model, case.task)
        accuracy = fit.test_accuracy if case.on_test else fit.accuracy
        gap = max(fit.bound, case.gap or 0)
        is_reached = accuracy >= case.accuracy - ACCURACY_MARGIN and fit.gap <= gap + ROUNDING
        rows.append(
            {
                "case": case.name,
                "rule": f"{fit.constraint} at {fit.bound:g}",
                "selected": f"{fit.selected:.2%}",
                "accuracy": f"{fit.accuracy:.3f}",
                "gap": f"{fit.gap:.3f}",
                "test accuracy": f"{fit.test_accuracy:.3f}",
                "test gap": f"{fit.test_gap:.3f}",
                "known accuracy": f"{case.accuracy:.3f} ({'test' if case.on_test else 'training'})",
                "known at gap": f"{gap:.3f}",
                "reached": "yes" if is_reached else "NO",
            }
        )
    print_table(f"Beside what is known to exist, to within {ACCURACY_MARGIN} of accuracy", rows)


# Real groupings


@dataclass(frozen=True)
class Grid:
    """The fits of one split under every criterion and bound."""

    name: str
    free_balanced_accuracy: float
    fits: list[Fit]

    @classmethod
    def of(cls, name: str, seed: int, with_sensitive: bool) -> "Grid":
        task = tasks.grouped(name, seed, with_sensitive=with_sensitive)
        return cls(
            f"{name}{'' if with_sensitive else ', blind'}, split {seed}",
            balanced_accuracy(task.y, free_model(task).predict(task.X)),
            [
                Fit.of(FairLogisticRegression(constraint=constraint, max_gap=bound), task)
                for constraint, bound in product(CRITERIA, BOUNDS)
            ],
        )

    def collapses(self) -> int:
        least = 0.5 + (self.free_balanced_accuracy - 0.5) / 4
        return sum(fit.balanced_accuracy < least for fit in self.fits)

    def pairs(self) -> list[tuple[Fit, Fit]]:
        """Stricter and looser. A fit that missed its bound shows nothing of what exists."""
        return [(a, b) for a, b in permutations(self.fits, 2) if a.implies(b) and a.meets_bound]


def summarise(grids: Sequence[Grid]) -> dict[str, Any]:
    fits = [fit for grid in grids for fit in grid.fits]
    losses = [a.accuracy - b.accuracy for grid in grids for a, b in grid.pairs()]
    return {
        "fits": len(fits),
        "constant": sum(fit.selected in (0, 1) for fit in fits),
        "collapsed": sum(grid.collapses() for grid in grids),
        "nearly constant": sum(fit.is_nearly_constant for fit in fits),
        "unannounced": sum(fit.is_nearly_constant and not fit.is_announced for fit in fits),
        "missed bound": sum(not fit.meets_bound for fit in fits),
        "accuracy": f"{mean(fit.accuracy for fit in fits):.4f}",
        "test accuracy": f"{mean(fit.test_accuracy for fit in fits):.4f}",
        "pairs": len(losses),
        "violations": sum(loss > ACCURACY_MARGIN for loss in losses),
        "worst loss": f"{max([0, *losses]):.3f}",
    }


def show_groupings(names: Sequence[str], splits: int, verbose: bool) -> None:
    grids: list[Grid] = []
    for name, with_sensitive in product(names, (True, False)):
        grids += [Grid.of(name, seed, with_sensitive) for seed in range(splits)]
        if verbose:
            figures = ", ".join(f"{key} {each}" for key, each in summarise(grids[-splits:]).items())
            print(f"{name}{'' if with_sensitive else ', blind'}: {figures}", flush=True)
    print_table(f"Four criteria at {BOUNDS}, on real groupings", [summarise(grids)])
    print(
        "\nCollapsed: keeps under a quarter of the free model's balanced accuracy above chance, "
        "constant models included.\nNearly constant: one class for over 99% of the rows, or a "
        "balanced accuracy below 0.55. Unannounced: that, with no warning.\nViolations: pairs "
        f"where the looser rule loses over {ACCURACY_MARGIN} of training accuracy to the stricter."
    )
    violations = [
        {"task": grid.name, "stricter": a, "looser": b, "loss": a.accuracy - b.accuracy}
        for grid in grids
        for a, b in grid.pairs()
        if a.accuracy - b.accuracy > ACCURACY_MARGIN
    ]
    worst: dict[tuple[str, Fit], dict[str, Any]] = {}
    for row in sorted(violations, key=lambda row: -row["loss"]):
        worst.setdefault((row["task"], row["looser"]), row)
    if worst:
        print_table(f"The worst of {len(worst)} looser fits that lose", list(worst.values())[:8])
    unannounced = [
        {"task": grid.name, "fit": fit, "selected": fit.selected, "balanced": fit.balanced_accuracy}
        for grid in grids
        for fit in grid.fits
        if fit.is_nearly_constant and not fit.is_announced
    ]
    if unannounced:
        print_table("The first that went unannounced", unannounced[:8])


# Ratios, quotas and floors


def rule_values(rule: Rule, y: Array, groups: Array, selections: Array) -> tuple[Array, Array]:
    """The rule's value, and whether it holds, on selecting the first 1, 2, ... rows.

    Rows that are false in `selections` are passed over, so the last entry judges `selections`.
    """
    masks = compared_rows(rule.rate, y, 0 * groups if isinstance(rule, Overall) else groups)
    rates = np.array([np.cumsum(selections & rows) / rows.sum() for rows in masks])
    low, high = rates.min(axis=0), rates.max(axis=0)
    if isinstance(rule, MinRatio):
        ratio = low / np.maximum(high, ROUNDING)
        return ratio, ratio >= rule.ratio - ROUNDING
    at_most = 1 if rule.at_most is None else rule.at_most
    return low, (low >= (rule.at_least or 0) - ROUNDING) & (high <= at_most + ROUNDING)


def tilts(task: tasks.Task, weights: Array) -> Iterator[Array]:
    """The weights, turned by every half degree along either direction that tells groups apart."""
    of_group = LogisticRegression(max_iter=1000).fit(task.X, task.groups).coef_[0]
    difference = task.X[task.groups == 1].mean(axis=0) - task.X[task.groups == 0].mean(axis=0)
    for direction in (of_group, difference):
        step = direction * np.std(task.X @ weights) / np.std(task.X @ direction)
        for angle in np.radians(np.arange(-89.5, 90, 0.5)):
            yield weights + np.tan(angle) * step


def sweep(task: tasks.Task, rule_lists: Sequence[list[Rule]]) -> list[tuple[Array, float] | None]:
    """For each list, the most accurate weights and threshold that meet it on the training rows."""
    best: list[tuple[Array, float] | None] = [None] * len(rule_lists)
    most = [-np.inf] * len(rule_lists)
    everyone = np.ones(len(task.y), dtype=bool)
    for weights in tilts(task, free_model(task).coef_.ravel()):
        scores = task.X @ weights
        order = np.argsort(-scores)
        y, groups = task.y[order], task.groups[order]
        scores = np.append(scores[order], scores.min() - 1)
        gains = np.where(np.diff(scores) < -ROUNDING, np.cumsum(2 * y - 1), -np.inf)
        holds = {
            rule: rule_values(rule, y, groups, everyone)[1] for rule in set().union(*rule_lists)
        }
        for index, rules in enumerate(rule_lists):
            feasible = np.where(np.all([holds[rule] for rule in rules], axis=0), gains, -np.inf)
            cut = np.argmax(feasible)
            if feasible[cut] > most[index]:
                most[index], best[index] = feasible[cut], (weights, scores[cut : cut + 2].mean())
    return best


def quota_figures(
    name: str, task: tasks.Task, rules: list[Rule], train: Array, test: Array
) -> dict[str, str]:
    holds = all(rule_values(rule, task.y, task.groups, train)[1][-1] for rule in rules)
    values = [rule_values(rule, task.y_test, task.groups_test, test)[0][-1] for rule in rules]
    return {
        name: f"{np.mean(train == task.y):.4f}{'' if holds else ' MISSED'}",
        f"{name}, test": f"{np.mean(test == task.y_test):.4f}",
        f"{name}, test values": " / ".join(f"{value:.3f}" for value in values),
    }


def show_quotas(names: Sequence[str]) -> None:
    rows = []
    for name in names:
        task = getattr(tasks, f"{name}_source")().task(with_sensitive=False)
        cases: dict[str, list[Rule]] = {
            f"ratio 0.8, select {level:g}": [
                MinRatio("selection_rate", 0.8),
                Overall("selection_rate", at_least=level - 0.01, at_most=level + 0.01),
            ]
            for level in QUOTAS[name]
        }
        cases["recall 0.9 in each group"] = [EachGroup("true_positive_rate", at_least=0.9)]
        swept = sweep(task, list(cases.values()))
        for (title, rules), found in zip(cases.items(), swept, strict=True):
            model = FairLogisticRegression(rules=rules)
            fit_and_hear(model, task)
            ours = [model.predict(X) == 1 for X in (task.X, task.X_test)]
            row = {"task": name, "rules": title, **quota_figures("ours", task, rules, *ours)}
            if found is None:
                rows.append({**row, "sweep": "none meets them"})
                continue
            theirs = [X @ found[0] > found[1] for X in (task.X, task.X_test)]
            lead = np.mean(ours[0] == task.y) - np.mean(theirs[0] == task.y)
            figures = quota_figures("sweep", task, rules, *theirs)
            rows.append({**row, **figures, "ours - sweep": f"{lead:+.4f}"})
    print_table("Accuracy without the sensitive column, and each rule's value on test rows", rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("known")
    groupings = parts.add_parser("groupings")
    groupings.add_argument("--tasks", nargs="+", choices=GROUPINGS, default=GROUPINGS)
    groupings.add_argument("--splits", type=int, default=2)
    groupings.add_argument("-v", "--verbose", action="store_true", help="a line for each task")
    quotas = parts.add_parser("quotas")
    quotas.add_argument("--tasks", nargs="+", choices=list(QUOTAS), default=list(QUOTAS))
    arguments = parser.parse_args()
    if arguments.part == "known":
        show_known()
    elif arguments.part == "groupings":
        show_groupings(arguments.tasks, arguments.splits, arguments.verbose)
    else:
        show_quotas(arguments.tasks)


if __name__ == "__main__":
    main()
