"""What is particular to each library of learners: its settings, and one like it for the groups."""

import re
from typing import Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from fairmargin._base.arrays import FloatArray
from fairmargin._data.containers import is_instance_of
from fairmargin._data.sample import Sample
from fairmargin._data.weights import resolve_class_weight
from fairmargin.selection._structure import final_step, parts, with_classifier

#: Settings that speak of the labels, or of rows that stand ready to stop early on. Aliases too.
_OF_THE_LABELS = re.compile(
    r"objective.*|app|application|loss|.*metric.*|sigmoid|base_score|class_weight|scale_pos_weight"
    r"|.*unbalance.*|(pos|neg)_.*|monoton.*|mc|early_stopping.*|n_iter_no_change|callbacks"
    r"|num_class(es)?"
)
#: The same among scikit-learn's, where None switches each off.
_UNSET_FOR_GROUPS = ("class_weight", "monotonic_cst", "priors", "class_prior", "pos_label")
_LEAF_SIZES = ("min_child_samples", "min_data_in_leaf", "min_samples_leaf")


def is_lightgbm(model: Any) -> bool:
    return is_instance_of(model, "lightgbm", "LGBMModel")


def is_xgboost(model: Any) -> bool:
    return is_instance_of(model, "xgboost", "XGBModel")


def thawed(estimator: Any) -> Any:
    return estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator


def seeded(estimator: Any) -> Any:
    """Return an unfitted copy that fits alike every time. The boosters do so already."""
    copy = clone(estimator)
    for part in parts(copy):
        is_booster = is_lightgbm(part) or is_xgboost(part)
        if not is_booster and part.get_params(deep=False).get("random_state", 0) is None:
            part.set_params(random_state=0)
    return copy


def own_class_weight(estimator: Any, sample: Sample) -> FloatArray:
    """Return the weights that a learner gives the classes, by its own settings."""
    last = thawed(final_step(thawed(estimator))[1])
    settings = last.get_params(deep=False) if hasattr(last, "get_params") else {}
    given = settings.get("class_weight")
    if settings.get("is_unbalance") or given == "balanced_subsample":
        given = "balanced"
    weights = resolve_class_weight(given, sample.classes.tolist(), sample.labels, sample.weights)
    if not sample.has_many_classes:
        weights[1] *= settings.get("scale_pos_weight") or 1.0
    return weights


def derive_response_learner(estimator: Any) -> Any:
    """Return the same learner without what it was told of the labels.

    A booster becomes its library's regressor, as a sum of trees must give the probability itself.
    """
    whole = thawed(estimator)
    last = thawed(final_step(whole)[1])
    if not hasattr(last, "get_params"):
        raise ValueError(
            f"No learner of the groups can be derived from {type(last).__name__}, which can't be "
            "cloned. Pass response_estimator."
        )
    if is_lightgbm(last) or is_xgboost(last):
        derived = _regressor_like(last)
    else:
        derived = clone(last)
        for part in parts(derived):
            own = part.get_params(deep=False)
            part.set_params(**{name: None for name in _UNSET_FOR_GROUPS if name in own})
    return with_classifier(clone(whole), derived)


def with_leaves_within(learner: Any, rows: int) -> Any:
    """Let a tree's leaf be small enough to hold a group of so many rows alone."""
    last = final_step(learner)[1]
    own = last.get_params(deep=False)
    too_large = [name for name in _LEAF_SIZES if (own.get(name) or 0) > rows // 2]
    return with_classifier(learner, clone(last).set_params(**dict.fromkeys(too_large, rows // 2)))


def _regressor_like(booster: Any) -> Any:
    settings = booster.get_params(deep=False)
    settings = {
        name: value for name, value in settings.items() if not _OF_THE_LABELS.fullmatch(name)
    }
    if is_lightgbm(booster):
        import lightgbm

        if best := getattr(booster, "best_iteration_", 0):
            settings["n_estimators"] = best
        return lightgbm.LGBMRegressor(**settings)
    import xgboost

    if hasattr(booster, "best_iteration"):
        settings["n_estimators"] = booster.best_iteration + 1
    is_forest = isinstance(booster, xgboost.XGBRFClassifier)
    return (xgboost.XGBRFRegressor if is_forest else xgboost.XGBRegressor)(**settings)
