"""Says whether predictions keep a rule."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fairmargin._base.arrays import FloatArray
from fairmargin._criteria.bands import Band, bands_of
from fairmargin._criteria.rule_sets import Rule, limits_of, stratum_of
from fairmargin._data.groups import Groups
from fairmargin._data.sample import Sample
from fairmargin.rules import MaxGap, MinRatio, Overall

# 0.6 / 0.75 is just below 0.8.
_ROUNDING = 1e-12

#: The count table of each band's partition. That of all rows together is under None.
Tables = Mapping[Groups | None, FloatArray]


class Verdict(NamedTuple):
    rule: Rule
    #: False also where the rows have no such rates to measure.
    holds: bool
    #: The gap, the ratio, or the rate that is nearest to its limit or furthest beyond it.
    value: float
    #: How far a rate would have to move for the rule to hold. Infinite if it can't be measured.
    excess: float
    #: The value in words, with the groups that decide it.
    text: str


def judge(rule: Rule, bands: Iterable[Band], tables: Tables) -> Verdict:
    """Return the verdict of the band that comes off worst."""
    is_overall, is_comparison = isinstance(rule, Overall), isinstance(rule, MaxGap | MinRatio)
    own = bands_of(rule, bands)
    verdicts = [
        _on_band(rule, band, band.rates(tables[band.groups]))
        for band in own
        if len(band.codes) > is_comparison
    ]
    # As with a gap, a column that cannot be measured could be the worst one.
    if all(each.holds for each in verdicts) and len(verdicts) < max(len(own), 1):
        cause = "two groups" if is_comparison else "rows" if is_overall else "a group"
        where = " in each column" if len(own) > 1 else ""
        text = f"it needs {cause} with a {stratum_of(rule).rate_name}{where}"
        return Verdict(rule, False, np.nan, np.inf, text)
    worst = max(verdicts, key=lambda each: each.excess)
    if isinstance(rule, MinRatio):
        # The smallest ratio need not be the one whose rates have furthest to move.
        smallest = min(verdicts, key=lambda each: (each.holds, each.value))
        return smallest._replace(excess=worst.excess)
    return worst


def worst_of_views(views: Sequence[Sample], verdicts: Sequence[Sequence[Verdict]]) -> list[Verdict]:
    """Return each rule's verdict on the class that comes off worst, from each view's verdicts."""
    if views[0].singled_out is None:
        return list(verdicts[0])
    worst = []
    for of_rule in zip(*verdicts, strict=True):
        place = _worst_place(of_rule)
        text = f"for class {views[place].classes[1]!r}, {of_rule[place].text}"
        worst.append(of_rule[place]._replace(text=text))
    return worst


def _worst_place(verdicts: Sequence[Verdict]) -> int:
    """A class that cannot be measured is worse than any that keeps the rule. One that breaks it is
    worse still, since its excess tells a fit or a search how near it came."""

    def badness(place: int) -> tuple[bool, bool, float]:
        rule, holds, value, excess, _ = verdicts[place]
        is_ratio = isinstance(rule, MinRatio) and not np.isnan(value)
        return (
            not holds,
            bool(np.isfinite(excess)),
            limits_of([rule]).min_ratio - value if is_ratio else excess,
        )

    return max(range(len(verdicts)), key=badness)


def _on_band(rule: Rule, band: Band, rates: FloatArray) -> Verdict:
    lowest, highest = int(rates.argmin()), int(rates.argmax())
    low, high, limits = float(rates[lowest]), float(rates[highest]), limits_of([rule])

    def at(position: int) -> str:
        codes = band.codes[[position]]
        where = "overall" if band.groups is None else f"in {band.groups.describe(codes)}"
        return f"{rates[position]:.4g} {where}"

    too_low, too_high = limits.at_least - low, high - limits.at_most
    name = band.stratum.rate_name
    span = f"runs from {at(lowest)} to {at(highest)}"
    if low == high:
        span = f"is {low:.4g} in every group"
    if isinstance(rule, MaxGap):
        value, excess = high - low, high - low - limits.max_gap
        text = f"the gap is {value:.4g}, as the {name} {span}"
    elif isinstance(rule, MinRatio):
        value = low / high if high else np.nan
        excess = max(limits.min_ratio * high - low, too_low if high == 0 else -np.inf)
        text = f"the ratio is {value:.4g}, as the {name} {span}" if high else f"the {name} {span}"
    else:
        is_floor = rule.at_most is None or (rule.at_least is not None and too_low >= too_high)
        value, excess = (low, too_low) if is_floor else (high, too_high)
        text = f"the {name} is {at(lowest if is_floor else highest)}"
    return Verdict(rule, bool(excess <= _ROUNDING), value, excess, text)
