"""Settles which groups a criterion or a rule compares, and warns of those that it cannot."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._base.parameters import check_flag, check_integer
from fairmargin._criteria.rates import count_table, stratum_counts, stratum_rates
from fairmargin._criteria.rule_sets import Rule, stratum_of
from fairmargin._criteria.strata import Stratum
from fairmargin._data.groups import Groups
from fairmargin._data.sample import Sample
from fairmargin._warnings import warn_caller
from fairmargin.rules import Overall


@dataclass(frozen=True, eq=False)
class Band:
    """The groups of one partition that are compared within one stratum."""

    stratum: Stratum
    #: None stands for all rows as one group.
    groups: Groups | None
    codes: Codes
    #: How many compared rows each of them has, whatever their weights.
    sizes: Codes
    #: The groups that `min_group_size` leaves out, and those that have no compared rows.
    too_small: Codes
    absent: Codes

    def rates(self, table: FloatArray) -> FloatArray:
        return stratum_rates(table, self.stratum)[self.codes]

    def describe_small_groups(self, enough_rows: float) -> str:
        is_small = self.sizes < enough_rows
        if self.groups is None or not is_small.any():
            return ""
        counts = " to ".join(map(str, sorted({self.sizes.min(), self.sizes[is_small].max()})))
        return (
            f"There are few {self.stratum.rows_name} in "
            f"{self.groups.describe(self.codes[is_small])}: only {counts}."
        )

    def describe_too_small(self) -> str:
        if self.groups is None or not len(self.too_small):
            return ""
        return (
            f"min_group_size leaves {self.groups.describe(self.too_small)} out of the "
            f"{self.stratum.rate_name}, for too few {self.stratum.rows_name}."
        )


def group_bands(
    strata: Iterable[Stratum], sample: Sample, intersect: bool, min_group_size: int
) -> list[Band]:
    """Return a band for each stratum, or for each stratum and column if not `intersect`.

    A band may have any number of groups, even none.
    """
    partitions = sample.partitions(check_flag("intersect", intersect))
    least = check_integer("min_group_size", min_group_size, at_least=0)
    return _bands(list(strata), partitions, sample, least)


def rule_bands(
    rules: Sequence[Rule], sample: Sample, intersect: bool, min_group_size: int
) -> list[Band]:
    """Return the bands that the rules speak of."""
    by_group, overall = (
        dict.fromkeys(stratum_of(rule) for rule in rules if isinstance(rule, Overall) == wanted)
        for wanted in (False, True)
    )
    bands = group_bands(by_group, sample, intersect, min_group_size)
    return bands + _bands(list(overall), [None], sample, 0)


def warn_of_too_small(bands: Iterable[Band]) -> None:
    if text := " ".join(filter(None, (band.describe_too_small() for band in bands))):
        warn_caller(f"{text} Nothing is promised for them.")


def _bands(
    strata: list[Stratum], partitions: Iterable[Groups | None], sample: Sample, least: int
) -> list[Band]:
    if not strata:
        return []
    counts = sample.is_present if sample.summary is None else sample.summary.row_counts
    rows = {groups: count_table(sample, groups, False, counts) for groups in partitions}
    # Whole weights count as repeated rows, here as everywhere that a result depends on a count.
    is_counted = least > 0 and sample.has_whole_weights
    repeats = (
        {groups: count_table(sample, groups, False) for groups in rows} if is_counted else rows
    )
    bands = []
    for stratum in strata:
        for groups, table in rows.items():
            sizes = stratum_counts(table, stratum)[:, 0].astype(np.intp)
            is_large = stratum_counts(repeats[groups], stratum)[:, 0] >= least
            codes = np.flatnonzero((sizes > 0) & is_large)
            too_small = np.flatnonzero((sizes > 0) & ~is_large)
            # A group whose rows all weigh 0 is not in the data at all.
            absent = np.flatnonzero((sizes == 0) & table.any(axis=(1, 2)))
            bands.append(Band(stratum, groups, codes, sizes[codes], too_small, absent))
    return bands
