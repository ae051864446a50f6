"""One fitted estimator of each kind that users can save, and what to ask of it."""

from importlib import import_module

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fairmargin as fm
from fairmargin.rules import EachGroup, MinRatio, Overall
from fairmargin.selection import BestWithinGap

# No random numbers, whose streams a later NumPy may change.
ROWS = np.arange(160)
GROUPS = (ROWS % 5 < 2) * 1
X = np.sin(np.outer(1.0 + ROWS**2, [1, 2, 3])) + np.outer(GROUPS, [0.5, 0, 1])
TARGET = X[:, 0] + X[:, 1] + 0.4 * np.cos(ROWS * 2.0)
Y = (TARGET > 0.2) * 1
REGION = pd.Categorical.from_codes(np.digitize(X[:, 2], [0, 1]), ["west", "south", "east"])
PLAIN = {"X": X, "y": Y, "sensitive_features": GROUPS}
#: What each form of the rows changes in those.
FORMS = {
    "plain": {},
    "sparse": {"X": sparse.csr_array(np.where(X > -0.5, X, 0))},
    "float32": {"X": X.astype(np.float32)},
    "kernel": {"X": X @ X.T},
    "frame": {"X": pd.DataFrame(X, columns=list("abc")), "y": np.array(["no", "yes"])[Y]},
    "categories": {"X": pd.DataFrame(X, columns=list("abc")).assign(c=REGION)},
    "classes": {"y": np.digitize(TARGET, [-0.3, 0.7])},
    "target": {"y": TARGET},
    "proxy": {"sensitive_features": None, "group_probabilities": 0.05 + 0.9 * np.eye(2)[GROUPS]},
}
PARITY = {"constraint": "demographic_parity", "max_gap": 0.1}
LENDING = [MinRatio("selection_rate", 0.8), Overall("selection_rate", at_least=0.5, at_most=0.6)]


def lightgbm():
    return import_module("lightgbm").LGBMClassifier(n_estimators=4, num_leaves=4, verbose=-1)


def xgboost():
    return import_module("xgboost").XGBClassifier(
        n_estimators=4, max_depth=2, enable_categorical=True
    )


def free():
    return fm.FairLogisticRegression(constraint=None)


def search(estimator, **options):
    return fm.FairSearchCV(estimator, {"C": [0.1, 1.0]}, cv=2, **options)


