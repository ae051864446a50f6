"""Bounds on the real gap: what they reach, and their speed beside fairlearn.

python bench/max_gap.py [gaps|fairlearn] [--tasks compas adult adult_categorical census]
    [--criteria equal_opportunity predictive_equality demographic_parity equalized_odds]
"""

import argparse
import warnings
from functools import partial
from statistics import geometric_mean, mean
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

import tasks
from fairmargin import FairLinearSVC, FairLogisticRegression, FairSVC
from fairmargin._backend.execution import execution
from harness import best_seconds, describe_machine, print_table, seconds_of
from quality import quality_of

BOUNDS = {"equal_opportunity": 0.01, "demographic_parity": 0.01, "equalized_odds": 0.03}
# Each criterion's moment in fairlearn, its name in ThresholdOptimizer, and the labels it compares.
IN_FAIRLEARN = {
    "equal_opportunity": ("TruePositiveRateParity", "true_positive_rate_parity", [[1]]),
    "predictive_equality": ("FalsePositiveRateParity", "false_positive_rate_parity", [[0]]),
    "demographic_parity": ("DemographicParity", "demographic_parity", [[0, 1]]),
    "equalized_odds": ("EqualizedOdds", "equalized_odds", [[0], [1]]),
}
FAIRLEARN_GAP = 0.01
MODELS = {
    "logistic": FairLogisticRegression,
    "squared hinge": partial(FairLinearSVC, loss="squared_hinge"),
    "hinge": FairLinearSVC,
    "RBF": FairSVC,
}
LARGEST_KERNEL_TASK = 50_000


def held_out_figures(
    task: tasks.Task, predictions: np.ndarray, constraint: str
) -> tuple[float, float]:
    accuracy, gap = quality_of(predictions, task.y_test, task.groups_test, constraint)
    return gap, accuracy


def show_gaps(names: list[str]) -> None:
    rows = []
    for task in (getattr(tasks, name)() for name in [*names, "adult_sex_by_race"]):
        for constraint, two_group_bound in BOUNDS.items():
            bound = two_group_bound if task.groups.ndim == 1 else 0.03
            row = {"task": task.name, "criterion": constraint, "max_gap": f"{bound:g}"}
            for name, make in MODELS.items():
                if name == "RBF" and len(task.y) > LARGEST_KERNEL_TASK:
                    continue
                model = make(constraint=constraint, max_gap=bound)
                model.fit(task.X, task.y, sensitive_features=task.groups)
                gap, accuracy = held_out_figures(task, model.predict(task.X_test), constraint)
                row[name] = f"{model.gap_:.4f} / {gap:.3f} / {accuracy:.3f}"
            rows.append(row)
    print_table("Gap reached / test gap / test accuracy", rows)


def fairlearn_row(task: tasks.Task, constraint: str) -> dict[str, Any]:
    from fairlearn import reductions
    from fairlearn.postprocessing import ThresholdOptimizer

    moment, parity, strata = IN_FAIRLEARN[constraint]
    # fairlearn bounds each group's distance from the overall rate. For two groups, this is the
    # bound that allows the same gap between them. Equalized odds has one bound for both rates, so
    # it allows that gap in one, and somewhat more in the other.
    shares = [np.mean(task.groups[np.isin(task.y, labels)]) for labels in strata]
    bound = FAIRLEARN_GAP * max(max(share, 1 - share) for share in shares)
    learner = LogisticRegression(max_iter=1000)
    ours = FairLogisticRegression(constraint=constraint, max_gap=FAIRLEARN_GAP)
    reduction = reductions.ExponentiatedGradient(
        learner, getattr(reductions, moment)(difference_bound=bound)
    )
    thresholds = ThresholdOptimizer(estimator=learner, constraints=parity)
    row: dict[str, Any] = {"task": task.name}
    for name, model, arguments in (
        ("ours", ours, {}),
        ("reduction", reduction, {"random_state": 0}),
        ("thresholds", thresholds, {"random_state": 0, "sensitive_features": task.groups_test}),
    ):
        fit = partial(model.fit, task.X, task.y, sensitive_features=task.groups)
        row[f"{name}, s"] = best_seconds(fit, 3) if model is ours else seconds_of(fit)
        gap, accuracy = held_out_figures(task, model.predict(task.X_test, **arguments), constraint)
        row[f"{name} gap"], row[f"{name} accuracy"] = f"{gap:.3f}", f"{accuracy:.4f}"
    lead = float(row["ours accuracy"]) - float(row["reduction accuracy"])
    return {
        **row,
        "reduction / ours": row["reduction, s"] / row["ours, s"],
        "accuracy, ours - reduction": f"{lead:.4f}",
    }


def mean_and_worst(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    means: dict[str, Any] = {"task": "mean"}
    worst: dict[str, Any] = {"task": "worst"}
    for column in list(rows[0])[1:]:
        values = [float(row[column]) for row in rows]
        extreme = max(values) if column.endswith((", s", "gap")) else min(values)
        if isinstance(rows[0][column], float):
            means[column], worst[column] = geometric_mean(values), extreme
        else:
            means[column], worst[column] = f"{mean(values):.4f}", f"{extreme:.4f}"
    return [means, worst]


def compare_with_fairlearn(names: list[str], criteria: list[str]) -> None:
    rows: dict[str, list[dict[str, Any]]] = {constraint: [] for constraint in criteria}
    for task in (getattr(tasks, name)() for name in names):
        for constraint, found in rows.items():
            found.append(fairlearn_row(task, constraint))
    print(
        f"\nmax_gap={FAIRLEARN_GAP} beside ExponentiatedGradient and ThresholdOptimizer, on test "
        "rows. Means of times and of their ratios are geometric."
    )
    for constraint, found in rows.items():
        print_table(constraint, [*found, *mean_and_worst(found)])
    if len(rows) > 1:
        print_table("All criteria", mean_and_worst([row for each in rows.values() for row in each]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["gaps", "fairlearn"], nargs="?", default="gaps")
    parser.add_argument(
        "--tasks", nargs="+", default=["compas", "adult", "adult_categorical", "census"]
    )
    parser.add_argument(
        "--criteria",
        nargs="+",
        choices=list(IN_FAIRLEARN),
        default=list(IN_FAIRLEARN),
        help="those to compare with fairlearn",
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    print(describe_machine(execution().threads))
    if arguments.part == "gaps":
        show_gaps(arguments.tasks)
    else:
        compare_with_fairlearn(arguments.tasks, arguments.criteria)


if __name__ == "__main__":
    main()
