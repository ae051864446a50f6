"""The accuracy and the gap that stand beside a classifier's timing."""

from typing import NamedTuple

import numpy as np

from fairmargin.metrics import fairness_gap


class Quality(NamedTuple):
    accuracy: float
    gap: float

    def __str__(self) -> str:
        return f"{self.accuracy:.3f} / {self.gap:.3f}"


def quality_of(
    predictions: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray,
    constraint: str = "equal_opportunity",
) -> Quality:
    gap = fairness_gap(y, predictions, sensitive_features=groups, constraint=constraint)
    return Quality(float(np.mean(predictions == y)), gap)