#: For each name: the form of its rows, and how to make it. A booster's name is the extra it needs.
MODELS = {
    "svc_rbf": ("plain", fm.FairSVC),
    "svc_sparse": ("sparse", fm.FairSVC),
    "svc_float32": ("float32", lambda: fm.FairSVC(constraint="equalized_odds", epsilon=0.1)),
    "svc_frame": ("frame", lambda: fm.FairSVC(pos_label="no", class_weight="balanced")),
    "svc_poly": ("plain", lambda: fm.FairSVC(kernel="poly", degree=2, coef0=1.0)),
    "svc_linear": ("plain", lambda: fm.FairSVC(kernel="linear")),
    "svc_linear_rules": ("plain", lambda: fm.FairSVC(kernel="linear", **PARITY)),
    "svc_precomputed": ("kernel", lambda: fm.FairSVC(kernel="precomputed")),
    "svc_landmarks": ("plain", lambda: fm.FairSVC(n_components=10)),
    "svc_rules": ("plain", lambda: fm.FairSVC(rules=LENDING)),
    "svc_confidence": ("plain", lambda: fm.FairSVC(max_gap=0.6, confidence=0.8)),
    "svc_classes": ("classes", fm.FairSVC),
    "svc_classes_rules": ("classes", lambda: fm.FairSVC(max_gap=0.3)),
    "svc_classes_landmarks": ("classes", lambda: fm.FairSVC(n_components=10)),
    "linear_svc": ("plain", fm.FairLinearSVC),
    "linear_svc_squared": ("sparse", lambda: fm.FairLinearSVC(loss="squared_hinge")),
    "linear_svc_classes": ("classes", fm.FairLinearSVC),
    "logistic": ("frame", lambda: fm.FairLogisticRegression(pos_label="yes")),
    "logistic_sparse": (
        "plain",
        lambda: fm.FairLogisticRegression(0.1, l1_ratio=1.0, monotonic_cst=[1, 0, -1], **PARITY),
    ),
    "logistic_rules": ("plain", lambda: fm.FairLogisticRegression(rules=LENDING)),
    "logistic_reference": (
        "plain",
        lambda: fm.FairLogisticRegression(rules=[MinRatio("selection_rate", 0.9, reference=1)]),
    ),
    "logistic_proxy": ("proxy", lambda: fm.FairLogisticRegression(**PARITY)),
    "logistic_confidence": (
        "plain",
        lambda: fm.FairLogisticRegression(
            rules=[EachGroup("true_positive_rate", at_least=0.6)], confidence=0.8
        ),
    ),
    "logistic_classes": ("classes", lambda: fm.FairLogisticRegression(max_gap=0.3)),
    "fbi": ("plain", fm.FBIClassifier),
    "fbi_classes": ("classes", fm.FBIClassifier),
    "projection": ("frame", fm.FairProjection),
    "projection_pivot": ("plain", lambda: fm.FairProjection("pivot")),
    "svr": ("target", fm.FairSVR),
    "svr_linear": ("target", lambda: fm.FairSVR(kernel="linear", max_gap=0.1)),
    "svr_landmarks": ("target", lambda: fm.FairSVR(n_components=10)),
    "ridge": ("target", fm.FairRidge),
    "lasso": ("target", lambda: fm.FairLasso(0.1, l1_ratio=0.8)),
    "ridge_bins": ("target", lambda: fm.FairRidge(constraint="equalized_odds", n_bins=2)),
    "search": ("frame", lambda: search(fm.FairLinearSVC(pos_label="yes"))),
    "search_refit_rule": ("plain", lambda: search(free(), refit=BestWithinGap(0.9))),
    "search_rules": ("plain", lambda: search(free(), rules=[MinRatio("selection_rate", 0.3)])),
    "search_classes": ("classes", lambda: search(fm.FairLogisticRegression(), max_gap=0.9)),
    "search_no_refit": ("plain", lambda: search(free(), refit=False)),
    "search_svr": ("target", lambda: search(fm.FairSVR(n_components=10), max_gap=5.0)),
    "cv": ("frame", lambda: fm.FairClassifierCV(free(), pos_label="yes", **PARITY)),
    "cv_rules": ("plain", lambda: fm.FairClassifierCV(free(), rules=LENDING)),
    "cv_selected": ("plain", lambda: fm.FairClassifierCV(free(), **PARITY)),
    "cv_proxy": ("proxy", lambda: fm.FairClassifierCV(free(), **PARITY)),
    "cv_classes": ("classes", lambda: fm.FairClassifierCV(free(), max_gap=0.2)),
    "cv_confidence": ("plain", lambda: fm.FairClassifierCV(free(), max_gap=0.6, confidence=0.8)),
    "cv_frozen": (
        "plain",
        lambda: fm.FairClassifierCV(FrozenEstimator(free().fit(X, Y)), **PARITY),
    ),
    "cv_kernel": (
        "kernel",
        lambda: fm.FairClassifierCV(fm.FairSVC(kernel="precomputed", constraint=None), **PARITY),
    ),
    "cv_pipeline": (
        "frame",
        lambda: fm.FairClassifierCV(
            make_pipeline(StandardScaler(), LogisticRegression()),
            response_estimator=LinearRegression(),
            pos_label="yes",
            **PARITY,
        ),
    ),
    "lightgbm_cv": ("categories", lambda: fm.FairClassifierCV(lightgbm(), **PARITY)),
    "xgboost_cv": ("plain", lambda: fm.FairClassifierCV(xgboost(), **PARITY)),
    "lightgbm_fair": (
        "categories",
        lambda: import_module("fairmargin.lightgbm").FairLGBMClassifier(lightgbm(), **PARITY),
    ),
    "xgboost_fair": (
        "plain",
        lambda: import_module("fairmargin.xgboost").FairXGBClassifier(xgboost(), rules=LENDING),
    ),
    "lightgbm_fbi": (
        "frame",
        lambda: import_module("fairmargin.lightgbm").FBILGBMClassifier(lightgbm()),
    ),
    "xgboost_fbi": (
        "plain",
        lambda: import_module("fairmargin.xgboost").FBIXGBClassifier(xgboost()),
    ),
}
#: Those that a model file cannot hold.
OF_OTHER_LEARNERS = {"cv_pipeline"}


def rows_of(name):
    return PLAIN | FORMS[MODELS[name][0]]


def fit_model(name):
    model = MODELS[name][1]().fit(**rows_of(name))
    return model.select(0) if name == "cv_selected" else model


def use_model(name, model):
    """Return its outputs on some rows, and those of each model of its frontier."""
    rows = rows_of(name)["X"][:8]
    methods = ("transform", "decision_function", "predict", "predict_proba")
    answers = {each: getattr(model, each)(rows) for each in methods if hasattr(model, each)}
    if hasattr(model, "calibration_"):
        answers["calibrated"] = model.predict_calibrated_proba(rows)
    if hasattr(model, "frontier_"):
        points = [model.select(index) for index in range(len(model.frontier_["gap"]))]
        answers["frontier"] = [each.decision_function(rows) for each in points]
        answers["frontier_gaps"] = [each.gap_ for each in points]
    return answers | {"is_regressor": is_regressor(model)}
