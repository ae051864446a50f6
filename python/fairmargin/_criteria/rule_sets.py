"""Checks a list of rules, and folds them into limits on each kind of rate."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from fairmargin._base.parameters import check_max_gap
from fairmargin._criteria.strata import ALL_ROWS, NEGATIVES, POSITIVES, STRATA, Stratum, strata_of
from fairmargin.rules import EachGroup, MaxGap, MinRatio, Overall

Rule = MaxGap | MinRatio | EachGroup | Overall

# Under a ratio, a rate of 0 forces all to be 0. So any floor above 0 rules out selecting nobody.
_ANY_RATE = 1e-9


class Limits(NamedTuple):
    """What is asked of a band of rates. It mirrors the core's RateLimits."""

    max_gap: float = 1.0
    min_ratio: float = 0.0
    at_least: float = 0.0
    at_most: float = 1.0

    @property
    def has_floor(self) -> bool:
        return self.at_least > _ANY_RATE

    @property
    def has_range(self) -> bool:
        return self.has_floor or self.at_most < 1

    @property
    def compares(self) -> bool:
        return self.max_gap < 1 or self.min_ratio > 0


def stratum_of(rule: Rule) -> Stratum:
    return STRATA[rule.rate]


def compared_strata(rules: Sequence[Rule]) -> tuple[Stratum, ...]:
    """Return those whose gap speaks of the rules: of gaps and ratios first, of quotas last."""
    kinds: tuple[Any, ...] = (MaxGap | MinRatio, EachGroup, Overall)
    by_kind = ({stratum_of(rule) for rule in rules if isinstance(rule, kind)} for kind in kinds)
    found: set[Stratum] = next(filter(None, by_kind), set())
    return tuple(stratum for stratum in STRATA.values() if stratum in found)


def check_rules(rules: Any, max_gap: Any = None, constraint: Any = None) -> tuple[Rule, ...]:
    """Return `rules`, which may be None or one rule, and those that `max_gap` is short for."""
    given = [] if rules is None else list(rules) if isinstance(rules, list | tuple) else [rules]
    for rule in given:
        if not isinstance(rule, Rule):
            raise ValueError(
                "rules must be a list of MaxGap, MinRatio, EachGroup and Overall, from "
                f"fairmargin.rules; got {rule!r}."
            )
    if max_gap is not None:
        if constraint is None:
            raise ValueError("max_gap needs a constraint, to say which rate it bounds.")
        given += [MaxGap(each.key, check_max_gap(max_gap)) for each in strata_of(constraint)]
    _refuse_contradictions([rule for rule in given if not isinstance(rule, MaxGap)])
    return tuple(dict.fromkeys(given))


def limits_of(rules: Iterable[Rule]) -> Limits:
    """Fold rules on the same rates into one."""
    gap, ratio, low, high = Limits()
    for rule in rules:
        if isinstance(rule, MaxGap):
            gap = min(gap, rule.gap)
        elif isinstance(rule, MinRatio):
            ratio = max(ratio, rule.ratio)
            if rule.ratio > 0 and stratum_of(rule) is not NEGATIVES:
                low = max(low, _ANY_RATE)
        else:
            low = max(low, rule.at_least or 0)
            high = high if rule.at_most is None else min(high, rule.at_most)
    return Limits(float(gap), float(ratio), float(low), float(high))


def _refuse_contradictions(ranges: Sequence[Rule]) -> None:
    """Refuse what no data could satisfy. Equal rates meet any gap, and any ratio unless 0."""

    def refuse(rules: Iterable[Rule], reason: str) -> None:
        raise ValueError(f"{' and '.join(map(repr, rules))} contradict each other: {reason}.")

    for pair in combinations(ranges, 2):
        limits = limits_of(pair)
        if pair[0].rate == pair[1].rate and limits.at_least > limits.at_most:
            refuse(pair, "no rate is within both")
    selection, *parts = (
        limits_of(rule for rule in ranges if stratum_of(rule) is stratum)
        for stratum in (ALL_ROWS, POSITIVES, NEGATIVES)
    )
    lowest, highest = min(part.at_least for part in parts), max(part.at_most for part in parts)
    if selection.at_most < lowest or selection.at_least > highest:
        refuse(ranges, "a selection rate lies between the true and the false positive rate")
