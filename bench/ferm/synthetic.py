"""The paper's synthetic task: error against DEO for every candidate, and the positives' scores."""

from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fairmargin.plots import GroupScoresDisplay
from ferm.methods import methods_for, run_method
from ferm.outcomes import fitted, mean_and_error, short
from ferm.output import Output
from ferm.protocol import KERNELS
from ferm.trials import Study, Trial
from ferm.validation import FAIR, most_accurate, nvp, search_svm, svm

_DRAWS = 3
_MARKERS = {
    "Naive": ("s", "C0"),
    "NVP": ("D", "C0"),
    "Hardt": ("^", "C2"),
    "Zafar": ("v", "C4"),
    "FERM": ("D", "C1"),
    "FERM, most accurate": ("s", "C1"),
    "max_gap": ("P", "C3"),
}


def run(study: Study, output: Output) -> None:
    trials = [study.synthetic_trial(seed) for seed in range(min(_DRAWS, study.protocol.repeats))]
    rows = []
    for kernel, method in product(KERNELS, ("FERM", "FERM, most accurate")):
        outcomes = [run_method(trial, kernel, method) for trial in trials]
        gaps = ", ".join(short(outcome["deo"], 3) for outcome in outcomes)
        row = {"Method": f"{KERNELS[kernel]}: {method}"}
        rows.append(row | {"Accuracy": mean_and_error(outcomes, "accuracy"), "DEO of each": gaps})
    output.table("synthetic", rows)
    trial = trials[0]
    figure = Figure(figsize=(10, 6), layout="constrained")
    upper, lower = figure.subplots(2, 2, height_ratios=(3, 2))
    for panel, kernel in zip(upper, KERNELS, strict=True):
        _draw_trade_off(panel, trial, kernel)
    upper[0].legend(fontsize="small", ncols=2)
    task = trial.task
    models = {"Naive": (None, most_accurate), "FERM": (FAIR, nvp)}
    for panel, (name, (constraint, rule)) in zip(lower, models.items(), strict=True):
        parameters = rule(search_svm(trial, "linear", constraint))
        model = fitted(svm("linear", constraint, **parameters), task)
        GroupScoresDisplay.from_estimator(
            model, task.X_test, task.y_test, sensitive_features=task.groups_test, ax=panel
        )
        panel.set_title(f"Linear, {name}: scores of the test positives")
    output.figure("synthetic", figure)


def _draw_trade_off(panel: Axes, trial: Trial, kernel: str) -> None:
    for constraint, label, colour in ((None, "SVM", "C0"), (FAIR, "FERM", "C1")):
        results = search_svm(trial, kernel, constraint)
        gaps = [values for name, values in results.items() if name.endswith("_test_gap")]
        errors = 1 - np.array(results["mean_test_score"])
        label = f"{label} candidates"
        panel.scatter(errors, np.mean(gaps, axis=0), 10, colour, alpha=0.4, label=label)
    for method in methods_for(kernel):
        outcome = run_method(trial, kernel, method)
        marker, colour = _MARKERS[method]
        point = (1 - outcome["accuracy"], outcome["deo"])
        panel.scatter(*point, 60, colour, marker=marker, edgecolors="black", label=method)
    panel.set(title=KERNELS[kernel], xlabel="Error", ylabel="DEO")
