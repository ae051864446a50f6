"""Turns a search's measurements into `cv_results_`."""

from collections import Counter
from numbers import Real
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from fairmargin._base.arrays import Codes, FloatArray, Mask
from fairmargin._data.sample import Sample
from fairmargin._warnings import warn_caller
from fairmargin.selection._evaluate import Measurement
from fairmargin.selection._gap_metrics import GapMetric, Skill
from fairmargin.selection._rules import fold_means, fold_values

#: Less is taken for chance.
_LEAST_SKILL = 0.01


def parameter_columns(candidates: list[dict[str, Any]]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for name in sorted({name for candidate in candidates for name in candidate}):
        values = {index: each[name] for index, each in enumerate(candidates) if name in each}
        is_numeric = all(isinstance(value, Real) for value in values.values())
        dtype = np.array(list(values.values())).dtype if is_numeric else object
        column = np.ma.MaskedArray(np.zeros(len(candidates), dtype=dtype), mask=True)
        for index, value in values.items():
            column[index] = value
        columns[f"param_{name}"] = column
    return {**columns, "params": candidates}


def has_failed(row: list[Measurement]) -> bool:
    """Whether a candidate failed in any fold. It then has no gap, and cannot be chosen."""
    return not all(each.is_complete for each in row)


def pooled_tables(row: list[Measurement]) -> list[FloatArray]:
    """Add up a candidate's tables over the folds."""
    return [np.sum(tables, axis=0) for tables in zip(*(each.tables for each in row), strict=True)]


def pooled_overall(row: list[Measurement]) -> FloatArray:
    table: FloatArray = np.sum([each.overall for each in row], axis=0)
    return table


def outclassed(grid: list[list[Measurement]], gap_metric: GapMetric) -> Mask:
    """Return which candidates are nearly constant, while another is not or has twice the skill.

    A constant has no gap, and where a class is rare it is nearly as accurate as the best.
    """
    skills = [
        Skill(0, True) if has_failed(row) else gap_metric.skill(pooled_overall(row)) for row in grid
    ]
    values, is_near_constant = map(np.array, zip(*skills, strict=True))
    if not is_near_constant.all():
        return is_near_constant
    return np.asarray((values < values.max() / 2) & (values.max() > _LEAST_SKILL))


def report_failures(grid: list[list[Measurement]], error_score: float | None) -> None:
    errors = Counter(each.fit_error for row in grid for each in row if each.fit_error)
    n_fits = sum(map(len, grid))
    details = "Set error_score='raise' for a traceback." + "".join(
        f"\n{count} fits failed with {error}" for error, count in errors.items()
    )
    if errors.total() == n_fits:
        raise ValueError(f"All the {n_fits} fits failed. {details}")
    if all(map(has_failed, grid)):
        raise ValueError(f"Every candidate failed in some fold, so none can be chosen. {details}")
    if errors:
        warn_caller(
            f"{errors.total()} fits failed out of a total of {n_fits}. Their scores are set to "
            f"{error_score}, and their candidates cannot be chosen. {details}",
            FitFailedWarning,
        )


def measured_columns(
    grid: list[list[Measurement]], metrics: list[str], gap_metric: GapMetric
) -> dict[str, Any]:
    """Summarise `grid[candidate][fold]`."""
    columns: dict[str, Any] = {}
    for name in ("fit_time", "score_time"):
        times = np.array([[getattr(each, name) for each in row] for row in grid])
        columns |= {f"mean_{name}": times.mean(axis=1), f"std_{name}": times.std(axis=1)}
    scores = np.array([[each.scores for each in row] for row in grid])
    for position, name in enumerate(metrics):
        columns |= _metric_columns(name, scores[:, :, position], best_sign=1)
    gaps = np.array([[gap_metric.gap(each.tables) for each in row] for row in grid])
    gaps[list(map(has_failed, grid))] = np.nan
    return columns | _metric_columns("gap", gaps, best_sign=-1)


def pooled_columns(
    grid: list[list[Measurement]], gap_metric: GapMetric, sample: Sample, test_folds: list[Codes]
) -> dict[str, Any]:
    """Measure each candidate's gap on all folds' predictions together, with an interval.

    A fold's gap is noisy and never negative, so the mean of those overstates a small gap.
    """
    estimates = np.full((len(grid), 3), np.nan)
    if sample.groups is not None:
        estimate_gap = gap_metric.estimator(sample, test_folds)
        for estimate, row in zip(estimates, grid, strict=True):
            if not has_failed(row):
                estimate[:] = estimate_gap(pooled_tables(row))
    names = ("pooled_test_gap", "pooled_test_gap_low", "pooled_test_gap_high")
    return dict(zip(names, estimates.T.copy(), strict=True))


def _metric_columns(name: str, values: FloatArray, best_sign: int) -> dict[str, Any]:
    columns: dict[str, Any] = {
        f"split{fold}_test_{name}": column.copy() for fold, column in enumerate(values.T)
    }
    defined = fold_values(columns, name)
    means = fold_means(defined)
    columns[f"mean_test_{name}"] = means
    columns[f"std_test_{name}"] = np.sqrt(fold_means((defined - means[:, np.newaxis]) ** 2))
    badness = np.where(np.isnan(means), np.inf, -best_sign * means)
    columns[f"rank_test_{name}"] = rankdata(badness, method="min").astype(np.int32)
    return columns
