"""The methods and their grids.

Every grid has twelve settings: twelve values of the method's strength, which is named first, or
six with a second parameter off and on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from fbi import models


@dataclass(frozen=True)
class Method:
    name: str
    model: type[models.CrossEntropy]
    grid: Mapping[str, Sequence[float]] = field(default_factory=dict)
    #: The `method` of `unbalance_ratios`.
    ratios: str = "cells"

    @property
    def settings(self) -> list[dict[str, float]]:
        return [
            dict(zip(self.grid, values, strict=True)) for values in product(*self.grid.values())
        ]

    @property
    def strength(self) -> str:
        return next(iter(self.grid))

    def is_at_edge(self, setting: Mapping[str, float]) -> bool:
        """Whether a wider grid might hold a better strength. None can go below 0."""
        value, values = setting[self.strength], self.grid[self.strength]
        return value > 0 and value in (min(values), max(values))


CROSS_ENTROPY = Method("Cross-entropy", models.CrossEntropy)
FBI = Method("FBI", models.FBI, {"xi": (0, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 4, 6)})
FBI_SINGLE_RATIO = replace(FBI, name="FBI, paper's K", ratios="paper")
COST_CORRECTED = Method(
    "Cost-corrected",
    models.CostCorrected,
    {"c": (0, 0.4, 0.6, 0.8, 0.9, 1, 1.1, 1.2, 1.4, 1.6, 2, 3)},
)
FOCAL = Method("Focal", models.Focal, {"alpha": (0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16)})
IFR_VAE = Method("IFR-VAE", models.IFRVAE, {"gamma": (0, 0.03, 0.5, 1, 1.5, 3), "beta": (0, 0.03)})
BR_NN = Method("BR-NN", models.BRNN, {"delta": (0, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 4, 10, 30)})
BR_NN_WITHIN_CLASSES = replace(BR_NN, name="BR-NN within classes", model=models.BRNNWithinClasses)
PEO = Method("PEO", models.PEO, {"lambda": (0.03, 0.1, 0.3, 1, 3, 10), "epsilon": (0, 0.05)})
LFO = Method("LFO", models.LFO, {"eta": (0.01, 0.03, 0.1, 0.3, 1, 3), "epsilon": (0, 0.02)})
