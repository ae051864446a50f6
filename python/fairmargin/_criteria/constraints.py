"""Translates a criterion into linear constraints on scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairmargin._base.arrays import Codes, FloatArray, Mask
from fairmargin._base.parameters import check_flag
from fairmargin._criteria.rates import spread, stratum_rates
from fairmargin._criteria.strata import Stratum, strata_of
from fairmargin._data.groups import HANDFUL, Groups
from fairmargin._data.sample import Sample
from fairmargin._warnings import warn_caller


@dataclass(frozen=True, eq=False)
class Band:
    """The groups of one partition that are compared within one stratum."""

    stratum: Stratum
    groups: Groups
    codes: Codes
    #: How many compared rows each of them has, whatever their weights.
    sizes: Codes

    def describe_small_groups(self, enough_rows: float) -> str:
        is_small = self.sizes < enough_rows
        if not is_small.any():
            return ""
        counts = " to ".join(
            f"{n:.0f}" for n in np.unique(np.quantile(self.sizes[is_small], [0, 1]))
        )
        return (
            f"There are few {self.stratum.rows_name} in "
            f"{self.groups.describe(self.codes[is_small])}: only {counts}."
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
    coefficients: FloatArray
    band_starts: NDArray[np.int64]
    #: What the bands stand for, for messages. A block's part of the constraints has none.
    bands: tuple[Band, ...] = ()

    def describe_small_groups(self, enough_rows: float) -> str:
        """Name the groups with fewer compared rows. The text is empty if there are none."""
        return " ".join(filter(None, (b.describe_small_groups(enough_rows) for b in self.bands)))

    def on_rows(self, span: slice) -> "Constraints":
        """Return the entries on a run of rows, renumbered from 0. All the columns stay."""
        kept = np.flatnonzero((span.start <= self.rows) & (self.rows < span.stop))
        starts = np.searchsorted(kept, self.starts).astype(np.int64)
        return Constraints(
            starts, self.rows[kept] - span.start, self.coefficients[kept], self.band_starts
        )

    def gap(self, tables: dict[Groups, FloatArray]) -> float:
        """Return the widest spread of any band's rates, or NaN if there are no bands."""
        spreads = [spread(stratum_rates(tables[band.groups], band.stratum)) for band in self.bands]
        return max(spreads, default=np.nan)


def build_constraints(
    constraint: str | None, sample: Sample, intersect: bool = True
) -> Constraints:
    """Build one band for each stratum, or for each stratum and column if not `intersect`."""
    strata = () if constraint is None else strata_of(constraint)
    if strata and sample.groups is None:
        warn_caller(
            f"constraint={constraint!r} has no effect, because fit got no sensitive_features. "
            "Pass them, or set constraint=None."
        )
    partitions = sample.partitions(check_flag("intersect", intersect))
    cells: list[Codes] = []
    bands: list[Band] = []
    for stratum in strata if partitions else ():
        rows = np.flatnonzero(stratum.contains(sample.is_positive) & sample.is_present)
        for groups in partitions:
            if members := _members(stratum, rows, groups, sample.is_present):
                sizes = [sample.count_rows(each) for each in members.values()]
                bands.append(Band(stratum, groups, np.array(list(members)), np.array(sizes)))
                # Ordered by first row, so that the solver's input does not depend on the names.
                cells += sorted(members.values(), key=lambda cell: int(cell[0]))
    weights = [sample.weights[cell] for cell in cells]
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


def _members(stratum: Stratum, rows: Codes, groups: Groups, has_weight: Mask) -> dict[int, Codes]:
    """Split a stratum's rows by group; return nothing if there is nothing to compare."""
    cells = _split_by_code(rows, groups.codes[rows], len(groups.names))
    occupied = [code for code, cell in enumerate(cells) if len(cell)]
    absent = ""
    if len(occupied) < len(cells):
        # A group whose rows all weigh 0 is not in the data at all, and needs no warning.
        sizes = np.bincount(groups.codes[has_weight], minlength=len(cells))
        if codes := [code for code, cell in enumerate(cells) if sizes[code] and not len(cell)]:
            absent = f"There are no {stratum.rows_name} in {groups.describe(codes)}. "
    if len(occupied) < 2:
        only = f" (only {groups.describe(occupied)})" if occupied else ""
        warn_caller(
            f"{absent}Fewer than two groups have {stratum.rows_name}{only}, so the "
            f"{stratum.rate_name} is not constrained."
        )
        return {}
    if absent:
        warn_caller(f"{absent}The {stratum.rate_name} is constrained among the other groups only.")
    return {code: cells[code] for code in occupied}


def _split_by_code(rows: Codes, codes: Codes, n_codes: int) -> list[Codes]:
    if n_codes <= 4:
        return [rows.compress(codes == code) for code in range(n_codes)]
    # NumPy's stable sort of 16-bit integers is a radix sort, which takes linear time.
    order = np.argsort(codes.astype(np.uint16), kind="stable")
    return np.split(rows[order], np.cumsum(np.bincount(codes, minlength=n_codes))[:-1])


def _concatenate(parts: Sequence[NDArray[Any]], dtype: type) -> NDArray[Any]:
    return np.concatenate(parts, dtype=dtype) if parts else np.empty(0, dtype=dtype)
