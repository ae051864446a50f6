"""The base of the regressors, whose groups' mean predictions are bounded."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from fairmargin._backend.records import Certificate, Problem
from fairmargin._base.arrays import FloatArray
from fairmargin._base.parameters import check_number
from fairmargin._criteria.constraints import Constraints, build_constraints, mean_constraints
from fairmargin._criteria.means import NEGLIGIBLE_R2, binned
from fairmargin._criteria.rates import spread
from fairmargin._dask._lazy import map_rows
from fairmargin._dask._passes import target_moments
from fairmargin._dask._training import DistributedRows
from fairmargin._data.containers import check_not_shuffled, is_dask, refuse_dask
from fairmargin._data.features import validate_features
from fairmargin._data.sample import Sample
from fairmargin._data.targets import as_targets
from fairmargin._data.weights import validate_sample_weight
from fairmargin._fitting.certified import Certified
from fairmargin._fitting.training import regression_rows
from fairmargin._warnings import collect_warnings, warn_caller


class Scale(NamedTuple):
    """The solvers get targets of unit spread around zero: (y - centre) / unit."""

    centre: float
    unit: float


class Regression(NamedTuple):
    #: For the solver's own targets.
    certificate: Certificate
    #: On each training row, or their means over a Dask cell. In the target's units.
    predictions: FloatArray
    squared_errors: FloatArray


class FairRegressor(RegressorMixin, Certified, ABC):  # type: ignore[misc]
    __metadata_request__fit: ClassVar = {"sensitive_features": True}
    _TAKES_DASK: ClassVar[bool] = False

    constraint: str | None
    max_gap: float
    n_bins: int
    min_group_size: int
    intersect: bool

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        sensitive_features: ArrayLike | None = None,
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

        Returns
        -------
        self
        """
        with self._draft() as draft:
            draft._fit(
                *regression_rows(
                    draft, X, y, sample_weight, sensitive_features, takes_dask=self._TAKES_DASK
                )
            )
        return self

    def predict(self, X: ArrayLike) -> FloatArray:
        """Return each row's prediction. This needs no groups."""
        self._require_fit()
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
    def _solve(self, sample: Sample, problem: Problem, scale: Scale) -> Regression:
        """Solve the problem, whose costs are the weights, and set the model's attributes."""

    @abstractmethod
    def _objective_unit(self, scale: Scale) -> float:
        """Return the factor from the solver's objective to the documented one."""

    @abstractmethod
    def _scores(self, X: Any) -> FloatArray:
        """Return the predictions of validated rows."""

    @abstractmethod
    def _scale(self, sample: Sample, mean: float, variance: float) -> Scale:
        """Choose it for the sample's targets, which have these moments."""

    def _fit(self, rows: Any, sample: Sample) -> None:
        max_gap = check_number("max_gap", self.max_gap, at_least=0)
        is_distributed = isinstance(rows, DistributedRows)
        if is_distributed and self.constraint == "equalized_odds":
            raise ValueError(
                "constraint='equalized_odds' is not supported for a regression on Dask "
                "collections. Use 'demographic_parity', or compute() the data."
            )
        targets, variances = target_moments(rows) if is_distributed else (sample.targets, 0.0)
        assert targets is not None
        sample = binned(
            sample.with_targets(targets),
            "demographic_parity" if self.constraint is None else self.constraint,
            self.n_bins,
        )
        self.bin_edges_ = sample.bin_edges
        shares = sample.weights / sample.weights.sum()
        # Taken from one of the targets, so that equal ones have no variance at all.
        mean = float((first := targets[shares.argmax()]) + shares @ (targets - first))
        variance = float(shares @ (np.square(targets - mean) + variances))
        scale = self._scale(sample, mean, variance)
        constraints = mean_constraints(self.constraint, sample, self.intersect, self.min_group_size)
        problem = Problem(
            rows,
            np.ones(len(shares), dtype=np.int8),
            sample.weights,
            constraints,
            max_gap / scale.unit,
            targets=(targets - scale.centre) / scale.unit,
        )
        found = self._solve(sample, problem, scale)
        factor, certificate = self._objective_unit(scale), found.certificate.copy()
        certificate["objective"] *= factor
        certificate["duality_gap"] *= factor
        certificate["constraint_residual"] *= scale.unit
        self._record_certificate(certificate)
        self.gap_ = _widest_band(constraints, found.predictions)

        def r_squared(regression: Regression) -> float:
            return 1 - float(shares @ np.nan_to_num(regression.squared_errors)) / variance

        if constraints.bands and variance and (own := r_squared(found)) < NEGLIGIBLE_R2:
            free = self._quiet_copy()
            unbound = problem._replace(constraints=build_constraints(None, sample))
            with collect_warnings():
                free_r_squared = r_squared(free._solve(sample, unbound, scale))
            by_chance = self.n_features_in_ / sample.row_counts.sum()
            _warn_of_hollow_regression(own, free_r_squared, by_chance)


def _widest_band(constraints: Constraints, predictions: FloatArray) -> float:
    if not constraints.bands:
        return np.nan
    terms = constraints.coefficients * predictions[constraints.rows]
    means = np.add.reduceat(terms, constraints.starts[:-1])
    return max(map(spread, np.split(means, constraints.band_starts[1:-1])))


def _warn_of_hollow_regression(own: float, free: float, by_chance: float) -> None:
    """`by_chance` is about the R² that a linear model reaches on noise."""
    is_to_blame = free > own + NEGLIGIBLE_R2 or free > 2 * (max(own, 0) + 2 * by_chance)
    remedy = "Raise max_gap, merge groups, or add features that predict within each group."
    warn_caller(
        f"The fitted model is constant, or hardly better: its R² on the training rows is "
        f"{own:.3f}. So a small gap does not show that it is fair. The constraint "
        f"{'is' if is_to_blame else 'is not'} the cause: without it R² is {free:.3f}. "
        f"{remedy if is_to_blame else 'Regularise it less, scale y, or scale or add features.'}"
    )
