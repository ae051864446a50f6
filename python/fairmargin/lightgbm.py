"""The FBI-loss for LightGBM. Needs the `lightgbm` extra."""

from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from fairmargin._boosting import BoostedClassifier, Objective, group_codes, probabilities
from fairmargin._containers import check_length, split_columns

__all__ = ["FBILGBMClassifier", "FBIObjective", "attach_groups", "predict_proba"]

_GROUP_ATTRIBUTE = "_fairmargin_groups"
_METRIC_ALIASES = ("metric", "metrics", "metric_types")


class FBIObjective(Objective):
    """The FBI-loss as the `objective` of `lightgbm.train`, `cv` or `LGBMClassifier`.

    The ratios come from the labels and weights of the set being trained on, and from its groups
    if `attach_groups` gave it any. With any custom objective, LightGBM predicts raw scores: use
    `predict_proba` or `FBILGBMClassifier` for probabilities.

    Parameters
    ----------
    xi : float, default=1.0
        The strength of the correction; 0 gives the logistic objective.
    """

    def _read(self, dataset: Any) -> tuple[Any, Any, NDArray[np.intp] | None]:
        labels, groups = dataset.get_label(), _groups_of(dataset)
        if groups is not None:
            check_length(groups, len(labels), "sensitive_features")
        return labels, dataset.get_weight(), groups


class FBILGBMClassifier(BoostedClassifier):
    """An `LGBMClassifier` trained with the FBI-loss, whose `fit` takes `sensitive_features`.

    Parameters
    ----------
    estimator : LGBMClassifier, default=None
        The booster's settings. Its objective is replaced. Its metric defaults to "auc", because
        LightGBM hands its metrics raw scores, which a log loss would take for probabilities.
    xi : float, default=1.0
        The strength of the correction; 0 gives the logistic objective.

    Attributes
    ----------
    estimator_ : LGBMClassifier
        The fitted booster.
    classes_ : ndarray of shape (2,)
    """

    def _prepare(self, booster: Any) -> Any:
        booster = lightgbm.LGBMClassifier() if booster is None else booster
        if not any(alias in booster.get_params() for alias in _METRIC_ALIASES):
            booster.set_params(metric="auc")
        # With a custom objective, LightGBM fails if this filter leaves a small data set no feature.
        if "feature_pre_filter" not in booster.get_params():
            booster.set_params(feature_pre_filter=False)
        return booster

    def _raw_scores(self, X: Any) -> Any:
        return self.estimator_.predict(X, raw_score=True)


def attach_groups(data: lightgbm.Dataset, sensitive_features: Any) -> None:
    """Give each row of `data` its group, which follows it into subsets and `lightgbm.cv`'s folds.

    The groups are kept on the Python object, so `save_binary` does not store them.
    """
    # Asking the Dataset for its size would construct it, before the training parameters are known.
    columns = split_columns(sensitive_features, "sensitive_features")
    n_rows = len(columns[0][1]) if columns else 0
    if data.label is not None:
        n_rows = len(data.label)
    setattr(data, _GROUP_ATTRIBUTE, group_codes(sensitive_features, n_rows, data.weight))


def predict_proba(booster: lightgbm.Booster, data: Any, **options: Any) -> NDArray[np.float64]:
    """Return both classes' probabilities, which are cost-shifted, not calibrated.

    `options` go to `Booster.predict`. As there, an `init_score` of the training set is not added.
    """
    return probabilities(booster.predict(data, raw_score=True, **options))


def _groups_of(dataset: Any) -> NDArray[np.intp] | None:
    groups: NDArray[np.intp] | None = getattr(dataset, _GROUP_ATTRIBUTE, None)
    if groups is not None or dataset.used_indices is None or dataset.reference is None:
        return groups
    whole = _groups_of(dataset.reference)
    if whole is None:
        return None
    # The indices are a list, too slow to convert again in every round.
    setattr(dataset, _GROUP_ATTRIBUTE, whole[dataset.used_indices])
    return _groups_of(dataset)
