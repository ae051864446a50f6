"""Makes scorers follow a search's positive class, and hands them its weights and groups."""

import copy
import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from sklearn import config_context
from sklearn.metrics import (
    check_scoring,
    class_likelihood_ratios,
    get_scorer,
    get_scorer_names,
    make_scorer,
)
from sklearn.utils.metadata_routing import get_routing_for_object

from fairmargin._warnings import warn_caller
from fairmargin.selection._rows import GROUP_ARGUMENTS, WEIGHTS
from fairmargin.selection._structure import store_request

# scikit-learn's own two take neither a positive class nor weights.
_LIKELIHOOD_RATIOS = [
    get_scorer(name)._score_func
    for name in ("positive_likelihood_ratio", "neg_negative_likelihood_ratio")
]


class Scorer:
    """One entry of `scoring`, with the names of the metadata that it takes."""

    def __init__(self, scoring: Any, classes: list[Any], positive: int) -> None:
        self.scorer = check_scoring(scoring=scoring)
        #: Whether `make_scorer` made it. Any other callable may look at the model and at `X`.
        self.needs_only_outputs = hasattr(self.scorer, "_score_func")
        if self.needs_only_outputs and len(classes) == 2:
            self.scorer = _with_positive_class(self.scorer, classes, positive)
        self.takes = _taken(self.scorer)

    def __call__(self, model: Any, X: Any, y: Any, metadata: dict[str, Any]) -> float:
        arguments = {name: values for name, values in metadata.items() if name in self.takes}
        if WEIGHTS in metadata.keys() - self.takes:
            warn_caller(
                f"{self.scorer!r} takes no sample_weight, so it is unweighted.", UserWarning
            )
        with config_context(enable_metadata_routing=bool(GROUP_ARGUMENTS & arguments.keys())):
            return float(self.scorer(model, X, y, **arguments))


def requesting_scorers(scoring: Any) -> Any:
    """Return an inner search's `scoring` as scorers that request the metadata which they take."""
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, Mapping):
        return {name: requesting_scorers(each) for name, each in scoring.items()}
    scorer = get_scorer(scoring) if scoring in get_scorer_names() else scoring
    if not hasattr(scorer, "_score_func"):
        return scoring
    request = get_routing_for_object(scorer)
    for name in _taken(scorer):
        request.score.add_request(param=name, alias=request.score.requests.get(name) or True)
    scorer = copy.copy(scorer)
    store_request(scorer, request)
    return scorer


def counts_another_class(scoring: Any, labels: list[Any], positive: int) -> bool:
    """Whether an inner search's scorer takes 1 for the positive class, although it is not."""
    is_named = isinstance(scoring, str) and scoring in get_scorer_names()
    scorer = get_scorer(scoring) if is_named else scoring
    if labels[positive] == 1 or getattr(scorer, "_response_method", None) != "predict":
        return False
    return _with_positive_class(scorer, labels, positive) is not scorer and _takes_one(scorer)


def _takes_one(scorer: Any) -> bool:
    parameter = inspect.signature(scorer._score_func).parameters.get("pos_label")
    return parameter is None or parameter.default == 1


def _requests(scorer: Any) -> dict[str, Any]:
    return dict(getattr(getattr(get_routing_for_object(scorer), "score", None), "requests", {}))


def _taken(scorer: Any) -> set[str]:
    # Before scikit-learn 1.9, a scorer's requests do not list what its metric takes.
    named = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters
    requests = dict.fromkeys(named) | _requests(scorer)
    return {name for name in (WEIGHTS, *GROUP_ARGUMENTS) if requests.get(name, False) is not False}


def _with_positive_class(scorer: Any, classes: list[Any], positive: int) -> Any:
    metric = scorer._score_func
    if metric in _LIKELIHOOD_RATIOS:
        which = _LIKELIHOOD_RATIOS.index(metric)
        labels = [classes[1 - positive], classes[positive]]
        return make_scorer(
            _likelihood_ratio, greater_is_better=scorer._sign > 0, which=which, labels=labels
        )
    given = (metric.keywords if isinstance(metric, partial) else {}) | scorer._kwargs
    defaults = {name: each.default for name, each in inspect.signature(metric).parameters.items()}
    options = defaults | given
    # 1 is the default of scikit-learn's metrics. Any other was chosen by the metric's author.
    is_open = options.get("pos_label", "") in (None, 1, inspect.Parameter.empty)
    is_averaged = scorer._response_method == "predict" and options.get("average") in (
        "macro",
        "micro",
        "weighted",
    )
    if not is_open or is_averaged or given.get("pos_label") is not None:
        return scorer
    scorer = copy.copy(scorer)
    scorer._kwargs = scorer._kwargs | {"pos_label": classes[positive]}
    return scorer


def _likelihood_ratio(
    y_true: Any, y_pred: Any, *, which: int, labels: list[Any], sample_weight: Any = None
) -> float:
    ratios = class_likelihood_ratios(
        y_true, y_pred, labels=labels, sample_weight=sample_weight, replace_undefined_by=1.0
    )
    return float(ratios[which])
