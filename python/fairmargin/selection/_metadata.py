"""Hands weights and groups to the estimators that take them, routing on or off."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sklearn import config_context, get_config
from sklearn.base import is_classifier
from sklearn.ensemble import AdaBoostClassifier, StackingClassifier
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object

from fairmargin._warnings import warn_caller
from fairmargin.selection._rows import GROUP_ARGUMENTS, GROUPS, PROBABILITIES, WEIGHTS, Rows
from fairmargin.selection._scoring import requesting_scorers
from fairmargin.selection._structure import final_step, parts, store_request, transformers

__all__ = ["final_step", "fit_arguments", "fit_classifier", "fit_transformer", "fit_whole"]


def fit_transformer(step: Any, train: Rows, pipeline: Any) -> Rows:
    """Fit a pipeline's `step` in place. Return the transformed rows, and its `transform_input`."""
    if hasattr(step, "fit_transform"):
        X = _fit(step, "fit_transform", train.X, train.y, train.metadata)
    else:
        _fit(step, "fit", train.X, train.y, train.metadata)
        X = step.transform(train.X)
    fit_params = dict(train.fit_params)
    for name in fit_params.keys() & set(pipeline.transform_input or ()):
        is_many = isinstance(given := fit_params[name], tuple)
        fit_params[name] = tuple(map(step.transform, given)) if is_many else step.transform(given)
    return replace(train, X=X, fit_params=fit_params)


def fit_classifier(classifier: Any, train: Rows) -> Any:
    """Fit `classifier` in place."""
    if not hasattr(classifier, "fit"):
        raise ValueError(f"FairSearchCV needs a classifier as the last step, not {classifier!r}.")
    if WEIGHTS in train.metadata and not _accepts(classifier.fit, WEIGHTS):
        raise ValueError(f"sample_weight was given, but {type(classifier).__name__} takes none.")
    _fit(classifier, "fit", train.X, train.y, train.metadata, **train.fit_params)
    return classifier


def fit_whole(estimator: Any, train: Rows) -> Any:
    """Fit a classifier or a pipeline in place, exactly as the folds do."""
    for step in transformers(estimator):
        train = fit_transformer(step, train, estimator)
    fit_classifier(final_step(estimator)[1], train)
    return estimator


def fit_arguments(step: Any, metadata: dict[str, Any], method: str = "fit") -> dict[str, Any]:
    """Return the metadata that `step` takes, unless `set_fit_request` has declined it."""
    return {name: values for name, values in metadata.items() if _wants(step, name, method)}


def _fit(step: Any, method: str, X: Any, y: Any, metadata: dict[str, Any], /, **extra: Any) -> Any:
    def call(arguments: dict[str, Any], is_routed: bool) -> Any:
        with config_context(enable_metadata_routing=is_routed):
            return getattr(step, method)(X, y, **arguments | extra)

    _refuse_resampling(step, metadata)
    if _is_consumer(step):
        arguments = fit_arguments(step, metadata, method)
        is_unserved = PROBABILITIES in metadata.keys() - arguments.keys() - _requests(step).keys()
        if is_unserved and _wants(step, GROUPS, method):
            warn_caller(
                f"{type(step).__name__} takes no group_probabilities, so it is fitted without the "
                "groups."
            )
        is_routed = get_config()["enable_metadata_routing"]
        may_want = method == "fit" and hasattr(step, "predict") and _accepts(step.fit, GROUPS)
        is_unsaid = GROUPS not in arguments and _requests(step).get(GROUPS) is None
        if GROUPS in metadata and may_want and is_unsaid:
            return _offer_groups(step, lambda more: call(arguments | more, is_routed), metadata)
        return call(arguments, is_routed)

    with _fitting_unrouted_member(step, metadata) as served:
        if routed := _request_for_members(step, method, metadata | extra) - extra.keys():
            named = fit_arguments(step, metadata, method).keys() & _named(getattr(step, method))
            arguments = {name: metadata[name] for name in routed | named}
            try:
                result = call(arguments, True)
            except UnsetMetadataPassedError:  # A default scorer cannot be asked.
                if GROUP_ARGUMENTS & routed:
                    raise
            else:
                _warn_of_unserved(step, metadata, arguments, served, is_routed=True)
                return result
        arguments = _unrouted_arguments(step, method, metadata)
        _warn_of_unserved(step, metadata, arguments, served, is_routed=False)
        can_route = not arguments and _routing(step) is not None
        return call(arguments, can_route and get_config()["enable_metadata_routing"])


