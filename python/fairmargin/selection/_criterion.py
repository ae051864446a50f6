"""Settles which gap a search measures, and which class is its positive one."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from sklearn import ensemble, multiclass

from fairmargin._base.estimator import Estimator
from fairmargin._base.parameters import check_flag
from fairmargin._base.rule import Rule
from fairmargin._data.labels import EVERY_CLASS, positive_index
from fairmargin._data.sample import Sample
from fairmargin._delegate.scoring import counts_another_class
from fairmargin._delegate.structure import parts
from fairmargin._stats.means import DEFAULT_BINS, binned
from fairmargin._stats.rates import Criterion
from fairmargin._stats.rule_sets import check_rules, compared_strata
from fairmargin._stats.strata import Stratum, strata_of
from fairmargin._warnings import warn_caller
from fairmargin.rules import MaxGap

# These fit their members on the labels 0 and 1, whatever the caller's are.
_RECODERS = (
    ensemble.BaggingClassifier,
    ensemble.StackingClassifier,
    ensemble.VotingClassifier,
    multiclass.OneVsOneClassifier,
    multiclass.OneVsRestClassifier,
)


def resolve_criterion(
    search: Any, models: list[Any], classes: list[Any]
) -> tuple[Criterion, int, bool]:
    """Return the criterion, the position of the positive class, and whether anybody named that.

    Each setting is the search's, or else that of the fair estimators in its candidates.
    """
    fair = _fair_parts(models, classes)

    resolve = partial(_setting, search, [part for part, _ in fair])
    positive = resolve_positive(search.pos_label, models, classes)
    if len(classes) == 2:
        _warn_of_other_positives(search, models, classes, positive)
    strata = compared_strata(check_rules(search.rules))
    if not strata or search.constraint is not None or search.max_gap is not None:
        strata = _strata(search.constraint, [part for part, _ in fair])
    intersect = check_flag("intersect", resolve("intersect", True))
    is_named = any(getattr(part, "pos_label", None) is not None for part, _ in [(search, 0), *fair])
    return Criterion(strata, intersect, positive == EVERY_CLASS), positive, is_named


def resolve_bins(search: Any, models: list[Any], sample: Sample) -> tuple[Sample, bool]:
    """For a regression: return the sample in the criterion's bins, and whether groups intersect."""
    resolve = partial(_setting, search, [part for part, _ in _fair_parts(models, [])])
    sample = binned(
        sample, resolve("constraint", "demographic_parity"), resolve("n_bins", DEFAULT_BINS)
    )
    return sample, check_flag("intersect", resolve("intersect", True))


def _setting(search: Any, fair: list[Any], name: str, default: Any) -> Any:
    if getattr(search, name, None) is not None:
        return getattr(search, name)
    return _agreed(name, [getattr(part, name, None) for part in fair], default)


def _warn_of_other_positives(
    search: Any, models: list[Any], classes: list[Any], positive: int
) -> None:
    for part, labels in _fair_parts(models, classes):
        # An inner search without a pos_label has its estimator's, which is checked in turn.
        label = getattr(part, "pos_label", None)
        has_demands = getattr(part, "constraint", None) or getattr(part, "rules", None)
        is_constrained = has_demands and not isinstance(part, type(search))
        if (label is not None or is_constrained) and positive_index(labels, label) != positive:
            warn_caller(
                f"The search's positive class is {classes[positive]!r}, but that of its "
                f"{type(part).__name__} is {classes[1 - positive]!r}, so the rates that it "
                "equalises may not be those that the search measures. Give both the same pos_label."
            )
            break
    for part, labels in _labelled_parts(models, classes):
        is_foreign = not isinstance(part, Estimator)
        if is_foreign and counts_another_class(getattr(part, "scoring", None), labels, positive):
            warn_caller(
                f"The search's positive class is {classes[positive]!r}, but the scoring of its "
                f"{type(part).__name__} counts the label 1. Give that a scorer from "
                f"make_scorer(..., pos_label={labels[positive]!r})."
            )
            break


def resolve_positive(pos_label: Any, models: Iterable[Any], classes: list[Any]) -> int:
    """Return the position of a search's positive class among the sorted `classes`."""
    if pos_label is not None:
        return positive_index(classes, pos_label)
    named = [
        positive_index(labels, part.pos_label)
        for part, labels in _fair_parts(models, classes)
        if getattr(part, "pos_label", None) is not None and len(labels) == len(classes)
    ]
    return int(_agreed("pos_label", named, positive_index(classes, None)))


def _strata(constraint: str | None, estimators: list[Any]) -> tuple[Stratum, ...]:
    """Return those of the search's constraint, or else those of the estimators' own gaps."""
    if constraint is not None:
        return strata_of(constraint)
    ruled, named = [], []
    for each in estimators:
        # Bad rules are left for the fit to refuse, where `error_score` applies.
        given = getattr(each, "rules", None)
        given = given if isinstance(given, list | tuple) else [given]
        ruled += (rules := [rule for rule in given if isinstance(rule, Rule)])
        if not rules or each.max_gap is not None:
            named.append(getattr(each, "constraint", None))
    agreed = _agreed("constraint", named, None if ruled else "equal_opportunity")
    gaps = [] if agreed is None else [MaxGap(each.key, 0) for each in strata_of(agreed)]
    return compared_strata([*ruled, *gaps])


def _fair_parts(models: Iterable[Any], classes: list[Any]) -> list[tuple[Any, list[Any]]]:
    """Return this library's estimators, each with the labels that it is fitted on."""
    return [each for each in _labelled_parts(models, classes) if isinstance(each[0], Estimator)]


def _labelled_parts(models: Iterable[Any], classes: list[Any]) -> list[tuple[Any, list[Any]]]:
    found = list(parts(list(models), frozen=True))
    recoded = {id(each) for part in found if isinstance(part, _RECODERS) for each in parts(part)}
    return [(part, [0, 1] if id(part) in recoded else classes) for part in found]


def _agreed(name: str, values: list[Any], default: Any) -> Any:
    found = [value for value in values if value is not None]
    if any(value != found[0] for value in found):
        raise ValueError(
            f"The candidates differ in {name}, so pass FairSearchCV({name}=...) to say which gap "
            "to compare them by."
        )
    return found[0] if found else default
