"""Tells a user when a fit has not converged, misses its bound or is hollow, and why."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fairmargin._backend.records import Certificate
from fairmargin._criteria.bands import Band, bands_of
from fairmargin._criteria.constraints import Constraints
from fairmargin._criteria.margins import Outlook
from fairmargin._criteria.merit import NO_RECALL, SOME_RECALL, Merit
from fairmargin._criteria.rule_sets import Rule, limits_of
from fairmargin._criteria.significance import SHOWN_TO_HOLD, Trial, describe_bound
from fairmargin._data.groups import HANDFUL
from fairmargin._data.holdout import HELD_OUT_SHARE
from fairmargin._fitting.outcome import Outcome
from fairmargin._warnings import warn_caller
from fairmargin.rules import EachGroup, MaxGap, Overall, RuleResult

_LIKELY_CAUSES = {
    "iteration_limit": "it ran out of iterations. The likely cause is a low max_iter, features on "
    "very different scales or a very large C",
    "precision_limit": "rounding errors are larger than tol. The likely cause is features on very "
    "different scales, a very large C or a very small tol",
}
# Beyond its smallest group's noise, a refit may miss a rule by this much unremarked.
_TOLERATED_EXCESS = 0.04
# A group of this many rows is never blamed, however tight the bound.
_AMPLE_ROWS = 30
# The constraint is blamed only if it costs this much of TPR - FPR.
_MATERIAL_LIFT = 0.05
# A rule that was not shown is said to need at least this many times its rows.
_LEAST_GROWTH = 2.0


class Advice(NamedTuple):
    #: What to try where even the unconstrained model is hollow.
    remedy: str
    #: How many weights the model has, and how to get more.
    dimensions: float = np.inf
    to_add_dimensions: str = "add features"
    #: Whether the model can be hollow by our doing even without a constraint.
    is_approximate: bool = False
    #: For a model that has no such parameter, that of its learner.
    class_weight: Any = None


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


def warn_of_missed_rules(outcome: Outcome, max_gap: float | None) -> bool:
    """Return whether a rule is missed. Warn of that, and of a refit that belies its folds.

    A rule that cannot be measured has had its warning when the bands were made.
    """
    constraints, is_held_out = outcome.constraints, outcome.held_out is not None
    missed = [each for each in outcome.verdicts if not each.holds and np.isfinite(each.excess)]
    if missed:
        advice = "Loosen the rules, or add features."
        if coarse := _coarse_groups(constraints):
            advice = f"{coarse} Merge such groups, raise min_group_size, or loosen the rules."
        elif is_held_out:
            advice = "Loosen the rules, or try a smoother model, such as FairLogisticRegression."
        where = " out of fold" if is_held_out else ""
        misses = "; and ".join(
            f"{_name(each.rule, max_gap)}{where}: {each.text}" for each in missed
        )
        warn_caller(f"The fit missed {misses}. It returns the nearest useful model. {advice}")
    allowed = _TOLERATED_EXCESS + 0.5 / np.sqrt(max(_fewest_rows(constraints), HANDFUL))
    for own, held_out in zip(outcome.own.verdicts, outcome.verdicts, strict=True):
        excess, expected = np.nan_to_num([own.excess, held_out.excess], posinf=0)
        if excess > max(expected, 0) + allowed:
            warn_caller(
                f"On the training rows, predict is far from {_name(own.rule, max_gap)}: "
                f"{own.text}. Out of fold it was {held_out.value:.4g}. So do not rely on gap_ or "
                "meets_rules_: measure on new rows, and try a lower gamma or C, or a linear model."
            )
            break
    return bool(missed)


def warn_of_unshown_rules(
    results: Mapping[Rule, RuleResult],
    trial: Trial,
    outlooks: Mapping[Band, Outlook],
    max_gap: float | None,
) -> None:
    """Say what could be shown of each such rule, and what it would take."""
    sentences = []
    for rule, result in results.items():
        if result.verdict == SHOWN_TO_HOLD:
            continue
        shown = "Nothing can be shown of it"
        if not np.isnan(result.bound):
            shown = f"What can be shown is {describe_bound(rule, result.bound)}"
        sentences.append(
            f"For {_name(rule, max_gap)}: on the held-out rows {result.text}. {shown}. "
            f"{_rows_needed(rule, trial, outlooks)}".rstrip()
        )
    if sentences:
        warn_caller(
            f"The fit could not show its rules at confidence={trial.confidence:g}, and returns its "
            f"best effort. {' '.join(sentences)}"
        )


def _rows_needed(rule: Rule, trial: Trial, outlooks: Mapping[Band, Outlook]) -> str:
    remedy = "get more rows, merge groups, raise min_group_size, or loosen the rule"
    for band in bands_of(rule, trial.bands):
        if band.groups is not None and len(band.tested) > len(band.codes):
            absent = band.groups.describe(band.absent)
            return f"There are no {band.stratum.rows_name} in {absent}: {remedy}."
    needs = []
    for band in bands_of(rule, outlooks):
        weakest, rows = replace(outlooks[band], limits=limits_of([rule])).growth()
        code = band.codes[weakest]
        present = float(band.worth(trial.sample, trial.sample.row_counts)[weakest])
        # Where the rows should have done, the model was unlucky or too near a limit.
        needs.append((max(rows / HELD_OUT_SHARE / present, _LEAST_GROWTH), present, band, code))
    if not needs:
        return ""
    growth, present, band, code = max(needs, key=lambda need: need[0])
    if np.isinf(growth):
        return "No number of rows can show a rule that leaves no room: loosen it."
    amount = f"{float(f'{growth * present:.2g}'):,.0f} {band.stratum.rows_name}"
    if band.groups is None:
        return f"It takes about {amount}, and there are {present:,.0f}: get more, or loosen it."
    worth = " of known group" if band.groups.proxy else ""
    return (
        f"The weakest is {band.groups.describe([code])}, which needs about {amount}{worth} and "
        f"has {'the worth of ' if worth else ''}{present:,.0f}: {remedy}."
    )


def _name(rule: Rule, max_gap: float | None) -> str:
    is_shorthand = isinstance(rule, MaxGap) and rule.gap == max_gap
    return f"max_gap={max_gap:g}, that is {rule!r}" if is_shorthand else repr(rule)


def warn_if_hollow(outcome: Outcome, model: Any, fit_freely: Callable[[], Outcome]) -> None:
    """Warn of a model that hardly beats a constant. `fit_freely` is called only then."""
    advice, is_constrained = model._advice(), bool(outcome.constraints.bands)
    class_weight = getattr(model, "class_weight", advice.class_weight)
    merit, rows = outcome.own.merit, "the training rows"
    if not merit.is_hollow:
        merit, rows = outcome.merit, "held-out rows"
    if not merit.is_hollow and is_constrained and outcome.judged:
        _warn_of_lost_classes(outcome, fit_freely)
    if not merit.is_hollow or not (is_constrained or advice.is_approximate):
        return
    if model.status_ == "iteration_limit":
        cause = "The fit stopped early, which may be the cause."
    elif not is_constrained:
        cause = _improve_the_learner(merit, advice, class_weight)
    else:
        free = fit_freely().merit
        is_to_blame = free.lift > merit.lift + _MATERIAL_LIFT and (
            not free.is_hollow or free.lift > 2 * merit.lift + _MATERIAL_LIFT
        )
        cause = (
            "So a small gap does not show that it is fair. The constraint "
            f"{'is' if is_to_blame else 'is not'} the cause: without it the balanced accuracy "
            f"is {free.balanced_accuracy:.3f}. "
        )
        if is_to_blame:
            cause += _loosen_the_constraint(outcome.constraints, advice, model.max_gap)
            if merit.has_rare_class and class_weight is None:
                cause += " As one class is rare, class_weight='balanced' may help too."
        else:
            cause += _improve_the_learner(free, advice, class_weight)
    shares = merit.predicted_shares
    degree = "nearly so" if merit.is_nearly_constant else "hardly better"
    warn_caller(
        f"The fitted model is constant, or {degree}: it predicts "
        f"{outcome.classes[shares.argmax()]!r} for {shares.max():.1%} of {rows}, and "
        f"its balanced accuracy is {merit.balanced_accuracy:.3f}, where predicting one class gives "
        f"{1 / merit.n_classes:.3g}. {cause}"
    )


def _warn_of_lost_classes(outcome: Outcome, fit_freely: Callable[[], Outcome]) -> None:
    """A class that is never predicted has no gap, however the groups differ in it."""
    recalls = np.minimum(outcome.own.merit.recalls, outcome.merit.recalls)
    lost = [k for k in outcome.judged if recalls[k] < NO_RECALL]
    if not lost:
        return
    free = fit_freely().merit.recalls
    if len(outcome.judged) > 1:
        lost = [k for k in lost if free[k] >= SOME_RECALL]
    if lost:
        names = " and ".join(
            f"{outcome.classes[k]!r} (without the constraint {free[k]:.1%})" for k in lost
        )
        warn_caller(
            f"The fitted model recalls under {NO_RECALL:.0%} of the class {names}, so a small gap "
            "says little there. Loosen the constraint, or raise the class's class_weight."
        )


def _improve_the_learner(merit: Merit, advice: Advice, class_weight: Any) -> str:
    text = f"{advice.remedy}, or scale or add features."
    if merit.has_rare_class and class_weight is None:
        return f"One class is rare, so set class_weight='balanced'. {text}"
    return f"Try a milder class_weight. {text}" if isinstance(class_weight, Mapping) else text


def _loosen_the_constraint(constraints: Constraints, advice: Advice, max_gap: float | None) -> str:
    loosen = "raise epsilon, or use max_gap"
    if constraints.rules:
        loosen = "loosen the rules" if max_gap is None else "raise max_gap"
    if coarse := _coarse_groups(constraints):
        return f"{coarse} Merge or drop such groups, raise min_group_size, or {loosen}."
    if _narrowest_gap(constraints) * (fewest := _fewest_rows(constraints)) < 1:
        return f"The bound is finer than one row in the smallest group's {fewest}: {loosen}."
    n_equations = sum(len(band.codes) - 1 for band in constraints.bands)
    if 2 * n_equations >= advice.dimensions:
        return (
            f"The groups take up to {n_equations} of the model's {advice.dimensions} dimensions: "
            f"{advice.to_add_dimensions}, merge groups, or {loosen}."
        )
    if any(isinstance(rule, EachGroup | Overall) for rule in constraints.rules):
        return f"The limits on the rates leave no better model: add features, or {loosen}."
    return (
        "What tells the classes apart also tells the groups apart: add features that predict "
        f"within each group, or {loosen}."
    )


def _fewest_rows(constraints: Constraints) -> int:
    return int(min((band.sizes.min() for band in constraints.bands), default=0))


def _narrowest_gap(constraints: Constraints) -> float:
    return min((rule.gap for rule in constraints.rules if isinstance(rule, MaxGap)), default=1.0)


def _coarse_groups(constraints: Constraints) -> str:
    """Name the groups in which one row moves the rate by over half of the bound."""
    enough = 2 / max(_narrowest_gap(constraints), 2 / _AMPLE_ROWS)
    return constraints.describe_small_groups(max(HANDFUL, enough))
