"""Rules that pick one candidate from a search's `cv_results_`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from fairmargin._base.arrays import FloatArray, Mask
from fairmargin._base.parameters import check_max_gap, check_number
from fairmargin._base.state import public
from fairmargin._stats.rates import share
from fairmargin._warnings import warn_caller

# Means of the same fractions, added in another order, must tie.
_ROUNDING = 1e-12


@public("fairmargin.selection")
@dataclass(frozen=True)
class FairestNearBest:
    """The NVP rule of Donini et al. (2018): the smallest mean gap among the well-scoring.

    Pass it as `refit` to `FairSearchCV` or to one of scikit-learn's searches. Ties go to the
    higher score, then to the earlier candidate.

    Parameters
    ----------
    fraction : float, default=0.9
        Candidates need this share of the best score. If that is negative, as losses are, they
        may fall short of it by `1 - fraction` of its size.
    score, gap : str, default="score" and "gap"
        The names of the two metrics in the search's `scoring`. The gap's sign is ignored.
    """

    fraction: float = 0.9
    _: KW_ONLY
    score: str = "score"
    gap: str = "gap"

    def __post_init__(self) -> None:
        if check_number("fraction", self.fraction, at_least=0) > 1:
            raise ValueError(f"fraction must be at most 1, not {self.fraction!r}.")

    def __call__(self, cv_results: Mapping[str, Any]) -> int:
        scores = fold_means(fold_values(cv_results, self.score))
        gaps = _mean_gaps(cv_results, self.gap)
        known = _comparable(scores, gaps)
        if not known.any():
            return _best_without_gaps(scores)
        best = scores[known].max()
        is_near = scores >= best - (1 - self.fraction) * abs(best) - _ROUNDING
        return first_best(known & is_near, -gaps, scores)


@public("fairmargin.selection")
@dataclass(frozen=True)
class BestWithinGap:
    """The best score among the candidates whose validation gap is at most `max_gap`.

    Pass it as `refit` to `FairSearchCV` or to one of scikit-learn's searches. It reads the gap of
    the pooled folds if the search has it, and otherwise the mean of the folds' gaps. If no
    candidate meets the bound, it warns and picks the smallest gap.

    Parameters
    ----------
    max_gap : float
        The bound, as a difference of rates: 0.02 is two percentage points.
    score, gap : str, default="score" and "gap"
        The names of the two metrics in the search's `scoring`. The gap's sign is ignored.
    """

    max_gap: float
    _: KW_ONLY
    score: str = "score"
    gap: str = "gap"

    def __post_init__(self) -> None:
        check_max_gap(self.max_gap)

    def __call__(self, cv_results: Mapping[str, Any]) -> int:
        scores = fold_means(fold_values(cv_results, self.score))
        if (pooled := cv_results.get(f"pooled_test_{self.gap}")) is not None:
            gaps = np.asarray(pooled, dtype=np.float64)
        else:
            gaps = _mean_gaps(cv_results, self.gap)
        known = _comparable(scores, gaps)
        if not known.any():
            return _best_without_gaps(scores)
        if (within := known & is_within(gaps, self.max_gap)).any():
            return first_best(within, scores, -gaps)
        index = first_best(known, -gaps, scores)
        warn_caller(
            f"No candidate has a validation gap within max_gap={self.max_gap:g}. The one with the "
            f"smallest gap, {gaps[index]:.3g}, was chosen."
        )
        return index


class BestWithinUnits(BestWithinGap):
    """The same for a regression, whose gap has no upper limit."""

    def __post_init__(self) -> None:
        check_number("max_gap", self.max_gap, at_least=0)


def fold_values(cv_results: Mapping[str, Any], metric: str) -> FloatArray:
    """Return `values[candidate, fold]`, without the folds on which no candidate has a value."""
    columns: list[Any] = []
    while (key := f"split{len(columns)}_test_{metric}") in cv_results:
        columns.append(cv_results[key])
    if not columns:
        prefix = "split0_test_"
        names = [key.removeprefix(prefix) for key in cv_results if key.startswith(prefix)]
        raise ValueError(
            f"The search has no metric {metric!r}, only {names}. Give it scoring={{'score': "
            "'accuracy', 'gap': fairness_scorer()}, or pass your own names as score= and gap=."
        )
    values = np.column_stack(columns).astype(np.float64)
    return values[:, ~np.isnan(values).all(axis=0)]


def fold_means(values: FloatArray) -> FloatArray:
    """Average `fold_values`. A candidate that lacks a fold which others have gets NaN."""
    return share(values.sum(axis=1), np.full(len(values), float(values.shape[1])))


def _mean_gaps(cv_results: Mapping[str, Any], metric: str) -> FloatArray:
    # `fairness_scorer` gives minus the gap.
    return fold_means(np.abs(fold_values(cv_results, metric)))


def _comparable(scores: FloatArray, gaps: FloatArray) -> Mask:
    known: Mask = np.isfinite(scores) & np.isfinite(gaps)
    return known


def is_within(gaps: FloatArray | float, max_gap: float) -> Mask:
    return np.asarray(gaps <= max_gap + _ROUNDING)


def scored(scores: FloatArray) -> Mask:
    """Return which candidates have a score to be chosen by. Some must."""
    known: Mask = np.isfinite(scores)
    if not known.any():
        raise ValueError("No candidate has a finite validation score, so none can be chosen.")
    return known


def _best_without_gaps(scores: FloatArray) -> int:
    eligible = scored(scores)
    warn_caller(
        "No candidate has a validation gap, so the best score was chosen with no regard to "
        "fairness. A gap needs sensitive_features, and two groups' rates in a validation fold."
    )
    return first_best(eligible, scores)


def first_best(eligible: Mask, *merits: FloatArray) -> int:
    for merit in merits:
        eligible = eligible & (merit >= merit[eligible].max() - _ROUNDING)
    return int(eligible.argmax())
