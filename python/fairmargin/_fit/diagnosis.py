"""Finds what a user must be told of a fit: no convergence, a missed rule or a useless model."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fairmargin._base.rule import Rule
from fairmargin._data.groups import HANDFUL
from fairmargin._data.holdout import HELD_OUT_SHARE
from fairmargin._data.sample import Sample
from fairmargin._fit.holdout_test import HoldoutChoice
from fairmargin._fit.outcome import Outcome, RegressionOutcome
from fairmargin._fit.requirement import Requirement
from fairmargin._solvers.solver import Advice, Solution, Solver
from fairmargin._stats.bands import Band, bands_of
from fairmargin._stats.confusion import NO_RECALL, SOME_RECALL, ConfusionSummary
from fairmargin._stats.constraints import Constraints
from fairmargin._stats.favourable import other_outcome_failures
from fairmargin._stats.means import NEGLIGIBLE_R2
from fairmargin._stats.planning import HoldoutPlan
from fairmargin._stats.rates import proxy_doubts
from fairmargin._stats.rule_sets import limits_of
from fairmargin._stats.rule_tests import SHOWN_TO_HOLD, RuleTest
from fairmargin._stats.verdicts import UNCHECKED, Verdict, is_unchecked
from fairmargin._warnings import FairnessWarning, Notice
from fairmargin.rules import RuleResult

_LIKELY_CAUSES = {
    "iteration_limit": "it ran out of iterations. The likely cause is a low max_iter, features on "
    "very different scales or a very large C",
    "precision_limit": "rounding errors are larger than tol. The likely cause is features on very "
    "different scales, a very large C or a very small tol",
}
_MEMORISES = (
    "The fitted model is constant, or hardly better, on new rows: it only memorises its training "
    "rows. So gap_ says nothing. Lower gamma if it has one, regularise it, or scale the features."
)
# A model memorises if it has no skill on new rows, and this much on its own.
_MEMORISED_R2 = _MEMORISED_LIFT = 0.5
# Beyond its smallest group's noise, a refit may miss a rule by this much unremarked.
_TOLERATED_EXCESS = 0.04
# A group of this many rows is never blamed, however tight the bound.
_AMPLE_ROWS = 30
# The constraint is blamed only if it costs this much of TPR - FPR.
_MATERIAL_LIFT = 0.05
# A regression's gap on new rows may exceed its bound by so many unremarked.
_STANDARD_ERRORS = 3
# A rule that was not shown is said to need at least this many times its rows.
_LEAST_GROWTH = 2.0


def of_solver(name: str, solution: Solution) -> list[Notice]:
    convergence, found = solution.convergence, list[Notice]()
    if cause := _LIKELY_CAUSES.get(convergence["status"]):
        text = (
            f"{name} stopped with a duality gap of {convergence['duality_gap']:.3g} on an "
            f"objective of {convergence['objective']:.6g}, because {cause}. Scale the features, "
            "for example with StandardScaler, or lower C."
        )
        found.append((ConvergenceWarning, text))
    elif convergence["status"] == "indefinite_kernel":
        text = (
            "The kernel is not positive semi-definite, so the problem is not convex and the fit "
            "may not be the optimum. Use a valid kernel, or coef0 >= 0."
        )
        found.append((ConvergenceWarning, text))
    return found


def of_proxy(sample: Sample, solution: Solution, rules: Iterable[Rule]) -> list[Notice]:
    unchecked = [UNCHECKED] * is_unchecked(rules, sample)
    return _of_fairness([*proxy_doubts(sample, solution.predictions), *unchecked])


def of_mean_gap(
    outcome: RegressionOutcome, solver: Solver, requirement: Requirement
) -> list[Notice]:
    """A flexible regression can equalise its means by bending to single rows."""
    excess = outcome.gap - requirement.mean_gap
    if not solver.problem.constraints.bands or not excess > _STANDARD_ERRORS * outcome.noise:
        return []
    text = (
        f"The means are within max_gap={requirement.mean_gap:g} on the training rows, but differ "
        f"by {outcome.gap:.4g} on rows that the model has not seen. Regularise it more, or use "
        "fewer features."
    )
    return _of_fairness([text])


def of_missed_rules(outcome: Outcome, requirement: Requirement, kept: Constraints) -> list[Notice]:
    constraints, is_out_of_fold, texts = outcome.constraints, outcome.out_of_fold is not None, []
    if outcome.missed:
        advice = "It returns the nearest useful model. Loosen the rules, or add features."
        if kept is not constraints:
            advice = (
                f"{_spared_groups(constraints, kept)} Get more rows, merge such groups, or leave "
                "them out with min_group_size."
            )
        elif coarse := _coarse_groups(constraints):
            advice = f"{advice} {coarse} Merge such groups, or raise min_group_size."
        where = " out of fold" if is_out_of_fold else ""
        misses = "; and ".join(
            f"{requirement.name_of(each.rule)}{where}: {each.text}" for each in outcome.missed
        )
        texts.append(f"The fit missed {misses}. {advice}")
    return _of_fairness(texts)


def unlike_its_folds(outcome: Outcome) -> dict[Rule, Verdict]:
    """Return the training rows' verdicts that are far worse than the folds'. A narrow kernel's
    scores crowd near the intercept, which differs between fits."""
    allowed = _TOLERATED_EXCESS + 0.5 / np.sqrt(max(_fewest_rows(outcome.constraints), HANDFUL))
    overruling = {}
    for own, out_of_fold in zip(outcome.own.verdicts, outcome.verdicts, strict=True):
        excess, expected = np.nan_to_num([own.excess, out_of_fold.excess], posinf=0)
        if excess > max(expected, 0) + allowed:
            text = f"{own.text}. Out of fold it was {out_of_fold.value:.4g}"
            overruling[own.rule] = own._replace(text=text)
    return overruling


def of_refit(overruling: Iterable[Verdict], requirement: Requirement) -> list[Notice]:
    texts = [
        f"On the training rows, predict is far from {requirement.name_of(own.rule)}: {own.text}. "
        "So meets_rules_ is False, and do not rely on gap_: measure on new rows, and try a lower "
        "gamma or C, or a linear model."
        for own in overruling
    ]
    return _of_fairness(texts[:1])


def of_unshown_rules(
    results: Iterable[tuple[Rule, RuleResult]], tested: HoldoutChoice, requirement: Requirement
) -> list[Notice]:
    """Say what could be shown of each such rule, and what it would take."""
    sentences = []
    for rule, result in results:
        if result.verdict == SHOWN_TO_HOLD or is_unchecked([rule], tested.test.sample):
            continue
        shown = "Nothing can be shown of it"
        if not np.isnan(result.bound):
            shown = f"What can be shown is {rule._describe_bound(result.bound)}"
        sentences.append(
            f"For {requirement.name_of(rule)}: on the held-out rows {result.text}. {shown}. "
            f"{_rows_needed(rule, tested.test, tested.plans)}".rstrip()
        )
    text = (
        f"The fit could not show its rules at confidence={requirement.confidence:g}, and returns "
        f"its best effort. {' '.join(sentences)}"
    )
    return _of_fairness([text] if sentences else [])


def of_usefulness(
    outcome: Outcome | RegressionOutcome,
    status: str,
    solver: Solver,
    requirement: Requirement,
    unconstrained: Callable[[], Any],
) -> list[Notice]:
    """Say why a small gap may mean little. Only then is `unconstrained` called, to solve again."""
    if isinstance(outcome, RegressionOutcome):
        return _of_fairness(_near_constant_regression(outcome, solver, unconstrained))
    bands = outcome.constraints.bands
    return _of_fairness(
        [
            *other_outcome_failures(outcome.sample, outcome.verdicts, bands, outcome.tables),
            *_near_constant_classifier(outcome, status, solver, requirement, unconstrained),
        ]
    )


def _of_fairness(texts: Iterable[str]) -> list[Notice]:
    return [(FairnessWarning, text) for text in texts]


def _spared_groups(asked: Constraints, kept: Constraints) -> str:
    bound = {(band.stratum, band.groups): band.codes for band in kept.bands}
    names = dict.fromkeys(
        f"the {band.stratum.rate_name} of {band.groups.describe(codes, in_full=True)}"
        for band in asked.bands
        if band.groups
        and len(codes := np.setdiff1d(band.codes, bound.get((band.stratum, band.groups), [])))
    )
    return (
        f"It could not keep the rules for {', or '.join(names)}: they have so few rows that it "
        "would have ruined the model for all."
    )


def _rows_needed(rule: Rule, test: RuleTest, plans: Mapping[Band, HoldoutPlan]) -> str:
    remedy = "get more rows, merge groups, raise min_group_size, or loosen the rule"
    for band in bands_of(rule, test.bands):
        if band.groups is not None and len(band.tested) > len(band.codes):
            absent = band.groups.describe(band.absent)
            return f"There are no {band.stratum.rows_name} in {absent}: {remedy}."
    needs = []
    for band in bands_of(rule, plans):
        weakest, rows = replace(plans[band], limits=limits_of([rule])).growth()
        code = band.codes[weakest]
        present = float(band.effective_sizes(test.sample, test.sample.row_counts)[weakest])
        # Where the rows should have done, the model was unlucky or too near a limit.
        needs.append((max(rows / HELD_OUT_SHARE / present, _LEAST_GROWTH), present, band, code))
    if not needs:
        return ""
    growth, present, band, code = max(needs, key=lambda need: need[0])
    if np.isinf(growth):
        return "No number of rows can show a rule that leaves no room: loosen it."
    amount = f"{float(f'{growth * present:.2g}'):,.0f} {band.stratum.rows_name}"
    worth = " that stand alone" * (test.sample.units is not None)
    if band.groups is None:
        return (
            f"It takes about {amount}{worth}, and there {'is the worth of' if worth else 'are'} "
            f"{present:,.0f}: get more, or loosen it."
        )
    worth = " of known group" * bool(band.groups.proxy) + worth
    return (
        f"The weakest is {band.groups.describe([code])}, which needs about {amount}{worth} and "
        f"has {'the worth of ' if worth else ''}{present:,.0f}: {remedy}."
    )


def _near_constant_regression(
    outcome: RegressionOutcome, solver: Solver, unconstrained: Callable[[], RegressionOutcome]
) -> Iterator[str]:
    if not solver.problem.constraints.bands:
        return
    if not (own := outcome.r_squared) < NEGLIGIBLE_R2:
        if outcome.judged_r_squared < NEGLIGIBLE_R2 and own > _MEMORISED_R2:
            yield _MEMORISES
        return
    # About what a linear model reaches on noise.
    by_chance = solver.n_columns / solver.sample.row_counts.sum()
    free = unconstrained().r_squared
    is_to_blame = free > own + NEGLIGIBLE_R2 or free > 2 * (max(own, 0) + 2 * by_chance)
    remedy = "Raise max_gap, merge groups, or add features that predict within each group."
    yield (
        f"The fitted model is constant, or hardly better: its R² on the training rows is "
        f"{own:.3f}. So a small gap does not show that it is fair. The constraint "
        f"{'is' if is_to_blame else 'is not'} the cause: without it R² is {free:.3f}. "
        f"{remedy if is_to_blame else 'Regularise it less, scale y, or scale or add features.'}"
    )


def _near_constant_classifier(
    outcome: Outcome,
    status: str,
    solver: Solver,
    requirement: Requirement,
    unconstrained: Callable[[], Outcome],
) -> Iterator[str]:
    is_constrained = bool(outcome.constraints.bands)
    own, rows = outcome.own.confusion, "the training rows"
    if not own.is_near_constant:
        own, rows = outcome.confusion, "held-out rows"
    if not own.is_near_constant and is_constrained and outcome.judged:
        yield from _lost_classes(outcome, unconstrained)
    if not own.is_near_constant or not (is_constrained or solver.advice.is_approximate):
        return
    if outcome.own.confusion.lift > _MEMORISED_LIFT and not outcome.constraints.rules:
        yield _MEMORISES
        return
    if is_constrained and not own.is_near_constant_beside(lambda: unconstrained().confusion):
        return
    advice, class_weight = solver.advice, requirement.class_weight
    if class_weight is None and np.any(solver.class_weight != 1):  # A wrapped learner has its own.
        class_weight = "balanced"
    if status == "iteration_limit":
        cause = "The fit stopped early, which may be the cause."
    elif not is_constrained:
        cause = _improve_the_learner(own, advice, class_weight)
    else:
        free = unconstrained().confusion
        is_to_blame = free.lift > own.lift + _MATERIAL_LIFT and (
            not free.is_near_constant or free.lift > 2 * own.lift + _MATERIAL_LIFT
        )
        cause = (
            "So a small gap does not show that it is fair. The constraint "
            f"{'is' if is_to_blame else 'is not'} the cause: without it the balanced accuracy "
            f"is {free.balanced_accuracy:.3f}. "
        )
        if is_to_blame:
            cause += _loosen_the_constraint(outcome.constraints, advice, requirement.max_gap)
            if own.has_rare_class and class_weight is None:
                cause += " As one class is rare, class_weight='balanced' may help too."
        else:
            cause += _improve_the_learner(free, advice, class_weight)
    shares = own.predicted_shares
    degree = "nearly so" if own.predicts_one_class else "hardly better"
    yield (
        f"The fitted model is constant, or {degree}: it predicts "
        f"{outcome.classes[shares.argmax()]!r} for {shares.max():.1%} of {rows}, and "
        f"its balanced accuracy is {own.balanced_accuracy:.3f}, where predicting one class gives "
        f"{1 / own.n_classes:.3g}. {cause}"
    )


def _lost_classes(outcome: Outcome, unconstrained: Callable[[], Outcome]) -> Iterator[str]:
    """A class that is never predicted has no gap, however the groups differ in it."""
    recalls = np.minimum(outcome.own.confusion.recalls, outcome.confusion.recalls)
    lost = [k for k in outcome.judged if recalls[k] < NO_RECALL]
    if not lost:
        return
    free = unconstrained().confusion.recalls
    if len(outcome.judged) > 1:
        lost = [k for k in lost if free[k] >= SOME_RECALL]
    if lost:
        names = " and ".join(
            f"{outcome.classes[k]!r} (without the constraint {free[k]:.1%})" for k in lost
        )
        yield (
            f"The fitted model recalls under {NO_RECALL:.0%} of the class {names}, so a small gap "
            "says little there. Loosen the constraint, or raise the class's class_weight."
        )


def _improve_the_learner(confusion: ConfusionSummary, advice: Advice, class_weight: Any) -> str:
    text = f"{advice.remedy}, or scale or add features."
    if confusion.has_rare_class and class_weight is None:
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
    if any(not rule._compares for rule in constraints.rules):
        return f"The limits on the rates leave no better model: add features, or {loosen}."
    return (
        "What tells the classes apart also tells the groups apart: add features that predict "
        f"within each group, or {loosen}."
    )


def _fewest_rows(constraints: Constraints) -> int:
    return int(min((band.sizes.min() for band in constraints.bands), default=0))


def _narrowest_gap(constraints: Constraints) -> float:
    return limits_of(constraints.rules).max_gap


def _coarse_groups(constraints: Constraints) -> str:
    """Name the groups in which one row moves the rate by over half of the bound."""
    enough = 2 / max(_narrowest_gap(constraints), 2 / _AMPLE_ROWS)
    return constraints.describe_small_groups(max(HANDFUL, enough))
