"""One of each kind of estimator, for tests that must hold at every entry point."""

from sklearn.base import clone, is_regressor
from sklearn.linear_model import LogisticRegression

from fairmargin import (
    FairClassifierCV,
    FairLasso,
    FairLinearSVC,
    FairLogisticRegression,
    FairProjection,
    FairRidge,
    FairSearchCV,
    FairSVC,
    FairSVR,
    FBIClassifier,
)

#: The bare defaults.
BARE = {
    "rbf": FairSVC(tol=1e-7),
    "linear_kernel": FairSVC(kernel="linear", tol=1e-7),
    "landmarks": FairSVC(n_components=250, tol=1e-9),
    "hinge": FairLinearSVC(tol=1e-10),
    "squared_hinge": FairLinearSVC(loss="squared_hinge", tol=1e-10),
    "logistic": FairLogisticRegression(tol=1e-10),
    "l1_logistic": FairLogisticRegression(l1_ratio=0.9, tol=1e-10),
    "fbi": FBIClassifier(constraint="equal_opportunity", tol=1e-10),
}
SOLVERS = {name: clone(model).set_params(epsilon=0.0) for name, model in BARE.items()}
BOUNDED = {
    "rbf_max_gap": FairSVC(max_gap=0.05),
    "hinge_max_gap": FairLinearSVC(max_gap=0.05),
    "logistic_max_gap": FairLogisticRegression(max_gap=0.05),
}
CLASSIFIERS = SOLVERS | BOUNDED | {f"bare_{name}": BARE[name] for name in ("rbf", "logistic")}
#: The estimators whose targets are classes.
OF_CLASSES = CLASSIFIERS | {
    "projection": FairProjection(),
    "search": FairSearchCV(FairLogisticRegression(tol=1e-10), {"C": [1.0]}, cv=2),
    "any_learner": FairClassifierCV(LogisticRegression(tol=1e-10), max_gap=0.05),
}
REGRESSORS = {
    "ridge": FairRidge(tol=1e-10),
    "lasso": FairLasso(0.01, l1_ratio=0.9, tol=1e-10),
    "svr": FairSVR(tol=1e-7),
    "linear_svr": FairSVR(kernel="linear", tol=1e-7),
}
ESTIMATORS = OF_CLASSES | REGRESSORS


def fit(name, X, y, groups, weights=None, **parameters):
    model = clone(ESTIMATORS[name]).set_params(**parameters)
    return model.fit(X, y, weights, sensitive_features=groups)


def output(model, X):
    if is_regressor(model):
        return model.predict(X)
    return model.transform(X) if isinstance(model, FairProjection) else model.decision_function(X)
