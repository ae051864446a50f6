"""The base of the classifiers that the core's own solvers fit."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags

from fairmargin._backend.records import Problem
from fairmargin._base.arrays import FloatArray
from fairmargin._base.parameters import check_number
from fairmargin._criteria.constraints import Constraints
from fairmargin._dask._lazy import map_rows
from fairmargin._data.containers import is_dask
from fairmargin._data.features import validate_features
from fairmargin._data.sample import Sample
from fairmargin._data.weights import resolve_class_weight
from fairmargin._fitting.certified import Certified
from fairmargin._fitting.outcome import Solution, decisions
from fairmargin._fitting.ruled import RuledClassifier
from fairmargin._fitting.training import training_rows


class FairClassifier(Certified, RuledClassifier):
    _TAKES_DASK: ClassVar[bool] = False

    C: float
    epsilon: float
    class_weight: Any
    intercept_: FloatArray

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        sensitive_features: ArrayLike | None = None,
        group_probabilities: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. If this raises or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. For a linear model, all arguments may be Dask collections.
        y : array-like of shape (n_samples,)
            Labels of up to 256 classes. Dask collections, a GPU, `confidence` and
            `group_probabilities` take only two.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, which act as if the rows were repeated that often. Under
            `confidence`, each row is one draw, and the rows behind a rate must weigh the same or 0.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            Each row's group. Without it, the fit warns and is unconstrained.
        group_probabilities : array-like of shape (n_samples, n_groups), default=None
            In place of `sensitive_features`: each row's calibrated probability of each group, or
            all zeros if its group is unknown. A data frame's columns name the groups.

        Returns
        -------
        self
        """
        with self._draft() as draft:
            rows, sample = draft._read(X, y, sample_weight, sensitive_features, group_probabilities)
            draft._fit(rows, sample)
        return self

    def decision_function(self, X: ArrayLike) -> FloatArray:
        """Return each row's score. A positive one predicts `classes_[1]`.

        With more than two classes each has a column, and the highest is predicted.
        """
        self._require_fit()
        if is_dask(X):
            return map_rows(
                self,
                "decision_function",
                X,
                width=len(self.classes_) if len(self.classes_) > 2 else None,
            )
        return self._scores(validate_features(self, X))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return each row's class. This is deterministic, and needs no groups."""
        self._require_fit()
        if is_dask(X):
            return map_rows(self, "predict", X, dtype=np.asarray(self.classes_).dtype)
        return np.asarray(self.classes_).take(self._predicted_codes(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _predicted_codes(self, X: Any) -> NDArray[Any]:
        return decisions(self.decision_function(X))

    def _loss_weight(self) -> float:
        return check_number("C", self.C, above=0)

    def _path_solver(
        self, sample: Sample, problem: Problem, parameter: str, values: Sequence[float]
    ) -> Callable[[Self, Problem], Solution]:
        """Return what solves each step of a path. A solver that can share work overrides this."""
        return lambda model, step: model._solve(sample, step)

    def _read(self, X: Any, y: Any, sample_weight: Any, *groups: Any) -> tuple[Any, Sample]:
        self._loss_weight()
        check_number("epsilon", self.epsilon, at_least=0)
        self._check_rules()
        rows, sample = training_rows(
            self, X, y, sample_weight, *groups, takes_dask=self._TAKES_DASK, takes_many=True
        )
        self.classes_ = sample.classes
        return rows, sample

    def _class_weights(self, sample: Sample) -> FloatArray:
        return resolve_class_weight(
            self.class_weight, sample.classes.tolist(), sample.labels, sample.weights
        )

    def _problem(self, rows: Any, sample: Sample, constraints: Constraints) -> Problem:
        return self._weighed(rows, sample, constraints, self._loss_weight(), float(self.epsilon))
