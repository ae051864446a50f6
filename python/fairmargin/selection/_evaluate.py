"""Fits one batch of candidates on one fold, and measures them."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.utils import get_tags

from fairmargin._caller import Notice, collect_warnings
from fairmargin._constraints import Stratum
from fairmargin._groups import Groups
from fairmargin._native import FloatArray
from fairmargin.metrics._counts import count_table, stratum_rates
from fairmargin.metrics._gap import warn_of_undefined_rates
from fairmargin.selection._metadata import (
    Scorer,
    fit_arguments,
    fit_classifier,
    fit_transformer,
    transformers,
)
from fairmargin.selection._plan import Batch, Path
from fairmargin.selection._rows import Indices, Rows


@dataclass(frozen=True, eq=False)
class Criterion:
    """The gap that a search measures."""

    strata: tuple[Stratum, ...]
    #: The position of the positive class among the sorted classes.
    positive: int
    intersect: bool

    def partitions(self, rows: Rows) -> tuple[Groups, ...]:
        return () if rows.groups is None else rows.groups.partitions(self.intersect)

    def tables(self, rows: Rows, is_selected: Any, weights: FloatArray) -> list[FloatArray]:
        """Return a count table for each partition."""
        is_positive = rows.label_codes == self.positive
        return [count_table(g, is_positive, is_selected, weights) for g in self.partitions(rows)]

    def warn_of_missing_groups(self, rows: Rows) -> None:
        tables = self.tables(rows, False, rows.weights)
        for table, groups in zip(tables, self.partitions(rows), strict=True):
            for stratum in self.strata:
                warn_of_undefined_rates(stratum_rates(table, stratum), stratum, groups)


@dataclass(frozen=True, eq=False)
class Measurement:
    """One candidate on one fold."""

    candidate: int
    fold: int
    scores: list[float]
    tables: list[FloatArray]
    is_constant: bool
    fit_time: float
    score_time: float


@dataclass(frozen=True, eq=False)
class Evaluator:
    """All that jobs have in common. It is sent to joblib's workers."""

    data: Rows
    criterion: Criterion
    #: None stands for accuracy, which comes from the predictions that the gap needs anyway.
    scorers: list[Scorer | None]
    sklearn_config: dict[str, Any]

    def run(
        self, batch: Batch, fold: int, train_rows: Indices, test_rows: Indices
    ) -> tuple[list[Measurement], list[Notice]]:
        with config_context(**self.sklearn_config), collect_warnings() as notices:
            start = time.perf_counter()
            train, test = self._transformed(batch, train_rows, test_rows)
            shared_time = (time.perf_counter() - start) / sum(len(p.indices) for p in batch.paths)
            measurements = []
            for path in batch.paths:
                start = time.perf_counter()
                models = zip(path.indices, _fitted_models(path, train), strict=True)
                along = [self._measure(model, test, index, fold) for index, model in models]
                # A path is solved as a whole, so its candidates share the time equally.
                spent = time.perf_counter() - start - sum(each.score_time for each in along)
                fit_time = shared_time + spent / len(along)
                measurements += [replace(each, fit_time=fit_time) for each in along]
        return measurements, notices

    def _transformed(
        self, batch: Batch, train_rows: Indices, test_rows: Indices
    ) -> tuple[Rows, Rows]:
        steps = transformers(batch.estimator)
        first = steps[0] if steps else batch.paths[0].classifier
        is_pairwise = hasattr(first, "__sklearn_tags__") and get_tags(first).input_tags.pairwise
        columns = train_rows if is_pairwise else None
        train, test = self.data.take(train_rows, columns), self.data.take(test_rows, columns)
        for step in map(clone, steps):
            train = fit_transformer(step, train)
            test = replace(test, X=step.transform(test.X))
        return train, test

    def _measure(self, model: Any, test: Rows, candidate: int, fold: int) -> Measurement:
        start = time.perf_counter()
        predictions = np.asarray(model.predict(test.X))
        is_selected = predictions == test.classes[self.criterion.positive]
        is_rejected = predictions == test.classes[1 - self.criterion.positive]
        if predictions.shape != test.y.shape or not (is_selected | is_rejected).all():
            raise ValueError(
                f"{type(model).__name__}.predict must give one of the classes "
                f"{test.classes.tolist()} for each row. FairSearchCV needs a classifier."
            )
        is_right = is_selected == (test.label_codes == self.criterion.positive)
        scores = [
            float((test.weights * is_right).sum() / test.weights.sum())
            if scorer is None
            else scorer(model, test.X, test.y, test.metadata)
            for scorer in self.scorers
        ]
        return Measurement(
            candidate,
            fold,
            scores,
            self.criterion.tables(test, is_selected, test.weights),
            is_constant=bool(is_selected.all() or is_rejected.all()),
            fit_time=0.0,
            score_time=time.perf_counter() - start,
        )


def _fitted_models(path: Path, train: Rows) -> Iterator[Any]:
    classifier = clone(path.classifier)
    if path.parameter is None:
        yield fit_classifier(classifier, train)
    else:
        arguments = fit_arguments(classifier, train.metadata)
        yield from classifier._fit_path(path.parameter, path.values, train.X, train.y, **arguments)
