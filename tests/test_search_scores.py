"""A search's positive class, its weighted scores, its failed fits and its useless choices."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.model_selection import GridSearchCV, StratifiedKFold, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fairmargin import FairLogisticRegression, FairnessWarning, FairSearchCV, FairSVC
from fairmargin.metrics import fairness_gap, fairness_scorer
from problems import base

X, y, groups = base(240)
WEIGHTS = np.random.default_rng(0).uniform(0.2, 3, len(y))
FOLDS = list(StratifiedKFold(2).split(X, 2 * groups + y))


def search(estimator, grid=None, y=y, weights=None, groups=groups, **options):
    searcher = FairSearchCV(estimator, grid or {}, cv=FOLDS, **options)
    return searcher.fit(X, y, weights, sensitive_features=groups)


def by_hand(model, is_positive, rows):
    """Every metric, for a model that was fitted on the booleans `is_positive`."""
    truth, weights = is_positive[rows], {"sample_weight": WEIGHTS[rows]}
    chosen, chance = model.predict(X[rows]), model.predict_proba(X[rows])[:, 1]
    ratios = metrics.class_likelihood_ratios(truth, chosen, **weights)
    return {
        "f1": metrics.f1_score(truth, chosen, **weights),
        "precision": metrics.precision_score(truth, chosen, **weights),
        "recall": metrics.recall_score(truth, chosen, **weights),
        "jaccard": metrics.jaccard_score(truth, chosen, **weights),
        "f1_macro": metrics.f1_score(truth, chosen, average="macro", **weights),
        "average_precision": metrics.average_precision_score(truth, chance, **weights),
        "roc_auc": metrics.roc_auc_score(truth, chance, **weights),
        "neg_brier_score": -metrics.brier_score_loss(truth, chance, **weights),
        "neg_log_loss": -metrics.log_loss(truth, chance, **weights),
        "positive_likelihood_ratio": ratios[0],
        "neg_negative_likelihood_ratio": -ratios[1],
        "made": metrics.fbeta_score(truth, chosen, beta=2, **weights),
        "explicit": metrics.recall_score(~truth, ~chosen, **weights),
        "partial": metrics.recall_score(~truth, ~chosen, **weights),
        "fair": -fairness_gap(truth, chosen, sensitive_features=groups[rows], **weights),
    }


@pytest.mark.parametrize("classes", [(0, 1), (1, 2), ("no", "yes"), (False, True)])
@pytest.mark.parametrize("positive", [None, 0])
@pytest.mark.filterwarnings("ignore:.*only because it sorts after")
def test_scorers_follow_the_positive_class_and_the_weights(classes, positive):
    labels = np.array(classes)[y]
    is_positive = y == (1 if positive is None else 0)
    other = classes[0 if positive is None else 1]

    def fit(rows):
        return LogisticRegression(tol=1e-10).fit(X[rows], is_positive[rows], WEIGHTS[rows])

    expected = by_hand(fit(FOLDS[0][0]), is_positive, FOLDS[0][1])
    scoring = {name: name for name in expected} | {
        "made": metrics.make_scorer(metrics.fbeta_score, beta=2),
        "explicit": metrics.make_scorer(metrics.recall_score, pos_label=other),
        "partial": metrics.make_scorer(partial(metrics.recall_score, pos_label=other)),
        "fair": fairness_scorer(),
    }
    pos_label = None if positive is None else classes[positive]
    model = LogisticRegression(tol=1e-10)
    found = search(model, y=labels, weights=WEIGHTS, scoring=scoring, pos_label=pos_label)
    everything = np.arange(len(y))
    for name, whole in by_hand(fit(everything), is_positive, everything).items():
        assert_allclose(found.cv_results_[f"split0_test_{name}"], expected[name], 1e-6, 0, name)
        found.set_params(scoring=scoring[name])
        assert_allclose(found.score(X, labels, WEIGHTS, sensitive_features=groups), whole, 1e-6)
    assert "pos_label" not in repr(scoring["made"])


def test_a_metric_gets_what_it_names_without_a_request():
    def of_both(y, predictions, sample_weight=None, sensitive_features=None):
        return sample_weight @ sensitive_features

    test = FOLDS[0][1]
    found = search(LogisticRegression(), weights=WEIGHTS, scoring=metrics.make_scorer(of_both))
    assert found.cv_results_["split0_test_score"] == pytest.approx(WEIGHTS[test] @ groups[test])
    of_neither = metrics.make_scorer(lambda y, predictions: len(y))
    with pytest.warns(UserWarning, match="so it is unweighted"):
        assert search(LogisticRegression(), weights=WEIGHTS, scoring=of_neither).best_score_ == 120


def test_a_metric_of_ones_own_sees_the_labels_and_must_be_given_its_class():
    pytest.importorskip("sklearn", minversion="1.9")

    def recall(y, predictions, pos_label=1):
        return np.mean(predictions[y == pos_label] == pos_label)

    with pytest.raises(ValueError, match=r"Pass make_scorer\(..., pos_label=2\)"):
        search(LogisticRegression(), y=y + 1, scoring=metrics.make_scorer(recall))
    told = search(LogisticRegression(), y=y + 1, scoring=metrics.make_scorer(recall, pos_label=2))
    assert told.best_score_ == search(LogisticRegression(), scoring="recall").best_score_


def test_labels_that_fit_can_be_scored():
    labels = pd.Series(y == 1, dtype=object)
    found = search(FairLogisticRegression(), y=labels, scoring="f1")
    assert found.score(X, labels) == metrics.f1_score(y, found.predict(X).astype(int))


@pytest.mark.parametrize(
    ("wrap", "first"),
    [
        (lambda model: model, 1),
        (lambda model: make_pipeline(StandardScaler(), CalibratedClassifierCV(model, cv=2)), 1),
        (lambda model: VotingClassifier([("a", model)]), 0),  # Its members see 0 and 1.
    ],
)
@pytest.mark.filterwarnings("ignore:There are few")
def test_the_positive_class_of_a_nested_estimator(wrap, first):
    found = search(wrap(FairLogisticRegression(pos_label=first)), y=y + 1, scoring="recall")
    assert found.score(X, y + 1) == np.mean(found.predict(X)[y == 0] == 1)
    for inner, outer in ((None, 1), (first, 2)):
        with pytest.warns(FairnessWarning, match=f"positive class is {outer}, but"):
            search(wrap(FairLogisticRegression(pos_label=inner)), y=y + 1, pos_label=outer)


@pytest.mark.parametrize("error_score", [np.nan, 0, 2.0])
@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (FairSVC(tol=1e-7), {"C": [1, -1, 3]}),
        (FairLogisticRegression(), {"C": [1, "one", 3]}),
        (FairSVC(tol=1e-7, class_weight={0: 4, 1: 4}), {"C": [1, 1e308, 3]}),
        (make_pipeline(StandardScaler(), FairSVC()), {"fairsvc__gamma": [0.1, -1, 0.3]}),
        (make_pipeline(StandardScaler(), FairSVC()), {"standardscaler__copy": [True, 7, False]}),
    ],
)
@pytest.mark.filterwarnings("ignore:One or more of the test scores")
def test_a_failed_fit_gets_the_error_score(model, grid, error_score):
    key = "sensitive_features" if "C" in grid else "fairsvc__sensitive_features"
    expected = GridSearchCV(model, grid, cv=FOLDS, error_score=error_score, refit=False)
    with pytest.warns(FitFailedWarning):
        expected.fit(X, y, **{key: groups})
    with pytest.warns(FitFailedWarning, match="2 fits failed out of a total of 6"):
        found = search(model, grid, error_score=error_score, max_gap=1)
    assert_allclose(found.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])
    for name in ("split0_test_gap", "mean_test_gap", "pooled_test_gap", "pooled_test_gap_high"):
        assert np.isnan(found.cv_results_[name]).tolist() == [False, True, False]
    assert found.best_index_ != 1


FIRST_VALUE = X[0, 0]


class Fussy(LogisticRegression):
    def fit(self, X, y):
        if self.C > 1 and len(X) < 240 and X[0, 0] == FIRST_VALUE:
            raise ArithmeticError("not this fold")
        return super().fit(X, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_a_candidate_that_fails_in_one_fold_is_never_chosen():
    grid = {"C": [2, 1]}
    with pytest.warns(FairnessWarning, match="no regard to fairness"):
        assert search(Fussy(), grid, groups=None, error_score=9).best_index_ == 1
    with pytest.raises(ValueError, match="a candidate that failed"):
        search(Fussy(), grid, error_score=9, refit=lambda results: 0)
    with pytest.raises(ValueError, match="Every candidate failed"):
        search(Fussy(C=2), error_score=9)
    with pytest.raises(ValueError, match="All the 4 fits failed"):
        search(FairSVC(), {"C": [-1, -2]}, error_score=0)
    with pytest.raises(ValueError, match="error_score must"):
        search(Fussy(), error_score="ignore")
    with pytest.raises(ArithmeticError):
        search(Fussy(), grid)


def test_a_failed_scorer_gets_the_error_score():
    with pytest.warns(UserWarning, match="Scoring failed"):
        found = search(FairSVC(), scoring=["accuracy", "neg_log_loss"], error_score=-7)
    assert found.cv_results_["mean_test_neg_log_loss"] == [-7]
    assert found.best_gap_ == search(FairSVC()).best_gap_


def test_a_search_saved_without_error_score_opens():
    state = vars(FairSearchCV(FairSVC(), {})) | {"_fairmargin_format": 1}
    del state["error_score"]
    (old := object.__new__(FairSearchCV)).__setstate__(state)
    assert old.get_params()["error_score"] == "raise"


class Oracle(ClassifierMixin, BaseEstimator):
    """Selects the first `count` positive rows, which it knows by their first column."""

    def __init__(self, count=0):
        self.count = count

    def fit(self, X, y, sample_weight=None):
        return self

    def predict(self, rows):
        return np.isin(rows[:, 0], X[y == 1, 0][: self.count]).astype(int)


def test_a_choice_that_hardly_beats_a_constant_is_warned_of():
    enough = int(np.ceil(0.2 * y.sum() + 0.01))  # TPR - FPR is count / positives.
    search(Oracle(enough))
    with pytest.warns(FairnessWarning, match="hardly beats"):
        search(Oracle(enough // 2 - 1))
    with pytest.warns(FairnessWarning, match="hardly beats"):
        search(Oracle(enough), weights=np.where(Oracle(enough).predict(X), 0.3, 1))


@pytest.mark.filterwarnings("ignore:There are few")
def test_an_inner_scorer_of_another_class_is_warned_of():
    def tuned(scoring):
        return TunedThresholdClassifierCV(FairLogisticRegression(), scoring=scoring, cv=2)

    with pytest.warns(FairnessWarning, match="counts the label 1.*pos_label=2"):
        search(tuned("f1"), y=y + 1)
    told = search(tuned(metrics.make_scorer(metrics.f1_score, pos_label=2)), y=y + 1)
    assert (told.predict(X) == search(tuned("f1")).predict(X) + 1).all()


@pytest.mark.filterwarnings("ignore:The fitted model is constant", "ignore:There are few")
@pytest.mark.parametrize(
    "model", [RidgeClassifierCV(), RFECV(FairLogisticRegression(), cv=2)], ids=repr
)
def test_classifiers_with_a_default_scorer_of_their_own(model):
    found = search(model, weights=1.0 + np.arange(len(y)) % 3)
    assert found.best_score_ == pytest.approx(found.score(X, y), abs=0.1)
