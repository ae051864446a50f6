"""Rules and the FBI-loss for LightGBM. Needs the `lightgbm` extra."""

import copy
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import lightgbm
import numpy as np

from fairmargin._backend.loss_kernel import Array
from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._boosters.classifier import FairBooster
from fairmargin._boosters.lightgbm import attach_steering
from fairmargin._boosters.steering import Steering
from fairmargin._data.containers import check_length, count_rows
from fairmargin._data.weights import resolve_class_weight
from fairmargin._estimators.boosting import (
    BoostedClassifier,
    MeanLoss,
    Objective,
    Training,
    entry,
    group_codes,
    positive_scale,
    probabilities,
    warn_of_raw_scores,
)
from fairmargin._warnings import warn_caller
from fairmargin._wrapper.libraries import check_booster_rows

__all__ = [
    "FBILGBMClassifier",
    "FBIObjective",
    "FairLGBMClassifier",
    "attach_groups",
    "predict_proba",
]

_GROUP_ATTRIBUTE = "_fairmargin_groups"

# Each setting's names, in LightGBM's order of precedence.
_OBJECTIVE = ("objective", "app", "loss", "application", "objective_type")
_METRIC = ("metric", "metrics", "metric_types")
_IS_UNBALANCE = ("is_unbalance", "unbalance", "unbalanced_sets")
_LINEAR_TREE = ("linear_tree", "linear_trees")
# Only a built-in objective reads these, and 1 is the default of each.
_BUILTIN_ONLY = (
    "sigmoid",
    *("pos_bagging_fraction", "pos_bagging", "pos_sub_row", "pos_subsample"),
    *("neg_bagging_fraction", "neg_bagging", "neg_sub_row", "neg_subsample"),
)

_METRIC_SYNONYMS = {
    **dict.fromkeys(("binary", "logloss", "multi_logloss"), "binary_logloss"),
    **dict.fromkeys(("error", "multi_error"), "binary_error"),
}
_NO_METRIC = ("none", "null", "custom", "na")
# These read only the scores' order, so raw scores will do.
_RANK_METRICS = ("auc", "average_precision")


class FBIObjective(Objective):
    """The FBI-loss as the `objective` of `lightgbm.train`, `cv` or `LGBMClassifier`.

    The ratios come from the labels and weights of the set being trained on, and from its groups
    if `attach_groups` gave it any. With any custom objective, LightGBM predicts raw scores: use
    `predict_proba` for probabilities. It also hands raw scores to its metrics, starts from 0, and
    ignores `scale_pos_weight` and `is_unbalance`. `FBILGBMClassifier` sees to all of these.

    Parameters
    ----------
    xi : float, default=1.0
        The strength of the correction; 0 gives the logistic objective.
    """

    def _read(self, dataset: Any) -> tuple[Any, Any, Codes | None]:
        _warn_of_ignored(dataset.params or {}, (*_BUILTIN_ONLY, "scale_pos_weight"), _IS_UNBALANCE)
        labels, groups = dataset.get_label(), _groups_of(dataset)
        if groups is not None:
            check_length(groups, len(labels), "sensitive_features")
        return labels, dataset.get_weight(), groups


