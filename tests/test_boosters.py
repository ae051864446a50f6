import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold, cross_validate
from sklearn.utils.estimator_checks import check_estimator

from fairmargin.datasets import make_fair_classification
from fairmargin.losses import fbi_loss, unbalance_ratios

X, Y, GROUPS = make_fair_classification(size=0.2, random_state=0)
WEIGHTS = 1.0 + np.arange(len(Y)) % 3


class XGBoost:
    def __init__(self):
        self.library = pytest.importorskip("xgboost")
        self.adapter = pytest.importorskip("fairmargin.xgboost")
        self.Classifier = self.adapter.FBIXGBClassifier
        self.Data = self.library.DMatrix
        self.settings = {"objective": "binary:logistic", "nthread": 1, "eta": 0.1}

    def estimator(self, **options):
        return self.library.XGBClassifier(
            n_estimators=5, n_jobs=1, learning_rate=0.1, base_score=0.5, **options
        )

    def train(self, data, objective, rounds=5, start=0.5):
        return self.library.train(
            {**self.settings, "base_score": start}, data, rounds, obj=objective
        )

    def probabilities(self, booster, rows, start=0.5):
        return self.adapter.predict_proba(booster, self.Data(rows))[:, 1]

    def cv(self, data, objective, folds):
        self.library.cv(self.settings, data, 1, folds=folds, obj=objective)


class LightGBM:
    def __init__(self):
        self.library = pytest.importorskip("lightgbm")
        self.adapter = pytest.importorskip("fairmargin.lightgbm")
        self.Classifier = self.adapter.FBILGBMClassifier
        self.Data = self.library.Dataset
        self.settings = {"num_threads": 1, "verbose": -1, "boost_from_average": False}

    def estimator(self, **options):
        return self.library.LGBMClassifier(n_estimators=5, **self.settings, **options)

    def train(self, data, objective, rounds=5, start=0.5):
        data.set_init_score(np.full(len(data.label), logit(start)))
        return self.library.train(
            {**self.settings, "objective": objective or "binary"}, data, rounds
        )

    def probabilities(self, booster, rows, start=0.5):
        return expit(logit(self.adapter.predict_proba(booster, rows)[:, 1]) + logit(start))

    def cv(self, data, objective, folds):
        self.library.cv({**self.settings, "objective": objective, "metric": "auc"}, data, 1, folds)


@pytest.fixture(params=[XGBoost, LightGBM])
def booster(request):
    return request.param()


def test_xi_zero_is_the_builtin_objective_with_weights_applied_once(booster):
    def native(objective):
        model = booster.train(booster.Data(X, label=Y, weight=WEIGHTS), objective)
        return booster.probabilities(model, X)

    assert_allclose(native(booster.adapter.FBIObjective(xi=0)), native(None), atol=1e-5)
    builtin = booster.estimator().fit(X, Y, sample_weight=WEIGHTS)
    ours = booster.Classifier(booster.estimator(), xi=0).fit(X, Y, sample_weight=WEIGHTS)
    assert_allclose(ours.predict_proba(X), builtin.predict_proba(X), atol=1e-5)


def test_native_and_scikit_learn_interfaces_agree(booster):
    data = booster.Data(X, label=Y, weight=WEIGHTS)
    booster.adapter.attach_groups(data, GROUPS)
    native = booster.train(data, pickle.loads(pickle.dumps(booster.adapter.FBIObjective(1.5))))
    model = booster.Classifier(booster.estimator(), xi=1.5)
    model.fit(X, Y, WEIGHTS, sensitive_features=GROUPS)
    assert_allclose(model.predict_proba(X)[:, 1], booster.probabilities(native, X), atol=1e-5)


def test_objective_in_the_boosters_own_classifier(booster):
    own = booster.estimator(objective=booster.adapter.FBIObjective())
    own = pickle.loads(pickle.dumps(own.fit(X, Y, sample_weight=WEIGHTS)))
    wrapped = booster.Classifier(booster.estimator()).fit(X, Y, WEIGHTS)
    scores = wrapped.decision_function(X)
    wrapped.estimator_ = own
    assert_allclose(wrapped.decision_function(X), scores, atol=1e-5)


