"""What is particular to each library of learners: how it is wrapped, seeded, labelled and cut."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from fairmargin._data.containers import is_instance_of
from fairmargin._delegate.rows import Rows
from fairmargin._delegate.structure import final_step, parts
from fairmargin._estimators.boosting import check_matrix, encode_evaluation_sets


def is_lightgbm(model: Any) -> bool:
    return is_instance_of(model, "lightgbm", "LGBMModel")


def is_xgboost(model: Any) -> bool:
    return is_instance_of(model, "xgboost", "XGBModel")


def is_booster(model: Any) -> bool:
    return is_lightgbm(model) or is_xgboost(model)


def unwrap_frozen(estimator: Any) -> Any:
    return estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator


def check_booster_rows(learner: Any, X: Any) -> None:
    """If the learner is a booster, refuse the rows that it would misread or abort on."""
    if not is_booster(learner := unwrap_frozen(learner)):
        return
    check_matrix(X)
    if is_lightgbm(learner) and nw.dependencies.is_polars_dataframe(X):
        types = nw.from_native(X).schema
        if names := [name for name, own in types.items() if own in (nw.Categorical, nw.Enum)]:
            raise ValueError(
                f"LightGBM reads categories only from pandas, so it cannot take {names}. Pass "
                "X.to_pandas()."
            )


def predicting_steps(fitted: Any) -> Iterator[Any]:
    """Yield the transformers and the learner by which a fitted model predicts."""
    if isinstance(fitted, FrozenEstimator):
        yield from predicting_steps(fitted.estimator)
    elif hasattr(fitted, "best_estimator_"):
        yield from predicting_steps(fitted.best_estimator_)
    elif isinstance(fitted, Pipeline):
        for _, step in fitted.steps:
            # imbalanced-learn's resamplers act only in `fit`.
            if not isinstance(step, str | None) and not hasattr(step, "fit_resample"):
                yield from predicting_steps(step)
    else:
        yield fitted


def chained(*steps: Any) -> Any:
    """Return one model of steps that may be fitted already."""
    named = [(str(k), step) for k, step in enumerate(steps)]
    return Pipeline(named, transform_input=None) if steps[1:] else steps[0]


def seeded(estimator: Any) -> Any:
    """Return an unfitted copy that fits alike every time. The boosters do so already."""
    copy = clone(estimator)
    for part in parts(copy):
        if not is_booster(part) and settings_of(part).get("random_state", 0) is None:
            part.set_params(random_state=0)
    return copy


def settings_of(part: Any) -> dict[str, Any]:
    return dict(part.get_params(deep=False)) if hasattr(part, "get_params") else {}


def in_own_labels(learner: Any, data: Rows) -> Rows:
    """XGBoost takes only the labels 0, 1 and so on, in `y` and in its evaluation sets."""
    last = final_step(learner)[1]
    scorings: list[Any] = []
    while (own := settings_of(last)).keys() & {"param_grid", "param_distributions"}:
        last, scorings = final_step(last.estimator)[1], [*scorings, own.get("scoring")]
    if not is_xgboost(last) or np.array_equal(data.y, data.sample.labels):
        return data
    if not all(isinstance(each, str | None) for each in scorings):
        raise ValueError(
            "XGBoost takes only the labels 0, 1 and so on, and the search's scorer may name "
            "others. Give the scoring by name, or recode y."
        )
    fit_params = dict(data.fit_params)
    encode_evaluation_sets(fit_params, data.sample.classes.tolist())
    return replace(data, y=data.sample.labels, fit_params=fit_params)


def lightgbm_link(learner: Any) -> tuple[float, bool]:
    """Return its sigmoid's slope, and whether it averages its trees, as its own model says."""
    header = learner.booster_.model_to_string(num_iteration=1).partition("\nfeature_names=")[0]
    sigmoid = re.search(r" sigmoid:(\S+)", header)
    return float(sigmoid[1]) if sigmoid else 1.0, "\naverage_output" in header


def xgboost_document(learner: Any, rounds: int) -> dict[str, Any]:
    """Return the first rounds in XGBoost's JSON format, as plain trees without DART's weights.

    Slicing a booster would lose its categories' names.
    """
    document: dict[str, Any] = json.loads(learner.get_booster().save_raw("json"))
    outer = document["learner"]["gradient_booster"]
    document["learner"]["gradient_booster"] = inner = outer.get("gbtree", outer)
    model = inner["model"]
    count = model["iteration_indptr"][rounds]
    # Up to XGBoost 3.2 the weights stand beside the model, and later inside it.
    drops = outer.pop("weight_drop", None) or model.pop("weight_drop", None) or [1.0] * count
    pairs = zip(model["trees"][:count], drops, strict=False)
    model["trees"] = [scale_xgboost_tree(tree, drop, 0.0) for tree, drop in pairs]
    model["tree_info"] = model["tree_info"][:count]
    model["iteration_indptr"] = model["iteration_indptr"][: rounds + 1]
    model["gbtree_model_param"]["num_trees"] = str(count)
    document["learner"]["attributes"] = {}
    return document


def scale_xgboost_tree(tree: dict[str, Any], weight: float, constant: float) -> dict[str, Any]:
    """A leaf keeps its value where a split keeps its threshold."""
    nodes = zip(tree["split_conditions"], tree["left_children"], strict=True)
    return tree | {
        "split_conditions": [weight * x + constant if left < 0 else x for x, left in nodes],
        "base_weights": [weight * x + constant for x in tree["base_weights"]],
    }


def drop_later_rounds(learner: Any, rounds: int) -> None:
    """Cut a fitted booster of LightGBM or XGBoost, in place."""
    if is_lightgbm(learner):
        learner.booster_.model_from_string(learner.booster_.model_to_string(num_iteration=rounds))
    else:
        document = json.dumps(xgboost_document(learner, rounds))
        learner.get_booster().load_model(bytearray(document.encode()))
