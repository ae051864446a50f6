"""Turns a model into JSON, arrays and boosters' own files, and back.

JSON's own values stand for themselves. Any other is an object with one key, which names its kind.
Instances are listed once, each after those that it holds, and are referred to by position.
"""

import io
import json
import math
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.metadata_routing import MetadataRequest

from fairmargin._base.estimator import Estimator
from fairmargin._base.state import Saved

#: By module, the only classes that a file can hold. Each is restored from data alone.
_CLASSES = {
    "fairmargin": (
        "FBIClassifier FairClassifierCV FairLinearSVC FairLogisticRegression FairProjection "
        "FairLasso FairRidge FairSVC FairSVR FairSearchCV"
    ),
    "fairmargin.lightgbm": "FBILGBMClassifier FBIObjective FairLGBMClassifier",
    "fairmargin.xgboost": "FBIXGBClassifier FBIObjective FairXGBClassifier",
    "fairmargin.rules": "EachGroup MaxGap MinRatio Overall RuleResult",
    "fairmargin.selection": "BestWithinGap FairestNearBest",
    "lightgbm": "Booster LGBMClassifier LGBMRegressor",
    "xgboost": "Booster XGBClassifier XGBRegressor XGBRFClassifier XGBRFRegressor",
    "sklearn.frozen": "FrozenEstimator",
    "sklearn.preprocessing": "LabelEncoder",
    "sklearn.model_selection": (
        "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut PredefinedSplit "
        "ShuffleSplit StratifiedGroupKFold StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit"
    ),
}
_SPARSE = {"csr_array": sparse.csr_array, "csr_matrix": sparse.csr_matrix}


class Encoder:
    def __init__(self, reveals_groups: bool) -> None:
        self._reveals_groups = reveals_groups
        self.files: dict[str, bytes] = {}
        self.instances: list[dict[str, Any]] = []
        #: By identity. Each entry keeps its object alive, or another could take that identity.
        self._seen: dict[int, tuple[Any, Any]] = {}
        #: The attributes that lead to the value at hand, for a message.
        self._keys: list[str] = []

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if kind is bytes:
            return {"bytes": value.hex()}
        if kind is range:
            return {"range": [value.start, value.stop, value.step]}
        if kind in (list, tuple):
            items = list(map(self.encode, value))
            return items if kind is list else {"tuple": items}
        if isinstance(value, dict):
            return {"dict": [self._encode_item(*item) for item in value.items()]}
        if isinstance(value, np.generic):
            return {"scalar": self.encode(np.array(value))}
        if id(value) not in self._seen:
            self._seen[id(value)] = value, self._encode_large(value)
        return self._seen[id(value)][1]

    def _encode_item(self, key: Any, value: Any) -> list[Any]:
        self._keys.append(str(key))
        encoded = [self.encode(key), self.encode(value)]
        self._keys.pop()
        return encoded

    def _encode_large(self, value: Any) -> Any:
        if isinstance(value, np.ma.MaskedArray):
            return {"masked": self.encode([value.data, np.ma.getmaskarray(value)])}
        if isinstance(value, np.ndarray) and value.dtype == object:
            return {"objects": self.encode([list(value.flat), value.shape])}
        if isinstance(value, np.ndarray):
            np.save(stream := io.BytesIO(), value, allow_pickle=False)
            return {"array": self._add_file("arrays/{}.npy", stream.getvalue())}
        if type(value) in _SPARSE.values():
            parts = (value.data, value.indices, value.indptr)
            return {"sparse": self.encode([type(value).__name__, parts, value.shape])}
        module, name = _public_name(type(value), ".".join(["model", *self._keys]))
        if isinstance(value, Estimator) and not self._reveals_groups and value._group_leak():
            raise ValueError(f"{value._group_leak()}, or pass reveal_groups=True to save it.")
        state = self.encode(self._state_of(value, module, name))
        self.instances.append({"module": module, "class": name, "state": state})
        return {"instance": len(self.instances) - 1}

    def _state_of(self, value: Any, module: str, name: str) -> Any:
        if (module, name) == ("lightgbm", "Booster"):
            text = value.model_to_string(num_iteration=-1).encode()
            return [self._add_file("boosters/{}.txt", text), value.best_iteration]
        if (module, name) == ("xgboost", "Booster"):
            threads = json.loads(value.save_config())["learner"]["generic_param"]["nthread"]
            return [self._add_file("boosters/{}.ubj", bytes(value.save_raw("ubj"))), threads]
        if isinstance(value, tuple):
            return list(value)
        state = value.__getstate__() if isinstance(value, Saved) else vars(value)
        # How metadata is routed to `fit` is no part of a model.
        return {k: v for k, v in state.items() if not isinstance(v, MetadataRequest)}

    def _add_file(self, pattern: str, content: bytes) -> str:
        self.files[name := pattern.format(len(self.files))] = content
        return name


class Decoder:
    def __init__(self, files: Mapping[str, bytes], instances: list[dict[str, Any]]) -> None:
        self._files = files
        self._arrays: dict[str, Any] = {}
        self.instances: list[Any] = []
        for each in instances:
            self.instances.append(self._instance(each["module"], each["class"], each["state"]))

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self.decode, value))
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        match kind, self.decode(content):
            case "float", str(text):
                return float(text)
            case "bytes", str(text):
                return bytes.fromhex(text)
            case "range", [start, stop, step]:
                return range(start, stop, step)
            case "tuple", list(items):
                return tuple(items)
            case "dict", list(pairs):
                return dict(pairs)
            case "scalar", np.ndarray() as array:
                return array[()]
            case "masked", [data, mask]:
                return np.ma.MaskedArray(data, mask)
            case "objects", [list(items), shape]:
                return np.fromiter(items, object, len(items)).reshape(shape)
            case "array", str(name):
                if name not in self._arrays:
                    stream = io.BytesIO(self._files[name])
                    self._arrays[name] = np.lib.format.read_array(stream, allow_pickle=False)
                return self._arrays[name]
            case "sparse", [str(name), parts, shape]:
                (matrix := _SPARSE[name](parts, shape=shape)).check_format()
                return matrix
            case "instance", int(position):
                return self.instances[position]
        raise ValueError(f"it has an unknown or malformed value of the kind {kind!r}")

    def _instance(self, module: str, name: str, encoded: Any) -> Any:
        if name not in _CLASSES.get(module, "").split():
            raise ValueError(f"it names {module}.{name}, which no model file can hold")
        kind, state = getattr(import_module(module), name), self.decode(encoded)
        if (module, name) == ("lightgbm", "Booster"):
            booster = kind(model_str=self._files[state[0]].decode())
            booster.best_iteration = state[1]
            return booster
        if (module, name) == ("xgboost", "Booster"):
            return kind({"nthread": state[1]}, model_file=bytearray(self._files[state[0]]))
        if issubclass(kind, tuple):
            return kind(*state)
        instance = object.__new__(kind)
        (instance.__setstate__ if issubclass(kind, Saved) else vars(instance).update)(state)
        return instance


def _public_name(kind: type, place: str) -> tuple[str, str]:
    name = kind.__name__
    for module, names in _CLASSES.items():
        is_candidate = name in names.split() and kind.__module__.startswith(module)
        if is_candidate and getattr(import_module(module), name) is kind:
            return module, name
    raise ValueError(
        f"A model file cannot hold a {name} from {kind.__module__}, which {place} has. It takes "
        "this library's estimators but not their subclasses, with one of those, LightGBM or "
        "XGBoost as a learner, and plain values as parameters. Save any other model with pickle "
        "or skops."
    )
