"""Checks a list of rules, and folds them into limits on each kind of rate."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import combinations
from typing import Any

from fairmargin._base.limits import Limits
from fairmargin._base.parameters import check_max_gap
from fairmargin._base.rule import Rule
from fairmargin._stats.strata import ALL_ROWS, NEGATIVES, POSITIVES, STRATA, Stratum, strata_of
from fairmargin.rules import MaxGap


def stratum_of(rule: Rule) -> Stratum:
    return STRATA[rule.rate]


def compared_strata(rules: Sequence[Rule]) -> tuple[Stratum, ...]:
    """Return those whose gap speaks of the rules: of gaps and ratios first, of quotas last."""
    kinds = [(not rule._compares, rule._is_overall) for rule in rules]
    found = {
        stratum_of(rule) for rule, kind in zip(rules, kinds, strict=True) if kind == min(kinds)
    }
    return tuple(stratum for stratum in STRATA.values() if stratum in found)


def check_rules(rules: Any, max_gap: Any = None, constraint: Any = None) -> tuple[Rule, ...]:
    """Return `rules`, which may be None or one rule, and those that `max_gap` is short for."""
    given = [] if rules is None else list(rules) if isinstance(rules, list | tuple) else [rules]
    for rule in given:
        if not isinstance(rule, Rule):
            raise ValueError(
                "rules must be a list of MaxGap, MinRatio and the like, from fairmargin.rules; "
                f"got {rule!r}."
            )
    if max_gap is not None:
        if constraint is None:
            raise ValueError("max_gap needs a constraint, to say which rate it bounds.")
        given += [MaxGap(each.key, check_max_gap(max_gap)) for each in strata_of(constraint)]
    _refuse_contradictions([rule for rule in given if not rule._limits.is_only_a_gap])
    return tuple(dict.fromkeys(given))


def limits_of(rules: Iterable[Rule]) -> Limits:
    """Fold rules on the same rates into one."""
    return reduce(Limits.and_also, (rule._limits for rule in rules), Limits())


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