def _offer_groups(step: Any, fit: Callable[[dict[str, Any]], Any], metadata: dict[str, Any]) -> Any:
    """Only a call can tell whether a fit's `**kwargs` are meant for the groups."""
    try:
        return fit({GROUPS: metadata[GROUPS]})
    except Exception as error:
        if isinstance(error, TypeError) and GROUPS in str(error):
            return fit({})
        try:
            result = fit({})
        except Exception:
            raise error from None
        warn_caller(
            f"{type(step).__name__} was fitted without sensitive_features, because with them it "
            f"raised {error!r}.",
            UserWarning,
        )
        return result


def _request_for_members(step: Any, method: str, metadata: dict[str, Any]) -> set[str]:
    """Let members request what they take and have not declined. Return what `step` then routes."""
    _, *members = parts(step)
    if not members or not metadata or _routing(step) is None:
        return set()
    for member in members:
        request = _own_request(member)
        if request is None or not hasattr(member, "get_metadata_routing"):
            continue
        # `set_fit_request` would refuse a name that only `**kwargs` take.
        fit = "fit" if hasattr(member, "predict") else "fit_transform"
        is_consumer = _is_consumer(member)
        for name in metadata:
            is_wanted = _wants(member, name, fit)
            if request.fit.requests.get(name, None if is_wanted and is_consumer else False) is None:
                request.fit.add_request(param=name, alias=is_wanted)
            for other in (request.score, request.transform):
                if other.requests.get(name, False) is None:
                    other.add_request(param=name, alias=other is request.score)
        store_request(member, request)
    for part in (step, *members):
        if isinstance(part, RFECV) and part.scoring is None and is_classifier(part.estimator):
            part.scoring = "accuracy"  # Its default scorer cannot request anything.
        if not _is_consumer(part) and getattr(part, "scoring", None) is not None:
            part.scoring = requesting_scorers(part.scoring)
    # `TransformerMixin.fit_transform` hands its arguments to `fit`, but routers do not say so.
    routing = _routing(step)
    consumed = routing.consumes(method, list(metadata)) | routing.consumes("fit", list(metadata))
    return {name for name in consumed if _accepts(getattr(step, method), name)}


def _unrouted_arguments(step: Any, method: str, metadata: dict[str, Any]) -> dict[str, Any]:
    """Return what `step` takes while routing is off."""
    wanted = fit_arguments(step, metadata, method)
    if _is_consumer(step):
        return wanted
    own = {name: wanted[name] for name in wanted.keys() & _named(getattr(step, method))}
    if isinstance(step, Pipeline):
        return own or {
            f"{label}__{name}": values
            for label, member in step.steps
            if hasattr(member, "fit") and _accepts(getattr(step, method), f"{label}__")
            for name, values in _unrouted_arguments(member, "fit", metadata).items()
        }
    if WEIGHTS in wanted and any(_wants(member, WEIGHTS) for member in list(parts(step))[1:]):
        own[WEIGHTS] = wanted[WEIGHTS]
    return own


@contextmanager
def _fitting_unrouted_member(step: Any, metadata: dict[str, Any]) -> Iterator[list[Any]]:
    """Take over the fits of a member that scikit-learn does not route to, and yield its parts.

    AdaBoost passes no groups on, and a stack gives its last estimator whatever any other takes.
    Both fit clones of the member on all rows, in order.
    """
    member = None
    has_groups = bool(GROUP_ARGUMENTS & metadata.keys())
    if has_groups and type(step) is AdaBoostClassifier:
        member = step.estimator
    elif has_groups and type(step) is StackingClassifier:
        if step.final_estimator is None:
            step.final_estimator = LogisticRegression()
        member = step.final_estimator
    if member is None or not hasattr(member, "__sklearn_clone__"):
        yield []
        return
    plain_clone = member.__sklearn_clone__

    def clone_member() -> Any:
        twin = plain_clone()

        def fit(X: Any, y: Any, **given: Any) -> Any:
            del twin.fit
            return _fit(twin, "fit", X, y, metadata | given)

        twin.fit = fit
        return twin

    member.__sklearn_clone__ = clone_member
    try:
        yield list(parts(member))
    finally:
        del member.__sklearn_clone__


