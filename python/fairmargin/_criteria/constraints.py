"""The fairness criteria, and their translation into linear constraints on scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairmargin._data.groups import Groups
from fairmargin._warnings import warn_caller

_MAX_NAMES_SHOWN = 10
#: A rate over fewer rows than this says next to nothing.
HANDFUL = 10


@dataclass(frozen=True)
class Stratum:
    """A set of rows, chosen by label, within which a criterion compares the groups."""

    #: The labels that it covers: 0 for negative, 1 for positive.
    labels: tuple[int, ...]
    rows_name: str
    #: What the share of its rows that are predicted positive is called.
    rate_name: str

    def contains(self, is_positive: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return a mask of the stratum's rows."""
        if len(self.labels) == 2:
            return np.ones_like(is_positive)
        return is_positive if self.labels == (1,) else ~is_positive


POSITIVES = Stratum((1,), "positive rows", "true positive rate")
NEGATIVES = Stratum((0,), "negative rows", "false positive rate")
ALL_ROWS = Stratum((0, 1), "rows", "selection rate")

CRITERIA: dict[str, tuple[Stratum, ...]] = {
    "equal_opportunity": (POSITIVES,),
    "predictive_equality": (NEGATIVES,),
    "equalized_odds": (POSITIVES, NEGATIVES),
    "demographic_parity": (ALL_ROWS,),
}


@dataclass(frozen=True, eq=False)
class Band:
    """The groups of one partition that are compared within one stratum."""

    stratum: Stratum
    groups: Groups
    codes: NDArray[np.intp]
    #: How many compared rows each of them has, whatever their weights.
    sizes: NDArray[np.float64]

    def describe_small_groups(self, enough_rows: float) -> str:
        is_small = self.sizes < enough_rows
        if not is_small.any():
            return ""
        counts = " to ".join(
            f"{n:.0f}" for n in np.unique(np.quantile(self.sizes[is_small], [0, 1]))
        )
        return (
            f"There are few {self.stratum.rows_name} in "
            f"{describe_groups(self.groups, self.codes[is_small])}: only {counts}."
        )


