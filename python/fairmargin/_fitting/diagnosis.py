"""Tells a user when a fit has not converged, misses its bound or is hollow, and why."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fairmargin._backend.records import Certificate
from fairmargin._criteria.constraints import Constraints
from fairmargin._criteria.merit import Merit
from fairmargin._criteria.strata import ALL_ROWS
from fairmargin._data.groups import HANDFUL
from fairmargin._fitting.outcome import Outcome
from fairmargin._warnings import warn_caller

_LIKELY_CAUSES = {
    "iteration_limit": "it ran out of iterations. The likely cause is a low max_iter, features on "
    "very different scales or a very large C",
    "precision_limit": "rounding errors are larger than tol. The likely cause is features on very "
    "different scales, a very large C or a very small tol",
}
# Beyond its smallest group's noise, a refit's gap may exceed its folds' by this much unremarked.
_TOLERATED_EXCESS_GAP = 0.04
# A group of this many rows is never blamed, however tight the bound.
_AMPLE_ROWS = 30
# The constraint is blamed only if it costs this much of TPR - FPR.
_MATERIAL_LIFT = 0.05


class Advice(NamedTuple):
    #: What to try where even the unconstrained model is hollow.
    remedy: str
    #: How many weights the model has, and how to get more.
    dimensions: float = np.inf
    to_add_dimensions: str = "add features"
    #: Whether the model can be hollow by our doing even without a constraint.
    is_approximate: bool = False


def warn_if_unconverged(name: str, certificate: Certificate) -> None:
    if cause := _LIKELY_CAUSES.get(certificate["status"]):
        warn_caller(
            f"{name} stopped with a duality gap of {certificate['duality_gap']:.3g} on an "
            f"objective of {certificate['objective']:.6g}, because {cause}. Scale the features, "
            "for example with StandardScaler, or lower C.",
            ConvergenceWarning,
        )
    elif certificate["status"] == "indefinite_kernel":
        warn_caller(
            "The kernel is not positive semi-definite, so the problem is not convex and the fit "
            "may not be the optimum. Use a valid kernel, or coef0 >= 0.",
            ConvergenceWarning,
        )


def check_bound(outcome: Outcome, max_gap: float) -> bool:
    """Return whether the bound is met. Warn if it is not, or if the refit belies its folds."""
    if is_missed := outcome.gap > max_gap + 1e-12:
        advice = "Raise max_gap, or try a smoother model, such as FairLogisticRegression."
        if coarse := _coarse_groups(outcome.constraints, max_gap):
            advice = f"{coarse} Merge or drop such groups, or raise max_gap."
        warn_caller(
            f"The fit missed max_gap={max_gap:g}: the least gap that it found is "
            f"{outcome.gap:.4g}. {advice}"
        )
    noise = 0.5 / np.sqrt(max(_fewest_rows(outcome.constraints), HANDFUL))
    if outcome.own.gap > max(outcome.gap, max_gap) + _TOLERATED_EXCESS_GAP + noise:
        warn_caller(
            f"On the training rows, predict has a gap of {outcome.own.gap:.3f}, far above the gap_ "
            f"of {outcome.gap:.3f} that was measured out of fold. So do not rely on gap_: measure "
            "the gap on new rows, and try a lower gamma, or a linear model."
        )
    return not is_missed


def warn_if_hollow(outcome: Outcome, model: Any, fit_freely: Callable[[], Outcome]) -> None:
    """Warn of a model that hardly beats a constant. `fit_freely` is called only then."""
    advice, is_constrained = model._advice(), bool(outcome.constraints.bands)
    merit, rows = outcome.own.merit, "the training rows"
    if not merit.is_hollow:
        merit, rows = outcome.merit, "held-out rows"
    if not merit.is_hollow or not (is_constrained or advice.is_approximate):
        return
    if model.status_ == "iteration_limit":
        cause = "The fit stopped early, which may be the cause."
    elif not is_constrained:
        cause = _improve_the_learner(merit, advice, model.class_weight)
    else:
        free = fit_freely().merit
        is_to_blame = not free.is_hollow and free.lift > merit.lift + _MATERIAL_LIFT
        cause = (
            "So a small gap does not show that it is fair. The constraint "
            f"{'is' if is_to_blame else 'is not'} the cause: without it the balanced accuracy "
            f"is {free.balanced_accuracy:.3f}. "
        )
        if is_to_blame:
            cause += _loosen_the_constraint(outcome.constraints, advice, model.max_gap)
            if merit.has_rare_class and model.class_weight is None:
                cause += " As one class is rare, class_weight='balanced' may help too."
        else:
            cause += _improve_the_learner(free, advice, model.class_weight)
    selected = merit.rate(ALL_ROWS)
    degree = "nearly so" if merit.is_nearly_constant else "hardly better"
    warn_caller(
        f"The fitted model is constant, or {degree}: it predicts "
        f"{outcome.classes[selected > 0.5]!r} for {max(selected, 1 - selected):.1%} of {rows}, and "
        f"its balanced accuracy is {merit.balanced_accuracy:.3f}, where predicting one class gives "
        f"0.5. {cause}"
    )


def _improve_the_learner(merit: Merit, advice: Advice, class_weight: Any) -> str:
    text = f"{advice.remedy}, or scale or add features."
    if merit.has_rare_class and class_weight is None:
        return f"One class is rare, so set class_weight='balanced'. {text}"
    return f"Try a milder class_weight. {text}" if isinstance(class_weight, Mapping) else text


def _loosen_the_constraint(constraints: Constraints, advice: Advice, max_gap: float | None) -> str:
    loosen = "raise epsilon, or use max_gap" if max_gap is None else "raise max_gap"
    if coarse := _coarse_groups(constraints, max_gap):
        return f"{coarse} Merge or drop such groups, or {loosen}."
    if max_gap is not None and max_gap * (fewest := _fewest_rows(constraints)) < 1:
        return f"The bound is finer than one row in the smallest group's {fewest}: raise max_gap."
    n_equations = sum(len(band.codes) - 1 for band in constraints.bands)
    if 2 * n_equations >= advice.dimensions:
        return (
            f"The groups take up to {n_equations} of the model's {advice.dimensions} dimensions: "
            f"{advice.to_add_dimensions}, merge groups, or {loosen}."
        )
    return (
        "What tells the classes apart also tells the groups apart: add features that predict "
        f"within each group, or {loosen}."
    )


def _fewest_rows(constraints: Constraints) -> int:
    return int(min((band.sizes.min() for band in constraints.bands), default=0))


def _coarse_groups(constraints: Constraints, max_gap: float | None) -> str:
    """Name the groups in which one row moves the rate by over half of the bound."""
    if max_gap is None:
        return constraints.describe_small_groups(HANDFUL)
    enough = 2 / max(max_gap, 2 / _AMPLE_ROWS)
    return constraints.describe_small_groups(max(HANDFUL, enough))
