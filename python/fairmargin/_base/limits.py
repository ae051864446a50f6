"""What rules ask of one set of rates."""

from typing import NamedTuple

#: Under a ratio, a rate of 0 forces all to be 0. So any floor above 0 rules out selecting nobody.
ANY_RATE = 1e-9


class Limits(NamedTuple):
    """The defaults ask nothing. It mirrors the core's RateLimits."""

    max_gap: float = 1.0
    min_ratio: float = 0.0
    at_least: float = 0.0
    at_most: float = 1.0

    @property
    def has_floor(self) -> bool:
        return self.at_least > ANY_RATE

    @property
    def has_range(self) -> bool:
        return self.has_floor or self.at_most < 1

    @property
    def compares(self) -> bool:
        return self.max_gap < 1 or self.min_ratio > 0

    @property
    def is_only_a_gap(self) -> bool:
        """Then it asks the same of either of two classes."""
        return self == Limits(self.max_gap)

    def and_also(self, other: "Limits") -> "Limits":
        return Limits(
            min(self.max_gap, other.max_gap),
            max(self.min_ratio, other.min_ratio),
            max(self.at_least, other.at_least),
            min(self.at_most, other.at_most),
        )
