"""Opens what was saved in format 1. No other module knows its paths or its fields.

Its pickles name classes by the private modules that defined them. Those modules that are gone
stand in `sys.modules`, and lead to today's classes.
"""

import inspect
import sys
from abc import ABC
from collections import namedtuple
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

State = dict[str, Any]


class _Objective(ABC):
    """What a booster kept of the FBI objective that it was fitted with."""

    xi: float


_Output = namedtuple(
    "_Output", "model is_score kernel_columns stage classes", defaults=(None, 1.0, 0)
)
#: For each module that is gone: where each of its names is now, or what stands in for it.
_MOVED: dict[str, dict[str, Any]] = {
    "_svc": {"FairSVC": "fairmargin:FairSVC"},
    "_linear": {
        "FairLinearSVC": "fairmargin:FairLinearSVC",
        "FairLogisticRegression": "fairmargin:FairLogisticRegression",
    },
    "_fbi_classifier": {"FBIClassifier": "fairmargin:FBIClassifier"},
    "_projection": {"FairProjection": "fairmargin:FairProjection"},
    "_regressors": {"FairRidge": "fairmargin:FairRidge", "FairSVR": "fairmargin:FairSVR"},
    "_boosting": {"_FixedRatios": _Objective},
    "_any_learner": {},
    "_any_learner.classifier": {"FairClassifierCV": "fairmargin:FairClassifierCV"},
    "_any_learner.outputs": {"Output": _Output},
    "metrics._intervals": {"Estimate": "fairmargin._stats.intervals:Estimate"},
    "metrics._scorer": {"routed_fairness_gap": "fairmargin.metrics:fairness_gap"},
}
#: Parameters that the first release lacked, with the values under which it worked.
_LATER_PARAMETERS = {
    "rules": None,
    "confidence": None,
    "min_group_size": 0,
    "n_components": None,
    "fit_intercept": True,
    "error_score": "raise",
    "l1_ratio": 0.0,
    "monotonic_cst": None,
}
#: The same for the attributes of other objects, by class.
_LATER_ATTRIBUTES: dict[str, State] = {
    "FairnessReport": {"by_column": {}, "unknown": {}},
    "TradeOffDisplay": {"free": None, "gap_name": "gap"},
}
#: A `RulePenalty` took each call for a step. After so many it does too, until an optimizer's step.
_CALLS_WITHOUT_STEPS = 257
#: Its bands lacked the side and the reference.
_BAND_COLUMNS = 7


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        place = _MOVED[self.__name__.removeprefix("fairmargin.")].get(name)
        if place is None:
            raise AttributeError(name)
        return resolve_name(place) if isinstance(place, str) else place


sys.modules.update({(name := f"fairmargin.{old}"): _OldModule(name) for old in _MOVED})


def version_without_key(saved: object) -> int | None:
    """Only estimators recorded their version."""
    return None if hasattr(saved, "get_params") else 1


def migrate(saved: Any, state: State) -> State:
    """Return the state that format 2 has for an object of the class of `saved`."""
    kinds = {kind.__name__ for kind in type(saved).__mro__}
    for kind in kinds & _LATER_ATTRIBUTES.keys():
        state = _LATER_ATTRIBUTES[kind] | state
    if hasattr(saved, "get_params"):
        taken = inspect.signature(type(saved)).parameters
        state = {name: value for name, value in _LATER_PARAMETERS.items() if name in taken} | state
    if "_is_hollow" in state:
        state["_is_near_constant"] = state.pop("_is_hollow")
    if "_kernel_" in state:
        state["_packed_support_"] = {"__record__": "packed support"}
        is_exact = state.get("meets_rules_") is None and state["n_components"] is None
        state["_reveals_groups_"] = is_exact and not np.isnan(state.get("gap_", 0.0))
    if isinstance(objective := getattr(state.get("estimator_"), "objective", None), _Objective):
        # In place, since the booster refers to it more than once.
        objective.__dict__, objective.__class__ = {"xi": objective.xi}, saved._OBJECTIVE
    names = state.get("feature_names_in_", [""])
    if kinds & {"FairSearchCV", "FairClassifierCV"} and names[0] == "Column_0":
        state["_column_labels_"] = []  # LightGBM made these names up.
    return _wrapper(state) if "_outputs_" in state else state


