"""Tells a user when a fit's small gap is hollow or its bound is missed, and why."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fairmargin._criteria.constraints import HANDFUL, Constraints

# The lift is TPR - FPR: 0 for a constant model or a coin, and 1 for a perfect one.
_NEGLIGIBLE_LIFT = 0.1
# Up to this lift, a model must also predict both classes, and avoid some of a constant's errors.
_DOUBTFUL_LIFT = 0.2
_RARE_PREDICTION = 0.05
_FEW_ERRORS_AVOIDED = 0.1
_RARE_CLASS = 0.3
_TOLERATED_EXCESS_GAP = 0.04
# A group of this many rows is never blamed, however tight the bound.
_AMPLE_ROWS = 100


@dataclass(frozen=True, eq=False)
class Merit:
    """How predictions compare with a constant's."""

    #: The weight of the rows, by label and prediction, each in the order of the classes. Its
    #: sum is 1.
    table: NDArray[np.float64]
    class_weight: ArrayLike = (1.0, 1.0)

    @classmethod
    def of(
        cls,
        labels: NDArray[Any],
        predictions: NDArray[Any],
        weights: NDArray[Any],
        class_weight: ArrayLike,
    ) -> "Merit":
        """Take codes of 0 and 1. A prediction between them is the share of a cell's rows."""
        weights = weights / weights.max()
        totals, second = (np.bincount(labels, w, 2) for w in (weights, weights * predictions))
        return cls(np.column_stack([totals - second, second]) / totals.sum(), class_weight)

    @property
    def balanced_accuracy(self) -> float:
        with np.errstate(invalid="ignore"):
            return float(np.mean(self.table.diagonal() / self.table.sum(axis=1)))

    @property
    def is_nearly_constant(self) -> bool:
        return bool(self.table.sum(axis=0).min() < _RARE_PREDICTION)

    @property
    def has_rare_class(self) -> bool:
        return bool(self.table.sum(axis=1).min() < _RARE_CLASS)

    @property
    def is_hollow(self) -> bool:
        """Whether they hardly beat a constant, whose gap is 0 under every criterion."""
        lift = 2 * self.balanced_accuracy - 1
        costs = self.table * np.reshape(self.class_weight, (2, 1))
        errors, constants_errors = costs[0, 1] + costs[1, 0], costs.sum(axis=1).min()
        is_no_better = errors > (1 - _FEW_ERRORS_AVOIDED) * constants_errors
        is_doubtful = lift <= _DOUBTFUL_LIFT + 1e-12 and (self.is_nearly_constant or is_no_better)
        return bool(lift < _NEGLIGIBLE_LIFT or is_doubtful)

    def describe(self, classes: list[Any], rows: str) -> str:
        shares = self.table.sum(axis=0)
        return (
            f"it predicts {classes[shares.argmax()]!r} for {shares.max():.1%} of {rows}, and its "
            f"balanced accuracy is {self.balanced_accuracy:.3f}, where predicting one class gives "
            "0.5"
        )


def hollow_model(merit: Merit, classes: list[Any], rows: str) -> str:
    degree = "nearly so" if merit.is_nearly_constant else "hardly better"
    return f"The fitted model is constant, or {degree}: {merit.describe(classes, rows)}."


def improve_the_learner(merit: Merit, remedy: str, class_weight: Any) -> str:
    advice = f"{remedy}, or scale or add features."
    if merit.has_rare_class and class_weight is None:
        return f"One class is rare, so set class_weight='balanced'. {advice}"
    return advice


def blame_the_learner(free: Merit, remedy: str, class_weight: Any) -> str:
    """Advise on a hollow model that is hollow without its constraint too."""
    return f"{_verdict('is not', free)} {improve_the_learner(free, remedy, class_weight)}"


def blame_the_constraint(
    free: Merit, constraints: Constraints, max_gap: float | None, dimensions: tuple[int, str] | None
) -> str:
    """Advise on a hollow model that is useful without its constraint.

    `dimensions` are those of the model's weights, if they are few, and how to get more.
    """
    loosen = "raise epsilon, or use max_gap" if max_gap is None else "raise max_gap"
    n_equations = sum(len(band.codes) - 1 for band in constraints.bands)
    if coarse := _coarse_groups(constraints, max_gap):
        advice = f"{coarse} Merge or drop such groups, or {loosen}."
    elif dimensions is not None and 2 * n_equations >= dimensions[0]:
        advice = (
            f"The groups take up to {n_equations} of the model's {dimensions[0]} dimensions: "
            f"{dimensions[1]}, merge groups, or {loosen}."
        )
    else:
        advice = (
            "What tells the classes apart also tells the groups apart: add features that "
            f"predict within each group, or {loosen}."
        )
    return f"{_verdict('is', free)} {advice}"


def _verdict(verb: str, free: Merit) -> str:
    return (
        f"So a small gap does not show that it is fair. The constraint {verb} the cause: without "
        f"it the balanced accuracy is {free.balanced_accuracy:.3f}."
    )


def is_far_above(gap: float, bound: float, constraints: Constraints) -> bool:
    """Whether a gap is beyond a bound by more than the smallest group's noise can explain."""
    fewest = min((band.sizes.min() for band in constraints.bands), default=1)
    return bool(gap > bound + _TOLERATED_EXCESS_GAP + 0.5 / np.sqrt(max(fewest, HANDFUL)))


def unlike_its_folds(gap: float, held_out_gap: float) -> str:
    return (
        f"On the training rows, predict has a gap of {gap:.3f}, far above the gap_ of "
        f"{held_out_gap:.3f} that was measured out of fold. So do not rely on gap_: measure the "
        "gap on new rows, and try a lower C or gamma, or a linear model."
    )


def missed_bound(gap: float, max_gap: float, constraints: Constraints) -> str:
    coarse = _coarse_groups(constraints, max_gap)
    advice = (
        f"{coarse} Merge or drop such groups, or raise max_gap."
        if coarse
        else "Raise max_gap, or try a smoother model, such as FairLogisticRegression."
    )
    return f"The fit missed max_gap={max_gap:g}: the least gap that it found is {gap:.4g}. {advice}"


def _coarse_groups(constraints: Constraints, max_gap: float | None) -> str:
    """Name the groups in which one row moves the rate by over half of the bound."""
    if max_gap is None:
        return constraints.describe_small_groups(HANDFUL)
    enough = 2 / max(max_gap, 2 / _AMPLE_ROWS)
    return constraints.describe_small_groups(max(HANDFUL, enough))
