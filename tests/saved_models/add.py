"""Save the fixtures that the current format version lacks. Existing ones are never rewritten.

Run `python tests/saved_models/add.py` after adding an estimator or raising FORMAT_VERSION.
It needs PyTorch, XGBoost and LightGBM.
"""

import json
import pickle
from pathlib import Path

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.base import is_regressor
from xgboost import XGBClassifier

import boosters
import fairmargin as fm
from fairmargin._base.estimator import FORMAT_VERSION
from fairmargin.datasets import make_fair_classification
from fairmargin.lightgbm import FBILGBMClassifier
from fairmargin.rules import MinRatio
from fairmargin.selection import BestWithinGap
from fairmargin.xgboost import FBIXGBClassifier
from objects import OBJECTS

MODELS = {
    "svc_rbf": fm.FairSVC(),
    "svc_poly": fm.FairSVC(kernel="poly", degree=2, coef0=1.0),
    "svc_linear": fm.FairSVC(kernel="linear"),
    "svc_precomputed": fm.FairSVC(kernel="precomputed"),
    "svc_landmarks": fm.FairSVC(n_components=10),
    "linear_svc": fm.FairLinearSVC(),
    "logistic_regression": fm.FairLogisticRegression(),
    "fbi_classifier": fm.FBIClassifier(),
    "projection": fm.FairProjection(),
    "projection_pivot": fm.FairProjection("pivot"),
    "search": fm.FairSearchCV(fm.FairLinearSVC(), {"C": [0.1, 1.0]}, cv=2),
    "svc_max_gap": fm.FairSVC(max_gap=0.3),
    "logistic_max_gap": fm.FairLogisticRegression(max_gap=0.1),
    "logistic_rules": fm.FairLogisticRegression(rules=[MinRatio("selection_rate", 0.5)]),
    "logistic_confidence": fm.FairLogisticRegression(max_gap=0.8, confidence=0.8),
    "classifier_cv": fm.FairClassifierCV(fm.FairLogisticRegression(constraint=None), max_gap=0.1),
    "search_with_rule": fm.FairSearchCV(
        fm.FairLogisticRegression(), {"C": [0.1, 1.0]}, cv=2, refit=BestWithinGap(0.9)
    ),
    "svr": fm.FairSVR(),
    "ridge": fm.FairRidge(),
    "search_of_ridge": fm.FairSearchCV(fm.FairRidge(), {"alpha": [0.1, 1.0]}, cv=2, max_gap=5.0),
    "classes_svc": fm.FairSVC(),
    "classes_logistic": fm.FairLogisticRegression(max_gap=0.3),
    "classes_classifier_cv": fm.FairClassifierCV(
        fm.FairLogisticRegression(constraint=None), max_gap=0.3
    ),
    "boosters/lightgbm": FBILGBMClassifier(LGBMClassifier(n_estimators=4, verbose=-1)),
    "boosters/xgboost": FBIXGBClassifier(XGBClassifier(n_estimators=4)),
}


def add_models(folder):
    (folder / "boosters").mkdir(parents=True, exist_ok=True)
    features, y, groups = make_fair_classification(size=0.03, random_state=0)
    for name, model in MODELS.items():
        path = folder / f"{name}.pickle"
        if path.exists():
            continue
        X = features @ features.T if name == "svc_precomputed" else features
        target = features.sum(axis=1) if is_regressor(model) else y
        if name.startswith("classes_"):
            target = y + (features[:, 0] > np.median(features[:, 0]))
        model.fit(X, target, sensitive_features=groups)
        methods = (
            getattr(model, each, None) for each in ("transform", "decision_function", "predict")
        )
        method = next(filter(None, methods))
        if name.startswith("boosters/"):
            path.write_bytes(boosters.dumps(model.set_params(estimator=None)))
        else:
            path.write_bytes(pickle.dumps(model, protocol=5))
        np.savez(path.with_suffix(".npz"), X=X[:8], expected=method(X[:8]))
        print("added", path.name)


def add_objects(folder):
    folder.mkdir(exist_ok=True)
    for name, (_, make, use) in OBJECTS.items():
        path = folder / f"{name}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(saved := make(), protocol=5))
            path.with_suffix(".json").write_text(json.dumps(use(saved)) + "\n")
            print("added", path.name)


if __name__ == "__main__":
    current = Path(__file__).parent / f"v{FORMAT_VERSION}"
    add_models(current)
    add_objects(current / "objects")