class FBILGBMClassifier(BoostedClassifier):
    """An `LGBMClassifier` trained with the FBI-loss, whose `fit` takes `sensitive_features`.

    Parameters
    ----------
    estimator : LGBMClassifier, default=None
        The booster's settings. Its objective is replaced. It starts from the loss's best constant
        and, unless given a metric, stops early on the loss. `class_weight` names the labels of
        `y`. It counts in the cells' sizes, as do `scale_pos_weight` and `is_unbalance`.
    xi : float, default=1.0
        The strength of the correction; 0 gives the logistic objective.

    Attributes
    ----------
    estimator_ : LGBMClassifier
        The fitted booster.
    classes_ : ndarray of shape (2,)
    feature_importances_ : ndarray of shape (n_features,)
    """

    _OBJECTIVE = FBIObjective
    _EARLIER_MODEL = "init_model"
    _OFFSETS = "init_score"
    _EVALUATION_COLUMNS = ("eval_init_score", "eval_sample_weight")

    def _encode_evaluation_sets(self, fit_params: dict[str, Any], classes: list[Any]) -> list[int]:
        sizes = super()._encode_evaluation_sets(fit_params, classes)
        if (per_set := fit_params.get("eval_class_weight")) is not None:
            fit_params["eval_class_weight"] = [
                _by_code(entry(per_set, i), classes, "eval_class_weight") for i in range(len(sizes))
            ]
        return sizes

    def _prepare(self, booster: Any) -> Any:
        booster = lightgbm.LGBMClassifier() if booster is None else booster
        params = booster.get_params(deep=False)
        _warn_of_ignored(params, _BUILTIN_ONLY)
        if _setting(params, ("boosting", "boost", "boosting_type")) in ("rf", "random_forest"):
            raise ValueError(
                "LightGBM's random forest takes no custom objective, and so no FBI-loss. For "
                "rules, put it in FairClassifierCV."
            )
        # An alias would win over our objective, and `set_params` cannot remove one.
        booster = type(booster)(**{key: params[key] for key in params if key not in _OBJECTIVE[1:]})
        # With a custom objective, LightGBM fails if this filter leaves a small data set no feature.
        if "feature_pre_filter" not in params:
            booster.set_params(feature_pre_filter=False)
        return booster

    def _class_weights(self, booster: Any, classes: list[Any], codes: Array) -> tuple[Array, Array]:
        params = booster.get_params()
        _by_code(booster.class_weight, classes, "class_weight")
        # LightGBM's "balanced" and `is_unbalance` count rows, whatever they weigh.
        weights = resolve_class_weight(booster.class_weight, classes, codes, np.ones(len(codes)))
        booster.set_params(class_weight=None)
        scale = positive_scale(params.get("scale_pos_weight"))
        if not _is_on(_setting(params, _IS_UNBALANCE)):
            return weights, np.array([1.0, scale])
        if scale != 1:
            raise ValueError("Set is_unbalance or scale_pos_weight, not both.")
        counts = np.bincount(codes)
        return weights, counts.max() / counts

    def _train(
        self, booster: Any, X: Any, codes: Array, training: Training, fit_params: dict[str, Any]
    ) -> None:
        check_booster_rows(booster, X)
        fit_params["callbacks"] = list(fit_params.get("callbacks") or ())
        if training.evaluation_sizes:
            _choose_metrics(booster, training, fit_params)
        params = booster.get_params()
        has_start = any(fit_params.get(name) is not None for name in ("init_score", "init_model"))
        if has_start or not _is_on(_setting(params, ("boost_from_average",), True)):
            booster.fit(X, codes, **fit_params)
            return

        # What LightGBM does for its own objectives: add the start to every set's scores, and then
        # to the first tree. Its own start leaves out `scale_pos_weight` and `is_unbalance`.
        negative, positive = training.totals
        start = training.best_constant if training.xi else float(np.log(positive / negative))
        offsets = []
        for position, size in enumerate(training.evaluation_sizes):
            given = entry(fit_params.get("eval_init_score"), position)
            offsets.append(start + (np.zeros(size) if given is None else np.ravel(given)))
        fit_params.update(init_score=np.full(len(codes), start), eval_init_score=offsets)
        if _is_on(_setting(params, _LINEAR_TREE)):
            _shift_first_linear_tree(start, booster.fit(X, codes, **fit_params).booster_)
        else:
            fit_params["callbacks"].insert(0, partial(_shift_first_tree, start))
            booster.fit(X, codes, **fit_params)

    def _raw_scores(self, X: Any) -> Any:
        return self.estimator_.predict(X, raw_score=True)


