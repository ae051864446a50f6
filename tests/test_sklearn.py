"""The estimators against scikit-learn's checks, and inside its meta-estimators."""

import warnings

import numpy as np
import pytest
from sklearn import clone, config_context
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

from fairmargin import (
    FairLasso,
    FairLinearSVC,
    FairLogisticRegression,
    FairRidge,
    FairSVC,
    FairSVR,
    FBIClassifier,
)
from problems import base

# The tolerance is tight because the checks compare weights with repeated rows to 1e-7.
ESTIMATORS = [
    *(FairSVC(kernel=kernel, tol=1e-10) for kernel in ("rbf", "linear", "poly", "precomputed")),
    FairSVC(n_components=20, tol=1e-10),
    *(FairLinearSVC(loss=loss, tol=1e-12) for loss in ("hinge", "squared_hinge")),
    FairLogisticRegression(tol=1e-12),
    FBIClassifier(tol=1e-12),
    *(FairSVR(kernel=kernel, tol=1e-10) for kernel in ("rbf", "precomputed")),
    FairRidge(),
    FairLasso(0.01, tol=1e-12),
]
CLASSIFIERS = [
    estimator
    for estimator in ESTIMATORS
    if is_classifier(estimator) and not get_tags(estimator).input_tags.pairwise
]

X, y, groups = base(150)
FOLDS = list(StratifiedKFold(3).split(X, y))


@pytest.mark.filterwarnings("ignore:.*fit got no sensitive_features", "ignore:The unbalance ratios")
@parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    with warnings.catch_warnings():
        if getattr(estimator, "kernel", None) == "poly":
            # Some checks centre X on 100. The kernel is then about 1e12, and float64 cannot
            # resolve the tolerance, which the fit rightly says.
            warnings.filterwarnings("ignore", ".*rounding errors are larger than tol")
        if hasattr(estimator, "n_components"):
            # Some checks ask for one landmark, or weigh one class next to nothing.
            warnings.filterwarnings("ignore", "The fitted model is constant")
        check(estimator)


@pytest.fixture(params=[False, True], ids=["routing_off", "routing_on"])
def routing(request):
    with config_context(enable_metadata_routing=request.param):
        yield request.param


@pytest.fixture(params=CLASSIFIERS, ids=repr)
def classifier(request):
    return clone(request.param)


def assert_got_its_groups(model, features=X, rows=slice(None)):
    """The model is the one that these rows' groups give, and other groups give another."""

    def scores(names):
        direct = clone(model).fit(features[rows], y[rows], sensitive_features=names[rows])
        return direct.decision_function(features)

    np.testing.assert_allclose(model.decision_function(features), scores(groups), atol=1e-9)
    assert np.abs(model.decision_function(features) - scores(groups[::-1])).max() > 1e-3


def test_pipeline(classifier, routing):
    pipeline = Pipeline([("scale", StandardScaler()), ("model", classifier)])
    pipeline.fit(X, y, **{"sensitive_features" if routing else "model__sensitive_features": groups})
    assert_got_its_groups(pipeline["model"], pipeline["scale"].transform(X))


def test_grid_search(classifier, routing):
    def objective(model, X, y):
        return model.objective_

    search = GridSearchCV(classifier, {"C": [0.5, 2]}, scoring=objective, cv=FOLDS)
    search.fit(X, y, sensitive_features=groups)
    assert_got_its_groups(search.best_estimator_)
    for fold, (rows, _) in enumerate(FOLDS):
        direct = classifier.set_params(C=0.5).fit(X[rows], y[rows], sensitive_features=groups[rows])
        assert search.cv_results_[f"split{fold}_test_score"][0] == pytest.approx(direct.objective_)


@pytest.mark.filterwarnings("ignore:.*only memorises")  # A cubic on 100 rows nearly does.
@pytest.mark.parametrize("ensemble", [True, False])
def test_calibration(classifier, routing, ensemble):
    calibrated = CalibratedClassifierCV(classifier, cv=FOLDS, ensemble=ensemble)
    calibrated.fit(X, y, sensitive_features=groups)
    training_rows = [rows for rows, _ in FOLDS] if ensemble else [slice(None)]
    for member, rows in zip(calibrated.calibrated_classifiers_, training_rows, strict=True):
        assert_got_its_groups(member.estimator, rows=rows)


def test_a_precomputed_kernel_is_split_by_rows_and_columns(routing):
    def fold_scores(kernel, features):
        search = GridSearchCV(
            FairSVC(kernel=kernel, epsilon=0.0, tol=1e-10), {"C": [0.5, 2]}, cv=FOLDS
        )
        return search.fit(features, y, sensitive_features=groups).cv_results_["mean_test_score"]

    np.testing.assert_array_equal(fold_scores("precomputed", X @ X.T), fold_scores("linear", X))
