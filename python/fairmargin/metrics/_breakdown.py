"""Each sensitive column alone and their intersections, against a reference and an incumbent."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fairmargin._base.arrays import FloatArray, Mask
from fairmargin._criteria.rates import share
from fairmargin._criteria.strata import ALL_ROWS, STRATA
from fairmargin._data.groups import Groups, column_titles
from fairmargin._data.sample import Sample
from fairmargin.metrics._intervals import UNKNOWN, AnyRates, estimate_gap, estimate_ratio
from fairmargin.metrics._result import Breakdown
from fairmargin.metrics._tally import Tally, as_rows, with_interval

#: A group of fewer rows has the highest rate by luck too often to be the default reference.
_ROWS_OF_A_REFERENCE = 30


class Comparison(NamedTuple):
    """What the report compares the groups with, and how."""

    reference_group: Any
    min_group_size: int
    weights_are_counts: bool
    confidence: float


def break_down(sample: Sample, comparison: Comparison) -> dict[str, Breakdown]:
    """Return a breakdown for each column and then, if there are several, for all together."""
    groups = sample.groups
    assert groups is not None
    titles, partitions = ["group"], [groups]
    if groups.columns:
        titles = column_titles(groups.columns)
        titles, partitions = [*titles, " / ".join(titles)], [*groups.columns, groups]
    references = _given_references(comparison.reference_group, titles, partitions)
    return {
        title: _of_partition(sample, partition, reference, comparison)
        for title, partition, reference in zip(titles, partitions, references, strict=True)
    }


def overall_row(sample: Sample, comparison: Comparison) -> dict[str, float]:
    """Return the figures of all rows together, those of unknown group too."""
    everyone = Groups(np.zeros(len(sample.labels), dtype=np.intp), ("all",))
    [row] = _of_partition(sample, everyone, 0, comparison).by_group.values()
    return {key: value for key, value in row.items() if "_ratio" not in key}


def _given_references(given: Any, titles: list[str], partitions: list[Groups]) -> list[int | None]:
    """Return the position of each partition's reference group, or None for the default."""
    n_columns = max(1, len(partitions) - 1)
    if given is None:
        return [None] * len(partitions)
    if isinstance(given, Mapping) and n_columns > 1 and {*map(str, given)} <= {*titles[:-1]}:
        by_title = {str(title): value for title, value in given.items()}
        values = [by_title.get(title) for title in titles[:-1]]
    else:
        values = list(given) if isinstance(given, tuple | list) else [given]
    if isinstance(given, Mapping) and n_columns == 1:
        values = list(given.values())
    if len(values) != n_columns or any(isinstance(each, Mapping) for each in values):
        raise ValueError(
            f"reference_group must name a group in each of the columns {titles[:n_columns]}, as a "
            f"tuple or a dict; got {given!r}."
        )
    for value, partition in zip(values, partitions, strict=False):
        if value is not None and (np.ndim(value) or value not in partition.names):
            every = partition.describe(np.arange(len(partition.names)))
            raise ValueError(f"reference_group {value!r} is not among {every}.")
    wanted = [*values, tuple(values)]
    return [
        partition.names.index(name) if name in partition.names else None
        for name, partition in zip(wanted, partitions, strict=False)
    ]


def _of_partition(
    sample: Sample, groups: Groups, reference: int | None, comparison: Comparison
) -> Breakdown:
    _, min_group_size, are_counts, confidence = comparison
    tally, tail = Tally(sample, groups, are_counts), (1 - confidence) / 2
    columns, rates = tally.counts(), tally.rates()
    if reference is None:
        counted = sample.weights if are_counts else sample.row_counts * 1.0
        is_large = groups.totals(counted) >= max(min_group_size, _ROWS_OF_A_REFERENCE)
        selected = np.nan_to_num(rates[ALL_ROWS.key].values, nan=-1)
        reference = int(np.lexsort((-selected, ~is_large))[0])
    if sample.has_labels:
        rates["precision"] = tally.precision()
    compared = {key: rates[key] for key in STRATA if key in rates}
    for key, each in rates.items():
        columns |= with_interval(key, each.values, *each.bounds(tail))
    for key, each in compared.items():
        columns |= with_interval(f"{key}_ratio", *_ratios_to(reference, each, tail))
    if sample.incumbent is not None:
        columns |= _changes(sample, groups, are_counts, tail)
    has_several = len(groups.names) > 1
    return Breakdown(
        dict(zip(groups.names, as_rows(columns), strict=True)),
        groups.names[reference],
        {
            key: estimate_gap([each], confidence) if has_several else UNKNOWN
            for key, each in compared.items()
        },
        {
            key: estimate_ratio([each], confidence) if has_several else UNKNOWN
            for key, each in compared.items()
        },
    )


def _ratios_to(reference: int, rates: AnyRates, tail: float) -> tuple[FloatArray, ...]:
    """Return each rate over the reference's, and the ends of that ratio's interval."""
    count, known = len(rates.values), np.flatnonzero(~np.isnan(rates.values))
    floors = np.ones((count, count))
    first, second = np.nonzero(~np.eye(len(known), dtype=bool))
    floors[known[first], known[second]] = rates.among(known).ratio_floors(tail)
    ratios = share(rates.values, np.full(count, rates.values[reference]))
    with np.errstate(divide="ignore"):
        return ratios, floors[:, reference], 1 / floors[reference]


def _changes(
    sample: Sample, groups: Groups, are_counts: bool, tail: float
) -> dict[str, FloatArray]:
    """Both models decide on the same rows, so a change is the share that gains less the share that
    loses. Its interval combines the margins of those two shares, which exclude each other.
    """
    now, before = sample.is_selected, np.asarray(sample.incumbent == sample.positive)

    def tally_of(selected: Mask) -> Tally:
        predictions = np.where(selected, sample.positive, 1 - sample.positive)
        return Tally(replace(sample, predictions=predictions), groups, are_counts)

    gained, lost = tally_of(now & ~before).rates(), tally_of(before & ~now).rates()
    if sample.has_labels:
        differs, is_right = now != before, now == sample.is_positive
        gained["accuracy"] = tally_of(differs & is_right).stratum_rates(ALL_ROWS)
        lost["accuracy"] = tally_of(differs & ~is_right).stratum_rates(ALL_ROWS)
    columns = {}
    current = tally_of(now).rates()
    for key, earlier in tally_of(before).rates().items():
        gain, loss = gained[key].values, lost[key].values
        (least_gain, most_gain), (least_loss, most_loss) = (
            each[key].bounds(tail) for each in (gained, lost)
        )
        correlation = np.sqrt(np.nan_to_num(share(gain * loss, (1 - gain) * (1 - loss))))
        down, up = (
            np.sqrt(np.maximum(a**2 + b**2 + 2 * correlation * a * b, 0))
            for a, b in (
                (gain - least_gain, most_loss - loss),
                (most_gain - gain, loss - least_loss),
            )
        )
        change = current[key].values - earlier.values
        columns[f"{key}_before"] = earlier.values
        columns |= with_interval(
            f"{key}_change", change, np.maximum(change - down, -1), np.minimum(change + up, 1)
        )
    return columns