@dataclass(frozen=True, eq=False)
class Constraints:
    """A sparse matrix, stored by columns, whose product with the scores is each group's mean.

    Column j has `coefficients[k]` on `rows[k]`, for k from `starts[j]` up to `starts[j + 1]`,
    with rows ascending. Band b is the columns from `band_starts[b]` up to `band_starts[b + 1]`,
    whose means must lie within epsilon of each other.
    """

    starts: NDArray[np.int64]
    rows: NDArray[np.int64]
    coefficients: NDArray[np.float64]
    band_starts: NDArray[np.int64]
    #: What the bands stand for, for messages. A block's part of the constraints has none.
    bands: tuple[Band, ...] = ()

    def describe_small_groups(self, enough_rows: float) -> str:
        """Name the groups with fewer compared rows. The text is empty if there are none."""
        return " ".join(filter(None, (b.describe_small_groups(enough_rows) for b in self.bands)))

    def means(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Return each column's mean of `values`, which has one entry for each row."""
        return np.add.reduceat(self.coefficients * values[self.rows], self.starts[:-1])

    def on_rows(self, span: slice) -> "Constraints":
        """Return the entries on a run of rows, renumbered from 0. All the columns stay."""
        kept = np.flatnonzero((span.start <= self.rows) & (self.rows < span.stop))
        starts = np.searchsorted(kept, self.starts).astype(np.int64)
        return Constraints(
            starts, self.rows[kept] - span.start, self.coefficients[kept], self.band_starts
        )

    def widest_band(self, values: NDArray[Any]) -> float:
        """Return the largest max - min of any band's means, or NaN if there are no bands."""
        if not len(self.rows):
            return float("nan")
        means, firsts = self.means(values), self.band_starts[:-1]
        return float(
            np.max(np.maximum.reduceat(means, firsts) - np.minimum.reduceat(means, firsts))
        )


def strata_of(constraint: object) -> tuple[Stratum, ...]:
    """Look a criterion up by name."""
    if not isinstance(constraint, str) or constraint not in CRITERIA:
        raise ValueError(f"Unknown constraint {constraint!r}; the criteria are {list(CRITERIA)}.")
    return CRITERIA[constraint]


def describe_groups(groups: Groups, codes: Sequence[int] | NDArray[np.intp]) -> str:
    """Name some groups in a message."""
    text = ", ".join(repr(groups.names[code]) for code in codes[:_MAX_NAMES_SHOWN])
    if len(codes) > _MAX_NAMES_SHOWN:
        text += f" and {len(codes) - _MAX_NAMES_SHOWN} more"
    column = f" of {groups.title}" if groups.title else ""
    return f"{'group' if len(codes) == 1 else 'groups'} {text}{column}"


def build_constraints(
    constraint: str | None,
    is_positive: NDArray[np.bool_],
    sample_weight: NDArray[np.float64],
    groups: Groups | None,
    *,
    intersect: bool = True,
    row_counts: NDArray[np.intp] | None = None,
) -> Constraints:
    """Build one band for each stratum, or for each stratum and column if not `intersect`.

    `row_counts` says how many rows each entry stands for, where that is not one.
    """
    strata = () if constraint is None else strata_of(constraint)
    cells: list[NDArray[np.intp]] = []
    bands: list[Band] = []
    if groups is not None:
        has_weight = sample_weight > 0
        for stratum in strata:
            rows = np.flatnonzero(stratum.contains(is_positive) & has_weight)
            for partition in groups.partitions(intersect):
                if band := _band(stratum, rows, partition, has_weight):
                    cells += band
                    codes = partition.codes[[cell[0] for cell in band]]
                    sizes = [len(c) if row_counts is None else row_counts[c].sum() for c in band]
                    order = np.argsort(codes)
                    bands.append(
                        Band(stratum, partition, codes[order], np.array(sizes, float)[order])
                    )
    elif strata:
        warn_caller(
            f"constraint={constraint!r} has no effect, because fit got no sensitive_features. "
            "Pass them, or set constraint=None."
        )
    weights = [sample_weight[cell] for cell in cells]
    constraints = Constraints(
        starts=np.cumsum([0, *map(len, cells)], dtype=np.int64),
        rows=_concatenate(cells, np.int64),
        coefficients=_concatenate([weight / weight.sum() for weight in weights], np.float64),
        band_starts=np.cumsum([0, *(len(band.codes) for band in bands)], dtype=np.int64),
        bands=tuple(bands),
    )
    if small := constraints.describe_small_groups(HANDFUL):
        warn_caller(
            f"{small} So few rows say next to nothing about a group, yet the whole model is bent "
            "to fit them. Check for a misspelt name, and merge or drop such groups."
        )
    return constraints


def _band(
    stratum: Stratum, rows: NDArray[np.intp], groups: Groups, has_weight: NDArray[np.bool_]
) -> list[NDArray[np.intp]]:
    """Split a stratum's rows by group; return nothing if there is nothing to compare."""
    cells = _split_by_code(rows, groups.codes[rows], len(groups.names))
    occupied = [code for code, cell in enumerate(cells) if len(cell)]
    absent = ""
    if len(occupied) < len(cells):
        # A group whose rows all weigh 0 is not in the data at all, and needs no warning.
        sizes = np.bincount(groups.codes[has_weight], minlength=len(cells))
        if codes := [code for code, cell in enumerate(cells) if sizes[code] and not len(cell)]:
            absent = f"There are no {stratum.rows_name} in {describe_groups(groups, codes)}. "
    if len(occupied) < 2:
        only = f" (only {describe_groups(groups, occupied)})" if occupied else ""
        warn_caller(
            f"{absent}Fewer than two groups have {stratum.rows_name}{only}, so the "
            f"{stratum.rate_name} is not constrained."
        )
        return []
    if absent:
        warn_caller(f"{absent}The {stratum.rate_name} is constrained among the other groups only.")
    # Ordered by first row, so that the solver's input does not depend on the groups' names.
    return sorted((cells[code] for code in occupied), key=lambda cell: int(cell[0]))


def _split_by_code(
    rows: NDArray[np.intp], codes: NDArray[np.intp], n_codes: int
) -> list[NDArray[np.intp]]:
    if n_codes <= 4:
        return [rows.compress(codes == code) for code in range(n_codes)]
    # NumPy's stable sort of 16-bit integers is a radix sort, which takes linear time.
    order = np.argsort(codes.astype(np.uint16), kind="stable")
    return np.split(rows[order], np.cumsum(np.bincount(codes, minlength=n_codes))[:-1])


def _concatenate(parts: Sequence[NDArray[Any]], dtype: type) -> NDArray[Any]:
    return np.concatenate(parts, dtype=dtype) if parts else np.empty(0, dtype=dtype)
