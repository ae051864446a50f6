"""Rules on the rates of a classifier's predictions, for `rules=` of the estimators and the report.

A rate is "selection_rate", "true_positive_rate" or "false_positive_rate": the share of all rows,
of the positive ones or of the negative ones that are predicted to be of the positive class.
"""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from fairmargin._base.parameters import check_choice, check_share

__all__ = ["EachGroup", "MaxGap", "MinRatio", "Overall", "RuleResult"]

_RATES = ("selection_rate", "true_positive_rate", "false_positive_rate")


@dataclass(frozen=True)
class MaxGap:
    """The largest of the groups' rates exceeds the smallest by at most `gap`.

    Parameters
    ----------
    rate : {"selection_rate", "true_positive_rate", "false_positive_rate"}
    gap : float
        From 0 to 1: 0.02 is two percentage points.
    """

    rate: str
    gap: float

    def __post_init__(self) -> None:
        check_choice("rate", self.rate, _RATES)
        check_share("gap", self.gap)


@dataclass(frozen=True)
class MinRatio:
    """The smallest of the groups' rates is at least `ratio` times the largest.

    Selecting nobody does not meet it. False positive rates that are all 0 do.

    Parameters
    ----------
    rate : {"selection_rate", "true_positive_rate", "false_positive_rate"}
    ratio : float
        From 0 to 1. With the selection rate, 0.8 is the four-fifths rule.
    """

    rate: str
    ratio: float

    def __post_init__(self) -> None:
        check_choice("rate", self.rate, _RATES)
        check_share("ratio", self.ratio)


@dataclass(frozen=True)
class _Range:
    rate: str
    _: KW_ONLY
    at_least: float | None = None
    at_most: float | None = None

    def __post_init__(self) -> None:
        check_choice("rate", self.rate, _RATES)
        if self.at_least is None and self.at_most is None:
            raise ValueError(f"{type(self).__name__} needs at_least, at_most or both.")
        low = 0.0 if self.at_least is None else check_share("at_least", self.at_least)
        if self.at_most is not None and check_share("at_most", self.at_most) < low:
            raise ValueError(f"{self} contradicts itself: at_least is above at_most.")

    def __repr__(self) -> str:
        limits = {"at_least": self.at_least, "at_most": self.at_most}
        given = [f"{name}={value!r}" for name, value in limits.items() if value is not None]
        return f"{type(self).__name__}({self.rate!r}, {', '.join(given)})"


@dataclass(frozen=True, repr=False)
class EachGroup(_Range):
    """Every group's rate lies within limits.

    Parameters
    ----------
    rate : {"selection_rate", "true_positive_rate", "false_positive_rate"}
    at_least, at_most : float, default=None
        From 0 to 1. Give either or both.
    """


@dataclass(frozen=True, repr=False)
class Overall(_Range):
    """The rate over all rows lies within limits. It needs no groups.

    Parameters
    ----------
    rate : {"selection_rate", "true_positive_rate", "false_positive_rate"}
    at_least, at_most : float, default=None
        From 0 to 1. Give either or both. Rates move in steps of a row, so leave a quota some room.
    """


class RuleResult(NamedTuple):
    """What some held-out rows say of a rule.

    Attributes
    ----------
    holds : bool
        Whether it holds on these rows. A rule that cannot be measured does not.
    value : float
        The gap, the ratio, or the rate that comes off worst. NaN if it cannot be measured.
    text : str
        The value in words, with the groups that decide it.
    verdict : {"shown to hold", "shown to fail", "undecided"}
        Whether it holds on the population that the rows were drawn from.
    bound : float
        A one-sided confidence bound: the largest that the population's gap can be, its smallest
        ratio, or the rate that is nearest to a limit or furthest beyond it. The rule is shown to
        hold if this is within the limit.
    """

    holds: bool
    value: float
    text: str
    verdict: str
    bound: float
