"""The fairness criteria: on which rows each compares the groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairmargin._base.arrays import Mask


@dataclass(frozen=True)
class Stratum:
    """A set of rows, chosen by label, within which a criterion compares the groups."""

    #: The labels that it covers: 0 for negative, 1 for positive.
    labels: tuple[int, ...]
    rows_name: str
    #: What the share of its rows that are predicted positive is called.
    rate_name: str

    @property
    def key(self) -> str:
        """The rate's name in rules and reports."""
        return self.rate_name.replace(" ", "_")

    def contains(self, is_positive: Mask) -> Mask:
        """Return a mask of the stratum's rows."""
        if len(self.labels) == 2:
            return np.ones_like(is_positive)
        return is_positive if self.labels == (1,) else ~is_positive


POSITIVES = Stratum((1,), "positive rows", "true positive rate")
NEGATIVES = Stratum((0,), "negative rows", "false positive rate")
ALL_ROWS = Stratum((0, 1), "rows", "selection rate")

STRATA = {stratum.key: stratum for stratum in (ALL_ROWS, POSITIVES, NEGATIVES)}

CRITERIA: dict[str, tuple[Stratum, ...]] = {
    "equal_opportunity": (POSITIVES,),
    "predictive_equality": (NEGATIVES,),
    "equalized_odds": (POSITIVES, NEGATIVES),
    "demographic_parity": (ALL_ROWS,),
}


def describe_criterion(strata: Sequence[Stratum]) -> str:
    """Name the compared rates, and the criterion if they make one."""
    kept = [each for each in STRATA.values() if each in strata]
    rates = " and ".join(each.rate_name for each in kept)
    name = next((name for name, own in CRITERIA.items() if list(own) == kept), None)
    return f"{rates} ({name.replace('_', ' ')})" if name else rates


def strata_of(constraint: object) -> tuple[Stratum, ...]:
    """Look a criterion up by name."""
    if not isinstance(constraint, str) or constraint not in CRITERIA:
        raise ValueError(f"Unknown constraint {constraint!r}; the criteria are {list(CRITERIA)}.")
    return CRITERIA[constraint]
