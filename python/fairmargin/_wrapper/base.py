"""What the estimators share that fit another library's learner under rules, with a frontier."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import MetaEstimatorMixin

from fairmargin._base.arrays import FloatArray
from fairmargin._base.parameters import check_integer, check_max_gap
from fairmargin._data.containers import refuse_dask
from fairmargin._data.features import check_columns, record_features
from fairmargin._data.sample import Sample
from fairmargin._delegate.folds import Fold, make_folds
from fairmargin._delegate.rows import WEIGHTS, Rows, validate_rows
from fairmargin._delegate.structure import final_step
from fairmargin._estimators.scoring import RuledClassifier
from fairmargin._fit.fit import fit
from fairmargin._fit.requirement import Requirement
from fairmargin._solvers.models import decisions
from fairmargin._solvers.solver import HELD_OUT, OUT_OF_FOLD
from fairmargin._stats.constraints import Constraints
from fairmargin._stats.verdicts import is_unchecked
from fairmargin._warnings import warn_caller
from fairmargin._wrapper.frontier import FrontierSolver, Points
from fairmargin._wrapper.libraries import check_booster_rows

_DEFAULT_MAX_GAP = 0.02
#: The attributes that `select` changes, beside the model.
_OF_A_POINT = (
    "best_index_",
    "gap_",
    "status_",
    "meets_rules_",
    "_rule_results_",
    "measured_on_",
    "calibration_",
)


class FrontierClassifier(MetaEstimatorMixin, RuledClassifier, ABC):  # type: ignore[misc]
    _model_: Any
    _points_: Points
    _as_fitted_: dict[str, Any]

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        sensitive_features: ArrayLike | None = None,
        group_probabilities: ArrayLike | None = None,
        group_shares: ArrayLike | Mapping[Any, float] | None = None,
        known_groups: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        error_cost: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the model. If this raises or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        X, y
            What `estimator` takes, with labels of up to 256 classes. The fair boosters,
            `confidence` and `group_probabilities` take only two.
        sample_weight : array-like of shape (n_samples,), default=None
            Weighs the rates and the errors, and goes to every step that takes it. Under
            `confidence`, the rows behind a rate must weigh the same or 0.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            Each row's group, or a missing value if it is unknown. Without any groups, the fit warns
            and keeps only `Overall` rules.
        group_probabilities : array-like of shape (n_samples, n_groups), default=None
            Each row's calibrated probability of each group, or all zeros if its group is unknown.
            It counts as one more sensitive column.
        group_shares : dict or array-like of shape (n_groups,), default=None
            The groups' true shares of the rows that have probabilities, by name or in column order.
            Shares that add up to 1 are exact, and whole counts are a sample of that size.
        known_groups : array-like of shape (n_samples,), default=None
            The true group of some rows, drawn at random within each group, and None or NaN
            elsewhere. Estimated groups need this or `group_shares` for any verdict on a rule.
        groups : array-like of shape (n_samples,), default=None
            Each row's person or case. Folds and the held-out half keep its rows together, and the
            test of `confidence` counts them as one draw. These are not the sensitive groups.
        error_cost : array-like of shape (n_samples,), default=None
            What a mistake on each row costs, in any unit. It weighs the search, and never the
            rates. The classifier gets it too, within its sample weights if it takes no costs.
        **fit_params
            For the classifier's `fit`. Any group models get only those that describe `X`, such as
            `categorical_feature`.

        Returns
        -------
        self
        """
        requirement = Requirement.of_classifier(self, _DEFAULT_MAX_GAP)
        self._check_estimator()
        data = validate_rows(
            X,
            y,
            sample_weight,
            sensitive_features,
            group_probabilities,
            self.pos_label,
            group_shares=group_shares,
            known_groups=known_groups,
            groups=groups,
            error_cost=error_cost,
        )
        if (data.sample.weights[data.sample.is_present] == 1).all():
            data.metadata.pop(WEIGHTS, None)  # So a learner that takes none can have absent rows.
        check_booster_rows(self.estimator, X)
        prefix, _ = final_step(self.estimator)
        fit_params = {name.removeprefix(prefix): value for name, value in fit_params.items()}
        with self._draft() as draft:
            record_features(draft, X)
            rows = replace(data, fit_params=fit_params)
            make_solver = partial(draft._cross_fit, groups)
            result = fit(type(self).__name__, rows, data.sample, requirement, make_solver)
            draft.__dict__.update(result.publish())
            draft.frontier_["meets_rules"] &= not is_unchecked(requirement.rules, data.sample)
            draft._as_fitted_ = {key: vars(draft)[key] for key in _OF_A_POINT if key in vars(draft)}
        return self

    def decision_function(self, X: Any) -> FloatArray:
        """Return each row's score. A positive one predicts `classes_[1]`.

        With more than two classes each has a column, and the highest is predicted.
        """
        self._require_fit("classes_")
        refuse_dask(X, "X")
        check_columns(self, X)
        check_booster_rows(self.estimator, X)
        return np.asarray(self._model_.scores(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's class. This is deterministic, and needs no groups."""
        codes = decisions(self.decision_function(X))
        return np.asarray(self.classes_).take(codes)

    def select(self, index: int | None = None, *, max_gap: float | None = None) -> Self:
        """Return a copy that predicts by another model of `frontier_`. Nothing is refitted.

        Its `meets_rules_` still speaks of the rules of the fit. Under `confidence`, only the
        fitted model was tested, so it is False for all others.

        Parameters
        ----------
        index : int, default=None
            A place in `frontier_`.
        max_gap : float, default=None
            Instead, take the model of least error or cost whose "gap" is at most this, among those
            that keep the floors and quotas of `rules`.

        Returns
        -------
        estimator
        """
        self._require_fit("classes_")
        table, points = self.frontier_, self._points_
        if (index is None) == (max_gap is None):
            raise ValueError("select takes either an index or max_gap.")
        if max_gap is not None:
            gaps = np.where(points.keeps_ranges, table["gap"], np.inf)
            if not (within := gaps <= check_max_gap(max_gap)).any():
                raise ValueError(
                    f"The smallest gap on the frontier is {gaps.min():.4g}, which is not within "
                    f"max_gap={max_gap:g}."
                    if points.keeps_ranges.any()
                    else "No model on the frontier keeps the floors and quotas. Select by index."
                )
            index = int(np.where(within, points.errors, np.inf).argmin())
        count = len(table["gap"])
        place = check_integer("index", index, at_least=-count, at_most=count - 1) % count
        other = copy.copy(self)
        other._model_ = self._model_._replace(weights=points.weights[place])
        if place == points.chosen:
            other.__dict__.update(self._as_fitted_)
            return other
        other.best_index_, other.gap_ = place, float(points.gaps[place])
        other.calibration_ = points.calibrations[place]
        other.status_ = "optimal" if other._model_.is_unconstrained else "searched"
        other.__dict__.pop("_rule_results_", None)
        other.measured_on_, fitted = OUT_OF_FOLD, self._as_fitted_
        was_tested = any(
            each.measured_on == HELD_OUT for _, each in fitted.get("_rule_results_", ())
        )
        other.meets_rules_ = bool(table["meets_rules"][place]) and not was_tested
        if table["is_hollow"][place]:
            warn_caller(
                "The selected model hardly beats a constant, so its small gap says little: its "
                f"balanced accuracy is {table['balanced_accuracy'][place]:.3f}."
            )
        return other

    @abstractmethod
    def _check_estimator(self) -> None:
        """Refuse an `estimator` of the wrong kind."""

    @abstractmethod
    def _cross_fit(
        self, split_groups: Any, whole: Rows, sample: Sample, constraints: Constraints
    ) -> FrontierSolver:
        """Fit the learners on the sample's rows, and return what combines them."""

    def _folds(self, data: Rows, split_groups: Any) -> list[Fold]:
        folds = make_folds(self.cv, data, split_groups, shuffle=True)
        visits = np.bincount(np.concatenate([test for _, test in folds]), minlength=len(data.y))
        if (visits != data.sample.is_present).any() or any(np.isin(*fold).any() for fold in folds):
            raise ValueError(
                "cv must validate on every row exactly once, and never train on the same row, as "
                "KFold does. FairClassifierCV takes a model that is fitted already as a "
                "FrozenEstimator."
            )
        classes = data.sample.classes
        for train, _ in folds:
            if len(absent := np.setdiff1d(np.arange(len(classes)), data.sample.labels[train])):
                left = len(classes) - len(absent)
                raise ValueError(
                    f"A fold has only {'one class' if left == 1 else f'{left} classes'} to train "
                    f"on: the class {classes.tolist()[absent[0]]!r} has too few rows. Add some, or "
                    "merge it with another."
                )
        return folds