def complete_module(module: Any) -> None:
    """Give a PyTorch module, whose state records no version, what it may lack."""
    if not hasattr(module, "reset_parameters"):
        vars(module).setdefault("check_values", True)
    elif "_initial" not in vars(module):
        buffers = module.named_buffers()
        module._initial = {k: np.inf if each.is_meta else each.tolist() for k, each in buffers}
        if hasattr(module, "multipliers"):
            module.register_load_state_dict_post_hook(module._complete_state)
    if hasattr(module, "multipliers") and not hasattr(module, "ticks"):
        module._start_steps(_CALLS_WITHOUT_STEPS)
    if hasattr(module, "bands") and module.bands.shape[1] == _BAND_COLUMNS:
        bands = module._initial["bands"] = [[*row, 0, -1] for row in module._initial["bands"]]
        module.bands = module.bands.new_tensor(bands)


def complete_penalty(penalty: Any, missing_keys: list[str]) -> None:
    """Excuse and fill in what a `RulePenalty` has just missed in a `state_dict` of format 1."""
    later = ["held_out_counts", "pending", "settled", "ticks", "_extra_state"]
    prefix = "".join(missing_keys[-1:]).removesuffix(later[-1])
    is_old = missing_keys[-len(later) :] == [prefix + name for name in later]
    if is_old and f"{prefix}counts" not in missing_keys:
        del missing_keys[-len(later) :]
        penalty._start_steps(_CALLS_WITHOUT_STEPS)


def _wrapper(state: State) -> State:
    table, fitted = state["frontier_"], state["_as_fitted_"]
    rules = state["rules"] if isinstance(state["rules"], list | tuple) else [state["rules"]]
    is_range = [hasattr(rule, "at_least") for rule in rules] + [False] * (
        state["max_gap"] is not None
    )
    # Only the unconstrained model could leave a range, unless ranges were the only rules.
    may_leave = (table["is_free"] | all(is_range)) & any(is_range)
    gone = ("_outputs_", "_weights_", "_start_", "_fitted_index_", "_as_fitted_", "_needs_proof_")
    kept = {k: v for k, v in state.items() if k not in gone and not k.startswith("_frontier_")}
    return kept | {
        "_model_": {
            "__record__": "combination",
            "outputs": [list(map(_output, mean)) for mean in state["_outputs_"]],
            "weights": state["_weights_"],
        },
        "_points_": {
            "__record__": "frontier points",
            "weights": state["_frontier_weights_"],
            "errors": state["_frontier_errors_"],
            "gaps": np.array(state["_frontier_gaps_"]),
            "keeps_ranges": table["meets_rules"] | ~may_leave,
            "chosen": state["_fitted_index_"],
            "calibrations": [None] * len(table["gap"]),
        },
        "_as_fitted_": {name: value for name, value in fitted.items() if name != "_weights_"},
        "_categories_": None,
    }


def _output(old: Any) -> State:
    def steps_of(model: Any) -> list[Any]:
        # A pipeline with a `transform_input`, as all have from scikit-learn 1.10, was left whole.
        if type(model) is not Pipeline or model.transform_input:
            return [model]
        members = (step for _, step in model.steps if not isinstance(step, str | None))
        return [each for member in members for each in steps_of(member)]

    def unwrapped(model: Any) -> Any:
        return model.estimator if isinstance(model, FrozenEstimator) else model

    *steps, last = steps_of(unwrapped(old.model))
    last = unwrapped(last)
    # The weights were fitted to LightGBM's scores as these settings scale them, aliases apart.
    own = last.get_params() if type(last).__module__.startswith("lightgbm") else {}
    return {
        "__record__": "output",
        "steps": [*steps, last],
        "is_score": old.is_score,
        "kernel_columns": old.kernel_columns,
        "stage": old.stage,
        "classes": old.classes,
        "sigmoid": float(own.get("sigmoid", 1.0)),
        "is_average": own.get("boosting", own.get("boosting_type")) in ("rf", "random_forest"),
    }