def _refuse_resampling(step: Any, metadata: dict[str, Any]) -> None:
    # Even a resampler that keeps the number of rows may reorder them, so none is trusted.
    for pipeline in parts(step):
        steps = [each for _, each in pipeline.steps] if isinstance(pipeline, Pipeline) else []
        samplers = [i for i, each in enumerate(steps) if hasattr(each, "fit_resample")]
        for part in parts(steps[samplers[0] + 1 :] if samplers else []):
            wanted = set(fit_arguments(part, metadata))
            if names := sorted(wanted if _is_consumer(part) else wanted & _named(part.fit)):
                raise ValueError(
                    f"{type(steps[samplers[0]]).__name__} resamples the rows but not their "
                    f"{' and '.join(names)}, which {type(part).__name__} takes after it. Use "
                    "class_weight instead of the resampler, or let that step do without: "
                    f"set_fit_request({', '.join(f'{name}=False' for name in names)})."
                )


def _warn_of_unserved(
    step: Any, metadata: dict[str, Any], given: dict[str, Any], served: list[Any], is_routed: bool
) -> None:
    names = {name.rpartition("__")[2] for name in given}
    outer = type(step).__name__
    for member in list(parts(step))[1:]:
        if not _is_consumer(member) or any(member is each for each in served):
            continue
        inner = type(member).__name__
        for name in GROUP_ARGUMENTS & (metadata.keys() - names):
            if _wants(member, name):
                warn_caller(f"{outer} cannot pass {name} on to its {inner}.")
        # With routing off, scikit-learn itself speaks up about weights that it is given.
        if WEIGHTS in metadata and hasattr(member, "predict") and (is_routed or not given):
            is_declined = _requests(member).get(WEIGHTS) is False
            if not is_declined and not (WEIGHTS in names and _wants(member, WEIGHTS)):
                warn_caller(f"{inner} in {outer} is fitted without sample_weight.", UserWarning)


def _wants(step: Any, name: str, method: str = "fit") -> bool:
    fit = getattr(step, method, step.fit)
    request = _requests(step).get(name)
    if request is False or not _accepts(fit, name):
        return False
    # `**kwargs` usually go on to `fit`, or to a base class's.
    fits = [fit, step.fit, *(vars(base).get("fit") for base in type(step).__mro__)]
    if request is True or any(name in _named(each) for each in fits if callable(each)):
        return True
    if name in GROUP_ARGUMENTS:
        is_reduction = any("fairlearn.reductions" in base.__module__ for base in type(step).__mro__)
        return (is_reduction and name == GROUPS) or any(
            _wants(member, name) for member in list(parts(step))[1:]
        )
    return name == WEIGHTS and method == "fit" and hasattr(step, "predict")


def _named(function: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(function).parameters)


def _accepts(function: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(each.name == name or each.kind is each.VAR_KEYWORD for each in parameters)


def _own_request(step: Any) -> Any:
    """Return what `step` requests for itself and not for its members, if it says."""
    routing = _routing(step)
    if isinstance(routing, MetadataRouter):
        routing = routing._self_request
    return routing or getattr(step, "_metadata_request", None)


def _requests(step: Any) -> dict[str, Any]:
    return {} if (request := _own_request(step)) is None else dict(request.fit.requests)


def _is_consumer(step: Any) -> bool:
    """Whether `step` takes metadata as plain arguments, and not through scikit-learn's routing."""
    return not isinstance(_routing(step), MetadataRouter | None)


def _routing(step: Any) -> Any:
    try:
        # With routing off, RidgeCV's answer recurses without end.
        with config_context(enable_metadata_routing=True):
            return get_routing_for_object(step)
    except NotImplementedError:  # Some meta-estimators, such as AdaBoost, refuse to say.
        return None
