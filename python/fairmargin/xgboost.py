"""The FBI-loss for XGBoost. Needs the `xgboost` extra."""

from typing import Any

import numpy as np
import xgboost
from scipy.special import expit

from fairmargin._backend.loss_kernel import Array
from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._estimators.boosting import (
    BoostedClassifier,
    Objective,
    Training,
    group_codes,
    positive_scale,
    probabilities,
    warn_of_raw_scores,
)

__all__ = ["FBIObjective", "FBIXGBClassifier", "attach_groups", "predict_proba"]

# XGBoost slices this field along with the rows, and reads it only for survival analysis.
_GROUP_FIELD = "label_lower_bound"


class FBIObjective(Objective):
    """The FBI-loss as `obj` for `xgboost.train` and `cv`, or `objective` for `XGBClassifier`.

    The ratios come from the labels and weights of the set being trained on, and from its groups
    if `attach_groups` gave it any. With any custom objective, XGBoost starts from a `base_score`
    of 0.5 unless given another, and ignores `scale_pos_weight`. `FBIXGBClassifier` sees to both.

    Parameters
    ----------
    xi : float, default=1.0
        The strength of the correction; 0 gives the logistic objective.
    """

    def _read(self, dataset: Any) -> tuple[Any, Any, Codes | None]:
        groups = dataset.get_float_info(_GROUP_FIELD)
        codes = groups.astype(np.intp) if groups.size else None
        return dataset.get_label(), _weights(dataset), codes


class FBIXGBClassifier(BoostedClassifier):
    """An `XGBClassifier` trained with the FBI-loss, whose `fit` takes `sensitive_features`.

    Parameters
    ----------
    estimator : XGBClassifier, default=None
        The booster's settings. Its objective is replaced. Its `base_score` defaults to the loss's
        best constant, and its `eval_metric` to the loss. `scale_pos_weight` weighs `classes_[1]`,
        and counts in the cells' sizes.
    xi : float, default=1.0
        The strength of the correction; 0 gives the logistic objective.

    Attributes
    ----------
    estimator_ : XGBClassifier
        The fitted booster.
    classes_ : ndarray of shape (2,)
    feature_importances_ : ndarray of shape (n_features,)
    """

    _OBJECTIVE = FBIObjective
    _EARLIER_MODEL = "xgb_model"
    _OFFSETS = "base_margin"
    _EVALUATION_COLUMNS = ("base_margin_eval_set", "sample_weight_eval_set")

    def _prepare(self, booster: Any) -> Any:
        return xgboost.XGBClassifier() if booster is None else booster

    def _class_weights(self, booster: Any, classes: list[Any], codes: Array) -> tuple[Array, Array]:
        return np.ones(2), np.array([1.0, positive_scale(booster.scale_pos_weight)])

    def _train(
        self, booster: Any, X: Any, codes: Array, training: Training, fit_params: dict[str, Any]
    ) -> None:
        def fbi_loss(labels: Array, scores: Array, sample_weight: Any = None) -> float:
            return training.loss(labels, scores, sample_weight)

        if booster.base_score is None and fit_params.get("xgb_model") is None:
            if str(booster.get_params().get("boost_from_average")) == "0":
                booster.base_score = 0.5
            elif not training.xi:
                booster.base_score = _builtin_start(training.totals, booster.scale_pos_weight)
            elif fit_params.get("base_margin") is None:
                # XGBoost needs a probability that is neither 0 nor 1 in float32.
                booster.base_score = float(expit(np.clip(training.best_constant, -16, 16)))
        metric = booster.eval_metric
        warn_of_raw_scores([metric] if training.evaluation_sizes else [])
        if training.xi and metric is None:
            # XGBoost still records its log loss, and stops on the last metric, which is this.
            booster.eval_metric = fbi_loss
        booster.fit(X, codes, **fit_params)
        booster.eval_metric = metric  # A local function cannot be pickled.

    def _raw_scores(self, X: Any) -> Any:
        return self.estimator_.predict(X, output_margin=True)


def attach_groups(data: xgboost.DMatrix, sensitive_features: Any) -> None:
    """Give each row of `data` its group, which follows it into slices and `xgboost.cv`'s folds.

    The groups are stored in the matrix's `label_lower_bound`. A matrix keeps no pandas index, so
    they pair with its rows by position.
    """
    codes = group_codes(sensitive_features, data.num_row(), _weights(data))
    data.set_float_info(_GROUP_FIELD, codes.astype(np.float32))


def predict_proba(booster: xgboost.Booster, data: xgboost.DMatrix, **options: Any) -> FloatArray:
    """Return both classes' probabilities, which are cost-shifted, not calibrated.

    `options` go to `Booster.predict`.
    """
    return probabilities(booster.predict(data, output_margin=True, **options))


def _builtin_start(totals: Array, scale_pos_weight: Any) -> float:
    """Ask XGBoost: by version and settings, it starts from the mean or a Newton step towards it."""
    probe = xgboost.XGBClassifier(
        n_estimators=1, learning_rate=0, n_jobs=1, scale_pos_weight=scale_pos_weight
    )
    rows = np.zeros((2, 1))
    return float(probe.fit(rows, [0, 1], sample_weight=totals).predict_proba(rows)[0, 1])


def _weights(data: xgboost.DMatrix) -> Any:
    weights = data.get_weight()
    return weights if weights.size else None
