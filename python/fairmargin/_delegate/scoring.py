"""Makes scorers follow a search's positive class, and hands them its weights and groups."""

import copy
import inspect
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import (
    check_scoring,
    class_likelihood_ratios,
    get_scorer,
    get_scorer_names,
    make_scorer,
)
from sklearn.utils.metaestimators import available_if

from fairmargin._delegate.requests import requests_of, set_requests
from fairmargin._delegate.rows import GROUP_ARGUMENTS, WEIGHTS
from fairmargin._warnings import warn_caller

_MADE = type(get_scorer("accuracy"))
#: scikit-learn's own two take no weights.
_RATIOS = ("positive_likelihood_ratio", "neg_negative_likelihood_ratio")
#: The scorers' names, and the metrics, that have a positive class.
_OF_ONE_CLASS = re.compile(
    r"^(f1|precision|recall|jaccard|average_precision)$|brier_score|likelihood_ratio"
    r"|\b((f1|fbeta|precision|recall|jaccard|average_precision)_score|fairness_gap)\b"
)
_NAMES_ITS_CLASS = re.compile(
    r"pos_label=(?!None)|labels=|^(?!.*average_precision).*average='?(macro|micro|weighted)"
)


class Scorer:
    """One entry of `scoring`, with the names of the metadata that it takes."""

    def __init__(self, scoring: Any, classes: list[Any], positive: int) -> None:
        self.scorer = check_scoring(scoring=scoring)
        if scoring in _RATIOS:
            which = _RATIOS.index(scoring)
            self.scorer = make_scorer(_likelihood_ratio, greater_is_better=not which, which=which)
        #: Whether `make_scorer` made it. Any other callable may look at the model and at `X`.
        self.needs_only_outputs = isinstance(self.scorer, _MADE)
        self.takes = _taken(self.scorer)
        #: What its metric may take unknown to us: the requests list that only since scikit-learn
        #: 1.9, and only until `set_score_request` is called.
        self.may_take: set[str] = set()
        if self.needs_only_outputs:
            offered = {WEIGHTS} if isinstance(scoring, str) else {WEIGHTS, *GROUP_ARGUMENTS}
            self.may_take = offered - requests_of(self.scorer, "score").keys()
        self.positive: tuple[Any, int] | None = None
        if len(classes) == 2 and (classes, positive) != ([0, 1], 1):
            if _leaves_class_open(scoring):
                self.positive = classes[positive], positive
            elif "pos_label" in requests_of(self.scorer, "score") and not (
                isinstance(scoring, str) or _NAMES_ITS_CLASS.search(describe_scorer(scoring))
            ):
                raise ValueError(
                    f"The metric of {describe_scorer(scoring)} takes a pos_label, which the search "
                    f"cannot set. Pass make_scorer(..., pos_label={classes[positive]!r})."
                )

    def __call__(self, model: Any, X: Any, y: Any, metadata: dict[str, Any]) -> float:
        if self.positive is not None:
            model, y = _ZeroOrOne(model, *self.positive), (np.asarray(y) == self.positive[0]) * 1
        while True:
            names = metadata.keys() & (self.takes | self.may_take)
            try:
                with config_context(enable_metadata_routing=bool(GROUP_ARGUMENTS & names)):
                    score = self.scorer(model, X, y, **{name: metadata[name] for name in names})
                break
            except TypeError as error:
                refused = re.search(r"unexpected keyword argument '(\w+)'", str(error))
                if refused is None or refused[1] not in names - self.takes:
                    raise
                self.may_take = self.may_take - {refused[1]}
        if WEIGHTS in metadata.keys() - names:
            _warn_of_no_weights(self.scorer)
        return float(score)


class _ZeroOrOne(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A fitted classifier of two classes, with 1 for its positive one and 0 for the other."""

    classes_ = np.arange(2)

    def __init__(self, model: Any, label: Any, position: int) -> None:
        self.model, self.label, self.position = model, label, position

    def predict(self, X: Any) -> Any:
        return (np.asarray(self.model.predict(X)) == self.label) * 1

    @available_if(lambda self: hasattr(self.model, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        return np.asarray(self.model.predict_proba(X))[:, [1 - self.position, self.position]]

    @available_if(lambda self: hasattr(self.model, "decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        return (2 * self.position - 1) * np.asarray(self.model.decision_function(X))


def describe_scorer(scorer: Any) -> str:
    """Return a scorer's name, or its `repr`: the only public account of its metric and options."""
    try:
        return scorer if isinstance(scorer, str) else repr(scorer)
    except AttributeError:  # scikit-learn 1.7 asks a `partial` for its name.
        return "A scorer"


def requesting_scorers(scoring: Any, given: set[str]) -> Any:
    """Return an inner search's `scoring` as scorers that request what they take of `given`."""
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, Mapping):
        return {name: requesting_scorers(each, given) for name, each in scoring.items()}
    if isinstance(scoring, str) and scoring not in get_scorer_names():
        return scoring
    scorer = copy.copy(get_scorer(scoring))
    requests, names = requests_of(scorer, "score"), _taken(scorer) & given
    if isinstance(scorer, _MADE):
        # Before scikit-learn 1.9 nothing tells whether a metric takes weights, but most do.
        if not requests_of(get_scorer("accuracy"), "score") and scoring not in _RATIOS:
            names |= (given & {WEIGHTS}) - requests.keys()
        if unset := [name for name in names if requests.get(name) is None]:
            kept = {name: each for name, each in requests.items() if each is not None}
            set_requests(scorer, "score", kept | dict.fromkeys(unset, True))
            scoring = scorer
    elif unrouted := sorted(names - requests.keys()):
        raise ValueError(
            f"An inner search cannot pass {' and '.join(unrouted)} on to {scoring!r}. Make that "
            "scorer with make_scorer, or the inner search a FairSearchCV."
        )
    if WEIGHTS in given - names - requests.keys():
        _warn_of_no_weights(scorer)
    return scoring


def counts_another_class(scoring: Any, labels: list[Any], positive: int) -> bool:
    """Whether an inner search's scorer takes 1 for the positive class, although it is not."""
    is_symmetric = "brier" in describe_scorer(scoring)
    return labels[positive] != 1 and _leaves_class_open(scoring) and not is_symmetric


def _leaves_class_open(scoring: Any) -> bool:
    """Whether it is a known metric of one class, and does not say which."""
    text = describe_scorer(scoring) if isinstance(scoring, str | _MADE) else ""
    return bool(_OF_ONE_CLASS.search(text)) and not _NAMES_ITS_CLASS.search(text)


def _taken(scorer: Any) -> set[str]:
    named = () if isinstance(scorer, _MADE) else inspect.signature(scorer).parameters
    requests = dict.fromkeys(named) | requests_of(scorer, "score")
    return {name for name in (WEIGHTS, *GROUP_ARGUMENTS) if requests.get(name, False) is not False}


def _warn_of_no_weights(scorer: Any) -> None:
    text = describe_scorer(scorer)
    warn_caller(f"{text} takes no sample_weight, so it is unweighted.", UserWarning)


def _likelihood_ratio(y_true: Any, y_pred: Any, *, which: int, sample_weight: Any = None) -> float:
    ratios = class_likelihood_ratios(
        y_true, y_pred, labels=[0, 1], sample_weight=sample_weight, replace_undefined_by=1.0
    )
    return float(ratios[which])
