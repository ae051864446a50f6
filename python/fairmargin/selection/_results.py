"""Turns a search's measurements into `cv_results_`."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._criteria.estimated import EstimatedRates
from fairmargin._criteria.rates import Criterion, share, stratum_counts
from fairmargin._criteria.strata import Stratum
from fairmargin._data.sample import Sample
from fairmargin._warnings import warn_caller
from fairmargin.metrics._intervals import AnyRates, Rates, estimate_gap
from fairmargin.selection._evaluate import Measurement
from fairmargin.selection._rules import fold_means, fold_values

_CONFIDENCE = 0.95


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
    """Add up a candidate's count tables over the folds, for each partition."""
    return [np.sum(tables, axis=0) for tables in zip(*(each.tables for each in row), strict=True)]


def pooled_overall(row: list[Measurement]) -> FloatArray:
    table: FloatArray = np.sum([each.overall for each in row], axis=0)
    return table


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
    grid: list[list[Measurement]], metrics: list[str], criterion: Criterion
) -> dict[str, Any]:
    """Summarise `grid[candidate][fold]`."""
    columns: dict[str, Any] = {}
    for name in ("fit_time", "score_time"):
        times = np.array([[getattr(each, name) for each in row] for row in grid])
        columns |= {f"mean_{name}": times.mean(axis=1), f"std_{name}": times.std(axis=1)}
    scores = np.array([[each.scores for each in row] for row in grid])
    for position, name in enumerate(metrics):
        columns |= _metric_columns(name, scores[:, :, position], best_sign=1)
    gaps = np.array([[criterion.gap(each.tables) for each in row] for row in grid])
    gaps[list(map(has_failed, grid))] = np.nan
    return columns | _metric_columns("gap", gaps, best_sign=-1)


def pooled_columns(
    grid: list[list[Measurement]], criterion: Criterion, sample: Sample, test_folds: list[Codes]
) -> dict[str, Any]:
    """Measure each candidate's gap on all folds' predictions together, with an interval.

    A fold's gap is noisy and never negative, so the mean of those overstates a small gap.
    """
    estimates = np.full((len(grid), 3), np.nan)
    if sample.groups is not None:
        with_noise = _noise_model(criterion, sample, test_folds)
        for estimate, row in zip(estimates, grid, strict=True):
            if not has_failed(row):
                rates = with_noise(criterion.rates(pooled_tables(row)))
                estimate[:] = estimate_gap(rates, _CONFIDENCE)
    names = ("pooled_test_gap", "pooled_test_gap_low", "pooled_test_gap_high")
    return dict(zip(names, estimates.T.copy(), strict=True))


def _noise_model(
    criterion: Criterion, sample: Sample, test_folds: list[Codes]
) -> Callable[[list[FloatArray]], list[AnyRates]]:
    """Return what adds their noise to the groups' pooled rates, in each partition and stratum."""
    # A row that several folds validate on is still one row: Kish's effective size allows for it.
    repeats = np.bincount(np.concatenate(test_folds), minlength=len(sample.weights))
    unit = sample.weights.max()
    weights = repeats * (sample.weights / unit)
    are_counts = sample.has_whole_weights
    squares = weights * repeats / unit if are_counts else weights**2

    if sample.groups is not None and (proxy := sample.groups.proxy) is not None:

        def estimated(rates: FloatArray, stratum: Stratum) -> EstimatedRates:
            rows = stratum.contains(sample.is_positive)
            # The folds keep no predictions, so a row's chance of selection stands in.
            chances = proxy.probabilities @ np.nan_to_num(rates)
            noise = EstimatedRates.of(proxy.membership, chances, weights * rows, squares * rows)
            return replace(noise, values=rates)

        return lambda rates: list(map(estimated, rates, criterion.strata))

    def totals(values: FloatArray) -> list[FloatArray]:
        tables = criterion.tables(sample, False, values)
        return [stratum_counts(table, s).sum(axis=1) for table in tables for s in criterion.strata]

    sizes = [share(a**2, b) for a, b in zip(totals(weights), totals(squares), strict=True)]
    return lambda rates: list(map(Rates, rates, sizes))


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
