"""Markdown tables of test results. An entry is a mean over seeds, and ± its standard deviation."""

from collections.abc import Callable, Sequence
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from fbi.trials import Trial
from harness import markdown_table


def comparison_table(trials: Sequence[Trial]) -> str:
    """One case: a row for each method."""
    problem = trials[0].case.problem
    rows = []
    for trial, score in zip(trials, _scores(trials, _spread), strict=True):
        row = {trial.case.name: trial.method.name}
        for name, heading in problem.measures.items():
            row[heading] = score if name == problem.score else _mean(trial.tuned(name))
        if trial.method.grid:
            row["Median choice"] = f"{trial.method.strength} = {_median_strength(trial):g}"
            row["At edge"] = _edge_count([trial])
        rows.append(row)
    return markdown_table(rows)


def family_table(comparisons: Sequence[Sequence[Trial]]) -> str:
    """Several cases of one problem: a row of scores for each case."""
    names = [trial.method.name for trial in comparisons[0]]
    rows = [
        {"Ceiling, K": trials[0].case.name} | dict(zip(names, _scores(trials, _mean), strict=True))
        for trials in comparisons
    ]
    means, edges = {"Ceiling, K": "Mean"}, {"Ceiling, K": "At edge"}
    for name, trials in zip(names, zip(*comparisons, strict=True), strict=True):
        means[name] = f"{np.mean([_score(trial) for trial in trials]):.3f}"
        if trials[0].method.grid:
            edges[name] = _edge_count(trials)
    return markdown_table([*rows, means, edges])


def fixed_xi_table(
    lines: Sequence[tuple[str, Sequence[Trial], str]], shown: Sequence[float]
) -> str:
    """FBI at fixed values of xi, and tuned. A line is a name, trials to average, and a measure."""
    rows = []
    for name, trials, measure in lines:
        curve = np.mean([trial.test[measure] for trial in trials], axis=(0, 2))
        at_xi = dict(zip(trials[0].method.grid["xi"], curve, strict=True))
        row = {"Task": name, "Measure": trials[0].case.problem.measures[measure]}
        row |= {f"ξ = {xi:g}": f"{at_xi[xi]:.3f}" for xi in shown}
        rows.append(row | {"Tuned": f"{np.mean([trial.tuned(measure) for trial in trials]):.3f}"})
    return markdown_table(rows)


def _scores(trials: Sequence[Trial], show: Callable[[NDArray[np.float64]], str]) -> list[str]:
    """Bold unless a method trails the best by over two standard errors of their difference."""
    scores = [_score(trial) for trial in trials]
    best = max(scores, key=np.mean)
    cells = []
    for score in scores:
        lag = best - score
        is_level = lag.mean() <= 2 * lag.std(ddof=1) / len(lag) ** 0.5
        cells.append(f"**{show(score)}**" if is_level else show(score))
    return cells


def _score(trial: Trial) -> NDArray[np.float64]:
    return trial.tuned(trial.case.problem.score)


def _mean(values: NDArray[np.float64]) -> str:
    return f"{values.mean():.3f}"


def _spread(values: NDArray[np.float64]) -> str:
    return f"{values.mean():.3f} ± {values.std(ddof=1):.3f}"


def _median_strength(trial: Trial) -> float:
    return median_low(setting[trial.method.strength] for setting in trial.chosen_settings)


def _edge_count(trials: Sequence[Trial]) -> str:
    flags = [trial.method.is_at_edge(each) for trial in trials for each in trial.chosen_settings]
    return f"{sum(flags)}/{len(flags)}"
