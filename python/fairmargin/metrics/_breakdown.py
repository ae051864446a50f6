"""Each sensitive column alone and their intersections, against a reference and an incumbent."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from fairmargin._base.arrays import FloatArray, Mask
from fairmargin._data.groups import Groups, column_titles
from fairmargin._data.sample import Sample
from fairmargin._stats.bands import Band, group_bands
from fairmargin._stats.exact import ordered_pairs
from fairmargin._stats.intervals import RateBounds, estimate_gap, estimate_ratio
from fairmargin._stats.rate_table import RateTable, as_rows, with_interval
from fairmargin._stats.rates import share
from fairmargin._stats.strata import ALL_ROWS, STRATA
from fairmargin.metrics._incumbent import Changes
from fairmargin.metrics._result import Breakdown

#: A group of fewer rows has the highest or the lowest rate too often by luck.
_ROWS_OF_A_LARGE_GROUP = 30


class Partition(NamedTuple):
    title: str
    #: Which groups fit `reference_group`: all, if it names none.
    may_be_reference: Mask


class Comparison(NamedTuple):
    """What the report compares the groups with, and how."""

    #: Each sensitive column, and then their intersections.
    partitions: dict[Groups, Partition]
    min_group_size: int
    weights_are_counts: bool
    confidence: float

    def selection_band(self, sample: Sample, groups: Groups) -> Band:
        """Return the groups that a rule on selection rates would compare."""
        (band,) = group_bands(
            [ALL_ROWS],
            replace(sample, groups=groups),
            True,
            self.min_group_size,
            self.weights_are_counts,
        )
        return band


def read_partitions(
    given: Any, groups: Groups, sensitive_features: Any, intersect: bool
) -> dict[Groups, Partition]:
    """`given` is the caller's `reference_group`."""
    columns = groups.columns or (groups,)
    titles = column_titles(columns) if groups.columns else [_title_of(sensitive_features)]
    if given is None:
        values = [None] * len(titles)
    elif isinstance(given, Mapping):
        by_title = dict.fromkeys(titles) | {str(title): each for title, each in given.items()}
        values = list(by_title.values())
    else:
        values = list(given) if isinstance(given, tuple | list) else [given]
    if len(values) != len(titles):
        raise ValueError(
            f"reference_group must name a group in each of the columns {titles}, as a tuple or a "
            f"dict; got {given!r}."
        )
    partitions = {}
    for title, value, column in zip(titles, values, columns, strict=True):
        if value is not None and (np.ndim(value) or value not in column.names):
            every = column.describe(np.arange(len(column.names)))
            raise ValueError(f"reference_group {value!r} is not among {every}.")
        fits = [value is None or name == value for name in column.names]
        partitions[column] = Partition(title, np.array(fits))
    if groups.columns:
        fits = [
            all(value is None or part == value for part, value in zip(name, values, strict=True))
            for name in groups.names
        ]
        if intersect and not any(fits):
            raise ValueError(
                f"No row is in the intersection that reference_group names, {given!r}."
            )
        partitions[groups] = Partition(" / ".join(titles), np.array(fits))
    return partitions


def break_down(sample: Sample, comparison: Comparison) -> tuple[dict[str, Breakdown], list[str]]:
    """Return a breakdown for each column and then for all together, and who loses in them."""
    found = {
        title: _of_partition(sample, groups, may_be_reference, comparison)
        for groups, (title, may_be_reference) in comparison.partitions.items()
    }
    losses = [text for _, texts in found.values() for text in texts]
    return {title: breakdown for title, (breakdown, _) in found.items()}, losses


def overall_row(sample: Sample, comparison: Comparison) -> dict[str, float]:
    """Return the figures of all rows together, those of unknown group too."""
    everyone = Groups(np.zeros(len(sample.labels), dtype=np.intp), ("all",))
    return _of_partition(sample, everyone, np.ones(1, dtype=bool), comparison)[0].by_group["all"]


def _title_of(column: Any) -> str:
    named = nw.from_native(column, allow_series=True, pass_through=True)
    if isinstance(named, nw.DataFrame | nw.LazyFrame):
        return str(named.columns[0])
    return str(named.name or "group") if isinstance(named, nw.Series) else "group"


def _of_partition(
    sample: Sample, groups: Groups, may_be_reference: Mask, comparison: Comparison
) -> tuple[Breakdown, list[str]]:
    _, _, are_counts, confidence = comparison
    rate_table, tail = RateTable.of_predictions(sample, groups, are_counts), (1 - confidence) / 2
    rows, rates = groups.totals(sample.row_counts * 1.0), rate_table.rates()
    columns = {"rows": rows} | rate_table.counts()
    is_kept = np.isin(np.arange(len(rows)), comparison.selection_band(sample, groups).codes)
    selected = np.nan_to_num(rates[ALL_ROWS.key].values, nan=-1)
    place = int(np.lexsort((-selected, ~is_kept, ~may_be_reference))[0])
    precision = {"precision": rate_table.precision()} if sample.has_labels else {}
    compared = {key: rates[key] for key in STRATA if key in rates}
    for key, each in (rates | precision).items():
        columns |= with_interval(key, each.values, *each.bounds(tail))
    for key, each in compared.items():
        columns |= with_interval(f"{key}_ratio", *_ratios_to(place, each, tail))
    losses = []
    if sample.incumbent is not None:
        changes = Changes(sample, groups, rates, are_counts)
        columns |= changes.columns(tail)
        is_large = (columns["count"] if are_counts else rows) >= _ROWS_OF_A_LARGE_GROUP
        losses = list(changes.describe(is_kept & is_large, tail))
    breakdown = Breakdown(
        dict(zip(groups.names, as_rows(columns), strict=True)),
        groups.names[place],
        {key: estimate_gap([each], confidence) for key, each in compared.items()},
        {key: estimate_ratio([each], confidence) for key, each in compared.items()},
    )
    return breakdown, losses


def _ratios_to(reference: int, rates: RateBounds, tail: float) -> tuple[FloatArray, ...]:
    """Return each rate over the reference's, and the ends of that ratio's interval."""
    count, known = len(rates.values), np.flatnonzero(~np.isnan(rates.values))
    floors = np.ones((count, count))
    first, second = ordered_pairs(len(known))
    floors[known[first], known[second]] = rates.among(known).ratio_floors(tail)
    ratios = share(rates.values, np.full(count, rates.values[reference]))
    with np.errstate(divide="ignore"):
        return ratios, floors[:, reference], 1 / floors[reference]
