"""The base of the classifiers that the core's own solvers fit."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags

from fairmargin._base.arrays import FloatArray
from fairmargin._base.parameters import check_number
from fairmargin._dask._lazy import map_rows
from fairmargin._data.containers import is_dask
from fairmargin._data.features import validate_features
from fairmargin._data.sample import Sample
from fairmargin._data.weights import resolve_class_weight
from fairmargin._estimators.scoring import RuledClassifier
from fairmargin._fit.fit import fit
from fairmargin._fit.inputs import training_rows
from fairmargin._fit.requirement import Requirement
from fairmargin._solvers.models import decisions
from fairmargin._solvers.solver import Solver, classification_problem
from fairmargin._stats.constraints import Constraints


class FairClassifier(RuledClassifier, ABC):
    _TAKES_DASK: ClassVar[bool] = False

    C: float
    class_weight: Any
    verbose: bool | int
    classes_: NDArray[Any]

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        sensitive_features: ArrayLike | None = None,
        group_probabilities: ArrayLike | None = None,
        group_shares: ArrayLike | Mapping[Any, float] | None = None,
        known_groups: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        error_cost: ArrayLike | None = None,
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
            Each row's group, or a missing value if it is unknown. Without any groups, the fit warns
            and is unconstrained.
        group_probabilities : array-like of shape (n_samples, n_groups), default=None
            Each row's calibrated probability of each group, or all zeros if its group is unknown.
            A data frame's columns name the groups. It counts as one more sensitive column.
        group_shares : dict or array-like of shape (n_groups,), default=None
            The groups' true shares of the rows that have probabilities, by name or in column order.
            Shares that add up to 1 are exact, and whole counts are a sample of that size.
        known_groups : array-like of shape (n_samples,), default=None
            The true group of some rows, drawn at random within each group, and None or NaN
            elsewhere. Estimated groups need this or `group_shares` for any verdict on a rule.
        groups : array-like of shape (n_samples,), default=None
            Each row's person or case. Folds and the held-out half keep its rows together,
            and the test of `confidence` counts them as one draw. These are not the
            sensitive groups.
        error_cost : array-like of shape (n_samples,), default=None
            What a mistake on each row costs, in any unit. It weighs the loss and the search under
            rules, and never the rates. It is divided by its mean, so `C` keeps its meaning.

        Returns
        -------
        self
        """
        with self._draft() as draft:
            requirement = Requirement.of_classifier(self)
            rows, sample = draft._read(
                X,
                y,
                sample_weight,
                sensitive_features,
                group_probabilities,
                group_shares=group_shares,
                known_groups=known_groups,
                groups=groups,
                error_cost=error_cost,
            )
            make_solver = partial(draft._make_solver, requirement)
            result = fit(type(self).__name__, rows, sample, requirement, make_solver)
            draft.__dict__.update(result.publish())
        return self

    def decision_function(self, X: ArrayLike) -> FloatArray:
        """Return each row's score. A positive one predicts `classes_[1]`.

        With more than two classes each has a column, and the highest is predicted.
        """
        self._require_fit("classes_")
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
        self._require_fit("classes_")
        if is_dask(X):
            return map_rows(self, "predict", X, dtype=np.asarray(self.classes_).dtype)
        return np.asarray(self.classes_).take(self._predicted_codes(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _solver(self, **common: Any) -> Solver:
        """Return its solver, given the fields that all solvers have, apart from `execution`."""

    @abstractmethod
    def _scores(self, X: Any) -> FloatArray:
        """Return the scores of validated rows."""

    def _predicted_codes(self, X: Any) -> NDArray[Any]:
        return decisions(self.decision_function(X))

    def _loss_weight(self) -> float:
        return check_number("C", self.C, above=0)

    def _read(
        self, X: Any, y: Any, sample_weight: Any, *sensitive: Any, **more: Any
    ) -> tuple[Any, Sample]:
        self._loss_weight()
        return training_rows(
            self,
            X,
            y,
            sample_weight,
            *sensitive,
            takes_dask=self._TAKES_DASK,
            takes_many=True,
            **more,
        )

    def _make_solver(
        self, requirement: Requirement, rows: Any, sample: Sample, constraints: Constraints
    ) -> Solver:
        if sample.units is not None and (constraints.bands or constraints.gap_bands):
            sample = replace(sample, units=requirement.fold_units(sample))
        classes = sample.classes.tolist()
        weights = resolve_class_weight(self.class_weight, classes, sample.labels, sample.weights)
        with np.errstate(over="ignore"):  # The core refuses what overflows.
            costs = self._loss_weight() * weights
        return self._solver(
            problem=classification_problem(rows, sample, constraints, costs, requirement.mean_gap),
            sample=sample,
            class_weight=weights,
            progress_title=type(self).__name__ if self.verbose else None,
        )
