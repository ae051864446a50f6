"""Bounds on the real gap: what they reach, and their speed beside fairlearn.

python bench/max_gap.py [gaps|fairlearn] [--tasks compas adult adult_categorical census]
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
from fairmargin.metrics import fairness_gap
from harness import best_seconds, describe_machine, print_table, seconds_of

BOUNDS = {"equal_opportunity": 0.01, "demographic_parity": 0.01, "equalized_odds": 0.03}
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
    gap = fairness_gap(
        task.y_test, predictions, sensitive_features=task.groups_test, constraint=constraint
    )
    return gap, float(np.mean(predictions == task.y_test))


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

    selection = constraint == "demographic_parity"
    moment = reductions.DemographicParity if selection else reductions.TruePositiveRateParity
    # fairlearn bounds each group's distance from the overall rate. For two groups, this is the
    # bound that allows the same gap between them.
    share = np.mean(task.groups if selection else task.groups[task.y == 1])
    bound = BOUNDS[constraint] * max(share, 1 - share)
    learner = LogisticRegression(max_iter=1000)
    ours = FairLogisticRegression(constraint=constraint, max_gap=BOUNDS[constraint])
    reduction = reductions.ExponentiatedGradient(learner, moment(difference_bound=bound))
    thresholds = ThresholdOptimizer(
        estimator=learner, constraints=constraint if selection else "true_positive_rate_parity"
    )
    row: dict[str, Any] = {"task": f"{task.name}, {constraint}"}
    for name, model, arguments in (
        ("ours", ours, {}),
        ("reduction", reduction, {"random_state": 0}),
        ("thresholds", thresholds, {"random_state": 0, "sensitive_features": task.groups_test}),
    ):
        fit = partial(model.fit, task.X, task.y, sensitive_features=task.groups)
        row[f"{name}, s"] = best_seconds(fit, 3) if model is ours else seconds_of(fit)
        gap, accuracy = held_out_figures(task, model.predict(task.X_test, **arguments), constraint)
        row[f"{name} gap"], row[f"{name} accuracy"] = f"{gap:.3f}", f"{accuracy:.4f}"
    return {**row, "reduction / ours": row["reduction, s"] / row["ours, s"]}


def compare_with_fairlearn(names: list[str]) -> None:
    rows = [
        fairlearn_row(task, constraint)
        for task in (getattr(tasks, name)() for name in names)
        for constraint in ("equal_opportunity", "demographic_parity")
    ]
    means = {
        column: f"{mean(float(row[column]) for row in rows):.4f}"
        for column in rows[0]
        if column.endswith(("gap", "accuracy"))
    }
    ratio = geometric_mean(row["reduction / ours"] for row in rows)
    print_table(
        "max_gap=0.01 beside ExponentiatedGradient and ThresholdOptimizer, on test rows",
        [*rows, {"task": "mean", **means, "reduction / ours": ratio}],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["gaps", "fairlearn"], nargs="?", default="gaps")
    parser.add_argument(
        "--tasks", nargs="+", default=["compas", "adult", "adult_categorical", "census"]
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    print(describe_machine(execution().threads))
    (show_gaps if arguments.part == "gaps" else compare_with_fairlearn)(arguments.tasks)


if __name__ == "__main__":
    main()
