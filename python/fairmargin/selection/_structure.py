"""Takes pipelines apart, and finds the estimators inside other estimators."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline


def final_step(estimator: Any) -> tuple[str, Any]:
    """Return the prefix of the classifier's parameters, and the classifier."""
    if not _is_plain_pipeline(estimator):
        return "", estimator
    name, last = estimator.steps[-1]
    prefix, classifier = final_step(last)
    return f"{name}__{prefix}", classifier


def transformers(estimator: Any) -> list[Any]:
    """Return the steps that come before the classifier, with nested pipelines spread out."""
    return [step for step in _steps(estimator)[:-1] if not isinstance(step, str | None)]


def with_classifier(estimator: Any, classifier: Any) -> Any:
    """Return a pipeline that shares `estimator`'s transformers and ends in `classifier`."""
    if not _is_plain_pipeline(estimator):
        return classifier
    name, last = estimator.steps[-1]
    whole = copy.copy(estimator)
    whole.steps = [*estimator.steps[:-1], (name, with_classifier(last, classifier))]
    return whole


def parts(value: Any, *, frozen: bool = False) -> Iterator[Any]:
    """Yield an estimator and then those in its parameters, at any depth.

    Those in a `FrozenEstimator` are the caller's own objects and are never fitted, so they are
    left out unless `frozen` is set.
    """
    inner: Any = ()
    if isinstance(value, list | tuple):
        inner = value
    elif isinstance(value, Mapping):
        inner = value.values()
    elif callable(getattr(value, "fit", None)) and not isinstance(value, type):
        yield value
        if hasattr(value, "get_params") and (frozen or not isinstance(value, FrozenEstimator)):
            inner = value.get_params(deep=False).values()
    for each in inner:
        yield from parts(each, frozen=frozen)


def store_request(owner: Any, request: Any) -> None:
    """Make `request` the metadata request of an estimator or a scorer."""
    # A request may refer back to its owner, and skops cannot save that cycle.
    for each in (request, *vars(request).values()):
        if hasattr(each, "owner"):
            each.owner = type(owner).__name__
    owner._metadata_request = request


def _is_plain_pipeline(estimator: Any) -> bool:
    # A subclass may fit its steps in another way, so it is left whole.
    return type(estimator) is Pipeline


def _steps(estimator: Any) -> list[Any]:
    if not _is_plain_pipeline(estimator):
        return [estimator]
    return [step for _, member in estimator.steps for step in _steps(member)]