class FairLGBMClassifier(FairBooster):
    """An `LGBMClassifier` that is trained under rules on the groups' rates.

    The rules are a term of its objective, so the result is one ordinary booster. It keeps its
    monotone and interaction constraints, has no model of the groups, and predicts without them.
    The multipliers follow boosters that each leave out a fold, so a fit costs about four of them.

    Parameters
    ----------
    estimator : LGBMClassifier, default=None
        The booster's settings. Its objective is replaced, and its class weights are the costs of
        mistakes. Given evaluation sets, a fit without the rules first chooses the number of rounds.
    xi : float, default=0.0
        The strength of the FBI-loss. 0 gives the logistic objective.
    constraint : str or None, default="equal_opportunity"
        Or "predictive_equality", "equalized_odds" or "demographic_parity": the rates that
        `max_gap` bounds.
    max_gap : float, default=None
        Short for a `MaxGap` on each rate of `constraint`, in addition to `rules`. Without
        `rules`, None means 0.02.
    rules, confidence, min_group_size, intersect, pos_label, cv
        As for `FairClassifierCV`.
    verbose : int, default=0
        1 shows a progress bar, and 2 redraws it after every round.

    Attributes
    ----------
    estimator_ : LGBMClassifier
        The trees as they were trained, before their last scaling and intercept. To serve the
        model, use `to_booster`.
    frontier_ : dict of arrays
        As for `FairClassifierCV`. Its models scale the rounds that the rules have steered, and
        "is_free" marks the first quarter of the rounds alone, which they have not.
    best_index_, gap_, meets_rules_, rule_results_, measured_on_, status_, calibration_
        As for `FairClassifierCV`.
    classes_, class_weight_, feature_importances_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from fairmargin.datasets import make_fair_classification
    >>> X, y, groups = make_fair_classification(random_state=0)
    >>> fair = FairLGBMClassifier(lightgbm.LGBMClassifier(verbose=-1), max_gap=0.05)
    >>> fair.fit(X, y, sensitive_features=groups).meets_rules_
    True
    """

    _PLAIN = FBILGBMClassifier

    def _check_estimator(self) -> None:
        if not isinstance(self.estimator, lightgbm.LGBMClassifier | None):
            raise ValueError(f"estimator must be an LGBMClassifier; got {self.estimator!r}.")

    def _attach(self, booster: Any, X: Any, fit_params: dict[str, Any], steering: Steering) -> None:
        attach_steering(booster, fit_params, steering)


def attach_groups(data: lightgbm.Dataset, sensitive_features: Any) -> None:
    """Give each row of `data` its group, which follows it into subsets and `lightgbm.cv`'s folds.

    The groups are kept on the Python object, so `save_binary` does not store them.
    """
    # Asking the Dataset for its size would construct it, before the training parameters are known.
    known = sensitive_features if data.label is None else data.label
    n_rows = count_rows(known, "sensitive_features" if data.label is None else "label")
    codes = group_codes(sensitive_features, n_rows, data.weight, data=data.data, label=data.label)
    setattr(data, _GROUP_ATTRIBUTE, codes)


def predict_proba(booster: lightgbm.Booster, data: Any, **options: Any) -> FloatArray:
    """Return both classes' probabilities, which are cost-shifted, not calibrated.

    `options` go to `Booster.predict`. As there, an `init_score` of the training set is not added.
    """
    return probabilities(booster.predict(data, raw_score=True, **options))


def _groups_of(dataset: Any) -> Codes | None:
    groups: Codes | None = getattr(dataset, _GROUP_ATTRIBUTE, None)
    if groups is not None or dataset.used_indices is None or dataset.reference is None:
        return groups
    whole = _groups_of(dataset.reference)
    if whole is None:
        return None
    # The indices are a list, too slow to convert again in every round.
    setattr(dataset, _GROUP_ATTRIBUTE, whole[dataset.used_indices])
    return _groups_of(dataset)


def _setting(params: Mapping[str, Any], names: tuple[str, ...], default: Any = None) -> Any:
    return next((params[name] for name in names if params.get(name) is not None), default)


def _is_on(value: Any) -> bool:
    return str(value).lower() in ("true", "+")


def _warn_of_ignored(
    params: Mapping[str, Any], numbers: tuple[str, ...], switches: tuple[str, ...] = ()
) -> None:
    ignored = [name for name in numbers if float(_setting(params, (name,), 1)) != 1]
    ignored += [name for name in switches if _is_on(params.get(name))]
    if ignored:
        warn_caller(
            f"LightGBM ignores {' and '.join(ignored)} under a custom objective such as the "
            "FBI-loss. To weigh a class, use sample weights.",
            UserWarning,
        )


def _by_code(class_weight: Any, classes: list[Any], name: str) -> Any:
    if not isinstance(class_weight, Mapping):
        return class_weight
    if unknown := [key for key in class_weight if key not in classes]:
        raise ValueError(f"{name} names {unknown}, but the classes are {classes}.")
    return {code: class_weight.get(label, 1.0) for code, label in enumerate(classes)}