def test_groups_follow_native_folds(booster):
    folds = list(KFold(3).split(X))
    seen = []

    def recording(scores, data):
        seen.append((scores.copy(), *booster.adapter.FBIObjective()(scores, data)))
        return seen[-1][1:]

    data = booster.Data(X, label=Y, weight=WEIGHTS)
    booster.adapter.attach_groups(data, np.array(["a", "b"])[GROUPS])
    booster.cv(data, recording, folds)
    for (rows, _), (scores, *derivatives) in zip(folds, seen, strict=True):
        ratios = unbalance_ratios(Y[rows], GROUPS[rows], sample_weight=WEIGHTS[rows])
        expected = fbi_loss(
            scores, Y[rows], ratios, 1, "sum", sample_weight=WEIGHTS[rows], hessian="safe"
        )
        assert_allclose(derivatives, expected[1:], rtol=1e-6)


@pytest.mark.parametrize("routing", [False, True])
def test_groups_follow_scikit_learn_folds(booster, routing):
    model = booster.Classifier(booster.estimator())
    with sklearn.config_context(enable_metadata_routing=routing):
        params = {"sensitive_features": GROUPS}
        results = cross_validate(
            model, X, Y, cv=2, params=params, return_estimator=True, return_indices=True
        )
    rows = results["indices"]["train"][0]
    model.fit(X[rows], Y[rows], sensitive_features=GROUPS[rows])
    assert_array_equal(results["estimator"][0].predict_proba(X), model.predict_proba(X))


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
def test_text_labels_evaluation_sets_and_pickling(booster):
    labels = np.array(["no", "yes"])[Y]
    model = booster.Classifier(booster.estimator())
    model.fit(X, labels, sensitive_features=GROUPS, eval_set=[(X, labels)])
    saved = pickle.dumps(model)
    assert unbalance_ratios(Y, GROUPS).tobytes() not in saved
    probabilities = pickle.loads(saved).predict_proba(X)
    assert_array_equal(probabilities, model.predict_proba(X))
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(model.predict(X), model.classes_[probabilities.argmax(axis=1)])
    assert model.score(X, labels) > 0.7


def test_reordered_columns_are_refused(booster):
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = booster.Classifier(booster.estimator()).fit(frame, Y)
    with pytest.raises(ValueError, match="feature"):
        model.predict(frame[["b", "a"]])


@pytest.mark.filterwarnings("ignore:The unbalance ratios are all near 1")
@pytest.mark.filterwarnings("ignore:Unknown data type")
def test_estimator_checks(booster):
    check_estimator(booster.Classifier(booster.estimator()), on_skip=None)


def test_bad_input_is_refused(booster):
    objective = booster.adapter.FBIObjective()
    with pytest.raises(ValueError, match="must be 0 or 1"):
        objective(np.array([0, 1, 2, 2]), np.zeros(4))
    with pytest.raises(ValueError, match="both classes"):
        objective(np.ones(3), np.zeros(3))
    with pytest.raises(ValueError, match="negative"):
        objective(np.array([0, 1]), np.zeros(2), np.array([1, -1]))
    with pytest.raises(ValueError, match="inconsistent"):
        booster.adapter.attach_groups(booster.Data(X, label=Y), GROUPS[1:])
    with pytest.raises(ValueError, match="xi must"):
        booster.Classifier(xi=-1).fit(X, Y)


@pytest.mark.skipif(not os.environ.get("FAIRMARGIN_DATA"), reason="FAIRMARGIN_DATA is not set")
@pytest.mark.parametrize("from_prior", [False, True])
def test_trains_soundly_on_mammography(booster, from_prior):
    table = pd.read_csv(Path(os.environ["FAIRMARGIN_DATA"]) / "mammography.csv.gz")
    labels = (table.pop("class") == 1).to_numpy(dtype=int)
    rows = table.to_numpy()
    booster.settings["max_depth"] = 3  # Deeper trees memorise the 260 positives.
    scores = []
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(rows, labels):
        start = labels[train].mean() if from_prior else 0.5
        data = booster.Data(rows[train], label=labels[train])
        model = booster.train(data, booster.adapter.FBIObjective(), 100, start)
        probabilities = booster.probabilities(model, rows[test], start)
        auc = roc_auc_score(labels[test], probabilities)
        scores.append((auc, balanced_accuracy_score(labels[test], probabilities > 0.5)))
    auc, balanced_accuracy = np.mean(scores, axis=0)
    assert auc > 0.92
    assert balanced_accuracy > 0.83  # The built-in objectives reach 0.78.
