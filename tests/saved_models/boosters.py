"""Pickles that outlast a release of XGBoost.

XGBoost keeps its own model format readable, but not its pickles. So these files hold each of its
boosters in that format, and pickle all the rest.
"""

import io
import pickle
from importlib import import_module


def dumps(model):
    class Pickler(pickle.Pickler):
        def persistent_id(self, item):
            is_booster = (type(item).__module__, type(item).__name__) == ("xgboost.core", "Booster")
            return bytes(item.save_raw("json")) if is_booster else None

    Pickler(stream := io.BytesIO(), protocol=5).dump(model)
    return stream.getvalue()


def loads(saved):
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, identity):
            if isinstance(identity, tuple):
                return _whole_classifier(*identity[:2])
            return import_module("xgboost").Booster(model_file=bytearray(identity))

    return Unpickler(io.BytesIO(saved)).load()


def _whole_classifier(library, exported):
    """The files in v1/boosters hold either library's classifier in its own format."""
    if library == "lightgbm":
        # LGBMClassifier cannot load a model, but it leaves raw scores to this class anyway.
        return import_module(library).Booster(model_str=exported)
    classifier = import_module(library).XGBClassifier()
    classifier.load_model(bytearray(exported))
    return classifier
