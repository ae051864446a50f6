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
    for estimator in _estimators_in(value):
        yield estimator
        yield from parts(members(estimator, frozen=frozen), frozen=frozen)


def members(estimator: Any, *, frozen: bool = False) -> list[Any]:
    """Return the estimators in `estimator`'s own parameters."""
    if not hasattr(estimator, "get_params"):
        return []
    is_closed = isinstance(estimator, FrozenEstimator) and not frozen
    return [] if is_closed else _estimators_in(estimator.get_params(deep=False))


def _estimators_in(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | Mapping):
        inner = value.values() if isinstance(value, Mapping) else value
        return [estimator for each in inner for estimator in _estimators_in(each)]
    return [value] if callable(getattr(value, "fit", None)) and not isinstance(value, type) else []


def _is_plain_pipeline(estimator: Any) -> bool:
    # A subclass may fit its steps in another way, so it is left whole.
    return type(estimator) is Pipeline


def _steps(estimator: Any) -> list[Any]:
    if not _is_plain_pipeline(estimator):
        return [estimator]
    return [step for _, member in estimator.steps for step in _steps(member)]
