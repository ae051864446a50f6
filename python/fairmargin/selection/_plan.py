"""Groups a grid's candidates by the work that they can share."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from sklearn.base import clone

from fairmargin._delegate.structure import final_step, transformers
from fairmargin._estimators.classifier import FairClassifier

_PATH_PARAMETERS = ("C", "epsilon")


@dataclass(frozen=True, eq=False)
class Path:
    """Candidates whose classifiers differ in `parameter` alone, in its ascending order."""

    classifier: Any
    indices: list[int]
    #: None for a single candidate.
    parameter: str | None
    values: list[Any]


@dataclass(frozen=True, eq=False)
class Batch:
    """Paths that have the same transformers. One batch on one fold is one job."""

    #: Any one of the candidates.
    estimator: Any
    paths: list[Path]


def configure(estimator: Any, candidate: dict[str, Any]) -> Any:
    """Return an unfitted copy with a candidate's parameters, which may be estimators too."""
    return clone(estimator).set_params(**clone(candidate, safe=False))


def is_own_classifier(classifier: Any) -> bool:
    """Whether a path is known to equal separate fits. A subclass may override any part of one."""
    is_ours = type(classifier).__module__ == "fairmargin"
    return is_ours and isinstance(classifier, FairClassifier)


def plan_batches(estimator: Any, candidates: list[dict[str, Any]]) -> list[Batch]:
    prefix, _ = final_step(estimator)
    others = [
        [name for name in candidate if not f"{name}__".startswith(prefix)]
        for candidate in candidates
    ]
    batches = []
    for indices in _group(candidates, range(len(candidates)), others):
        paths = _plan_paths(estimator, prefix, candidates, indices)
        batches += _merge(paths, prefix)
    return batches


def _plan_paths(
    estimator: Any, prefix: str, candidates: list[dict[str, Any]], indices: list[int]
) -> list[Batch]:
    def count_values(parameter: str) -> int:
        return len({_key(candidates[index].get(prefix + parameter)) for index in indices})

    parameter = max(_PATH_PARAMETERS, key=count_values)
    varied = prefix + parameter
    fixed = [[name for name in candidate if name != varied] for candidate in candidates]
    batches = []
    for members in _group(candidates, indices, fixed):
        first = configure(estimator, candidates[members[0]])
        found_prefix, classifier = final_step(first)
        if (
            is_own_classifier(classifier)
            and classifier.confidence is None
            and found_prefix == prefix
            and all(_is_finite(candidates[index].get(varied)) for index in members)
        ):
            members.sort(key=lambda index: candidates[index][varied])
            values = [candidates[index][varied] for index in members]
            batches.append(Batch(first, [Path(classifier, members, parameter, values)]))
            continue
        for index in members:
            single = configure(estimator, candidates[index])
            batches.append(Batch(single, [Path(final_step(single)[1], [index], None, [])]))
    return batches


def _merge(batches: list[Batch], prefix: str) -> list[Batch]:
    """Join batches that have transformers to share. Without any, smaller jobs balance better."""
    # The grid may swap the classifier for a pipeline, which brings transformers of its own.
    is_swapped = any(final_step(batch.estimator)[0] != prefix for batch in batches)
    if is_swapped or not transformers(batches[0].estimator):
        return batches
    return [Batch(batches[0].estimator, [path for batch in batches for path in batch.paths])]


def _group(
    candidates: list[dict[str, Any]], indices: Iterable[int], names: list[list[str]]
) -> list[list[int]]:
    """Collect the candidates that agree in their `names`."""
    groups: dict[Hashable, list[int]] = {}
    for index in indices:
        key = tuple((name, _key(candidates[index][name])) for name in sorted(names[index]))
        groups.setdefault(key, []).append(index)
    return list(groups.values())


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _key(value: Any) -> Hashable:
    # A grid hands the same object to all its candidates, so identity serves for the rest.
    return repr(value) if isinstance(value, str | int | float | None) else id(value)
