"""The base of the regressors, whose groups' mean predictions are bounded."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from fairmargin._base.arrays import FloatArray
from fairmargin._base.estimator import Estimator
from fairmargin._dask._lazy import map_rows
from fairmargin._data.containers import check_not_shuffled, is_dask, refuse_dask
from fairmargin._data.features import validate_features
from fairmargin._data.sample import Sample
from fairmargin._data.targets import as_targets
from fairmargin._data.weights import validate_sample_weight
from fairmargin._fit.fit import fit
from fairmargin._fit.inputs import regression_rows
from fairmargin._fit.requirement import Requirement
from fairmargin._solvers.solver import Scale, Solver, regression_problem
from fairmargin._stats.constraints import Constraints


class FairRegressor(RegressorMixin, Estimator, ABC):  # type: ignore[misc]
    __metadata_request__fit: ClassVar = {"sensitive_features": True, "groups": True}
    _TAKES_DASK: ClassVar[bool] = False

    verbose: bool | int

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        sensitive_features: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. If this raises or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. For `FairRidge`, all arguments may be Dask collections.
        y : array-like of shape (n_samples,)
            One real target for each row.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, which act as if the rows were repeated that often.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            Each row's group. Without it, the fit warns and is unconstrained.
        groups : array-like of shape (n_samples,), default=None
            Each row's person or case. Any folds keep its rows together. These are not the
            sensitive groups.

        Returns
        -------
        self
        """
        with self._draft() as draft:
            requirement = Requirement.of_regressor(self)
            rows, sample = regression_rows(
                draft,
                X,
                y,
                sample_weight,
                sensitive_features,
                takes_dask=self._TAKES_DASK,
                groups=groups,
            )
            make_solver = partial(draft._make_solver, requirement)
            result = fit(type(self).__name__, rows, sample, requirement, make_solver)
            draft.__dict__.update(result.publish())
        return self

    def predict(self, X: ArrayLike) -> FloatArray:
        """Return each row's prediction. This needs no groups."""
        self._require_fit("intercept_")
        if is_dask(X):
            return map_rows(self, "predict", X)
        return self._scores(validate_features(self, X))

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the weighted R² of `predict`."""
        refuse_dask(X, "X")
        check_not_shuffled(X=X, y=y, sample_weight=sample_weight)
        predictions = self.predict(X)
        weights, present = validate_sample_weight(sample_weight, len(predictions))
        targets = as_targets(y, len(predictions), present)
        return float(r2_score(targets, predictions, sample_weight=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _scale_and_costs(self, sample: Sample) -> tuple[Scale, FloatArray]:
        """Return the scale of the solver's targets, and each row's cost on that scale."""

    @abstractmethod
    def _solver(self, **common: Any) -> Solver:
        """Return its solver, given the fields that all solvers have, apart from `execution`."""

    @abstractmethod
    def _scores(self, X: Any) -> FloatArray:
        """Return the predictions of validated rows."""

    def _make_solver(
        self, requirement: Requirement, rows: Any, sample: Sample, constraints: Constraints
    ) -> Solver:
        if sample.units is not None and (constraints.bands or constraints.gap_bands):
            sample = replace(sample, units=requirement.fold_units(sample))
        scale, costs = self._scale_and_costs(sample)
        gap = requirement.mean_gap
        return self._solver(
            problem=regression_problem(rows, sample, constraints, costs, gap, scale),
            sample=sample,
            scale=scale,
            progress_title=type(self).__name__ if self.verbose else None,
        )
