"""Each sensitive column alone and their intersections, against a reference and an incumbent."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from fairmargin._base.arrays import FloatArray
from fairmargin._criteria.exact import ordered_pairs
from fairmargin._criteria.rates import share
from fairmargin._criteria.strata import ALL_ROWS, STRATA
from fairmargin._data.groups import Groups, column_titles
from fairmargin._data.sample import Sample
from fairmargin.metrics._incumbent import Changes
from fairmargin.metrics._intervals import AnyRates, estimate_gap, estimate_ratio
from fairmargin.metrics._result import Breakdown
from fairmargin.metrics._tally import Tally, as_rows, with_interval

#: A group of fewer rows has the highest or the lowest rate too often by luck.
_ROWS_OF_A_LARGE_GROUP = 30


class Comparison(NamedTuple):
    """What the report compares the groups with, and how."""

    #: For each sensitive column: its title, and its reference group or None for the default.
    references: dict[str, Any]
    min_group_size: int
    weights_are_counts: bool
    confidence: float


def read_references(given: Any, groups: Groups, sensitive_features: Any) -> dict[str, Any]:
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
    for value, column in zip(values, columns, strict=True):
        if value is not None and (np.ndim(value) or value not in column.names):
            every = column.describe(np.arange(len(column.names)))
            raise ValueError(f"reference_group {value!r} is not among {every}.")
    return dict(zip(titles, values, strict=True))


def break_down(sample: Sample, comparison: Comparison) -> tuple[dict[str, Breakdown], list[str]]:
    """Return a breakdown for each column and then for all together, and who loses in them."""
    groups, given = sample.groups, comparison.references
    assert groups is not None
    found = {
        title: _of_partition(sample, column, reference, comparison)
        for (title, reference), column in zip(
            given.items(), groups.columns or [groups], strict=True
        )
    }
    if groups.columns:
        is_given = any(each is not None for each in given.values())
        together = tuple(each.reference_group for each, _ in found.values()) if is_given else None
        found[" / ".join(given)] = _of_partition(sample, groups, together, comparison)
    losses = [text for _, texts in found.values() for text in texts]
    return {title: breakdown for title, (breakdown, _) in found.items()}, losses


def overall_row(sample: Sample, comparison: Comparison) -> dict[str, float]:
    """Return the figures of all rows together, those of unknown group too."""
    everyone = Groups(np.zeros(len(sample.labels), dtype=np.intp), ("all",))
    return _of_partition(sample, everyone, None, comparison)[0].by_group["all"]


def _title_of(column: Any) -> str:
    named = nw.from_native(column, allow_series=True, pass_through=True)
    if isinstance(named, nw.DataFrame | nw.LazyFrame):
        return str(named.columns[0])
    return str(named.name or "group") if isinstance(named, nw.Series) else "group"


def _of_partition(
    sample: Sample, groups: Groups, reference: Any, comparison: Comparison
) -> tuple[Breakdown, list[str]]:
    _, min_group_size, are_counts, confidence = comparison
    tally, tail = Tally(sample, groups, are_counts), (1 - confidence) / 2
    rows, rates = groups.totals(sample.row_counts * 1.0), tally.rates()
    columns = {"rows": rows} | tally.counts()
    is_large = (columns["count"] if are_counts else rows) >= max(
        min_group_size, _ROWS_OF_A_LARGE_GROUP
    )
    if reference is not None and reference in groups.names:
        place = groups.names.index(reference)
    else:
        selected = np.nan_to_num(rates[ALL_ROWS.key].values, nan=-1)
        place = int(np.lexsort((-selected, ~is_large))[0])
    precision = {"precision": tally.precision()} if sample.has_labels else {}
    compared = {key: rates[key] for key in STRATA if key in rates}
    for key, each in (rates | precision).items():
        columns |= with_interval(key, each.values, *each.bounds(tail))
    for key, each in compared.items():
        columns |= with_interval(f"{key}_ratio", *_ratios_to(place, each, tail))
    losses = []
    if sample.incumbent is not None:
        changes = Changes(sample, groups, rates, are_counts)
        columns |= changes.columns(tail)
        losses = list(changes.describe(is_large, tail))
    breakdown = Breakdown(
        dict(zip(groups.names, as_rows(columns), strict=True)),
        groups.names[place],
        {key: estimate_gap([each], confidence) for key, each in compared.items()},
        {key: estimate_ratio([each], confidence) for key, each in compared.items()},
    )
    return breakdown, losses


def _ratios_to(reference: int, rates: AnyRates, tail: float) -> tuple[FloatArray, ...]:
    """Return each rate over the reference's, and the ends of that ratio's interval."""
    count, known = len(rates.values), np.flatnonzero(~np.isnan(rates.values))
    floors = np.ones((count, count))
    first, second = ordered_pairs(len(known))
    floors[known[first], known[second]] = rates.among(known).ratio_floors(tail)
    ratios = share(rates.values, np.full(count, rates.values[reference]))
    with np.errstate(divide="ignore"):
        return ratios, floors[:, reference], 1 / floors[reference]