def _shift_first_tree(start: float, env: Any) -> None:
    """Act straight after the first round, so that DART and other callbacks see the whole model."""
    if env.iteration == 0:
        for leaf in range(env.model.dump_model()["tree_info"][0]["num_leaves"]):
            env.model.set_leaf_output(0, leaf, env.model.get_leaf_output(0, leaf) + start)


def _shift_first_linear_tree(start: float, model: lightgbm.Booster) -> None:
    """Only the model's text reaches the constants of linear leaves."""

    def shift(line: re.Match[str]) -> str:
        return line[1] + " ".join(repr(float(value) + start) for value in line[2].split())

    # The table of the trees' lengths is optional, and would be out of date.
    text = re.sub(r"(?m)^tree_sizes=.*\n", "", model.model_to_string(num_iteration=-1))
    model.model_from_string(re.sub(r"(?m)^(leaf_value=|leaf_const=)(.*)", shift, text, count=2))


def _choose_metrics(booster: Any, training: Training, fit_params: dict[str, Any]) -> None:
    """Default to the loss, and compute here the metrics that would misread raw scores."""
    in_settings = _metric_list(_setting(booster.get_params(), _METRIC))
    in_call = _metric_list(fit_params.get("eval_metric"))
    metrics = [metric for metric in in_call if metric not in in_settings] + in_settings
    warn_of_raw_scores(metrics if training.evaluation_sizes else [])
    if not in_settings and not training.xi:
        metrics.append("binary_logloss")  # The built-in objective's, even beside an `eval_metric`.
    if not in_settings and not in_call:
        # The AUC is only recorded: it can peak while the scores are still near their start.
        metrics = [*(metrics or ["fbi_loss"]), "auc"]
        booster.set_params(first_metric_only=True)
        fit_params["callbacks"] = [_on_first_metric(call) for call in fit_params["callbacks"]]

    names = [name for name in metrics if isinstance(name, str) and name not in _NO_METRIC]
    names = list(dict.fromkeys(names))
    ours = {"fbi_loss": training.loss, "binary_logloss": MeanLoss(), "binary_error": _error_rate}
    theirs = [name for name in names if name not in ours]
    if misled := [name for name in theirs if name not in _RANK_METRICS]:
        warn_caller(
            f"Under a custom objective, LightGBM computes the metrics {misled} from raw scores, "
            f"not from probabilities. Use one of {[*ours, *_RANK_METRICS]}, or a function.",
            UserWarning,
        )
    booster.set_params(metric=theirs or "None")
    fit_params["eval_metric"] = [
        partial(_named, name, ours[name]) for name in names if name in ours
    ]
    fit_params["eval_metric"] += [metric for metric in metrics if callable(metric)]
    if 0 < len(theirs) < len(names):
        fit_params["callbacks"].insert(0, partial(_order_metrics, names))


def _metric_list(given: Any) -> list[Any]:
    metrics: list[Any] = []
    for item in given if isinstance(given, list | tuple | set) else [given]:
        if isinstance(item, str):
            names = item.lower().replace(",", " ").split()
            metrics += [_METRIC_SYNONYMS.get(name, name) for name in names]
        elif item is not None:
            metrics.append(item)
    return metrics


def _on_first_metric(callback: Any) -> Any:
    if hasattr(callback, "first_metric_only"):  # It is from `lightgbm.early_stopping`.
        callback = copy.copy(callback)
        callback.first_metric_only = True
    return callback


def _order_metrics(names: list[str], env: Any) -> None:
    """LightGBM lists its own metrics before functions, and early stopping goes by the order."""
    sets = [result[0] for result in env.evaluation_result_list]
    ranks = {name: rank for rank, name in enumerate(names)}
    env.evaluation_result_list.sort(
        key=lambda result: (sets.index(result[0]), ranks.get(result[1], len(names)))
    )


def _named(
    name: str, loss: Any, labels: Array, scores: Array, weights: Any
) -> tuple[str, float, bool]:
    return name, loss(labels, scores, weights), False


def _error_rate(labels: Array, scores: Array, weights: Any) -> float:
    return float(np.average((scores > 0) != (labels == 1), weights=weights))
