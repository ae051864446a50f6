"""The FBI-loss for XGBoost. Needs the `xgboost` extra."""

from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from fairmargin._boosting import BoostedClassifier, Objective, group_codes, probabilities

__all__ = ["FBIObjective", "FBIXGBClassifier", "attach_groups", "predict_proba"]

# XGBoost slices this field along with the rows, and reads it only for survival analysis.
_GROUP_FIELD = "label_lower_bound"


class FBIObjective(Objective):
    """The FBI-loss as `obj` for `xgboost.train` and `cv`, or `objective` for `XGBClassifier`.

    The ratios come from the labels and weights of the set being trained on, and from its groups
    if `attach_groups` gave it any.

    Parameters
    ----------
    xi : float, default=1.0
        The strength of the correction; 0 gives the logistic objective.
    """

    def _read(self, dataset: Any) -> tuple[Any, Any, NDArray[np.intp] | None]:
        groups = dataset.get_float_info(_GROUP_FIELD)
        codes = groups.astype(np.intp) if groups.size else None
        return dataset.get_label(), _weights(dataset), codes


class FBIXGBClassifier(BoostedClassifier):
    """An `XGBClassifier` trained with the FBI-loss, whose `fit` takes `sensitive_features`.

    Parameters
    ----------
    estimator : XGBClassifier, default=None
        The booster's settings. Its objective is replaced.
    xi : float, default=1.0
        The strength of the correction; 0 gives the logistic objective.

    Attributes
    ----------
    estimator_ : XGBClassifier
        The fitted booster.
    classes_ : ndarray of shape (2,)
    """

    def _prepare(self, booster: Any) -> Any:
        return xgboost.XGBClassifier() if booster is None else booster

    def _raw_scores(self, X: Any) -> Any:
        return self.estimator_.predict(X, output_margin=True)


def attach_groups(data: xgboost.DMatrix, sensitive_features: Any) -> None:
    """Give each row of `data` its group, which follows it into slices and `xgboost.cv`'s folds.

    The groups are stored in the matrix's `label_lower_bound`.
    """
    codes = group_codes(sensitive_features, data.num_row(), _weights(data))
    data.set_float_info(_GROUP_FIELD, codes.astype(np.float32))


def predict_proba(
    booster: xgboost.Booster, data: xgboost.DMatrix, **options: Any
) -> NDArray[np.float64]:
    """Return both classes' probabilities, which are cost-shifted, not calibrated.

    `options` go to `Booster.predict`.
    """
    return probabilities(booster.predict(data, output_margin=True, **options))


def _weights(data: xgboost.DMatrix) -> Any:
    weights = data.get_weight()
    return weights if weights.size else None
