import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, ParameterGrid, StratifiedKFold, cross_val_predict

from fairmargin import FairLogisticRegression, FairnessWarning, FairSearchCV
from fairmargin.rules import EachGroup, MaxGap, MinRatio, Overall
from fairmargin.selection import FairestNearBest

SELECTION, TPR, FPR = "selection_rate", "true_positive_rate", "false_positive_rate"

rng = np.random.default_rng(0)
GROUPS = np.repeat(["a", "b", "c"], [300, 270, 30])
Y = np.arange(600) % 2
X = (2.0 * Y - 1 - 0.7 * (GROUPS == "b") - 2 * (GROUPS == "c") + rng.normal(size=600))[:, None]
FOLDS = list(StratifiedKFold(3).split(X, np.char.add(GROUPS, Y.astype(str))))
CUTS = [-2.0, -1.5, -1.0, -0.5, 0.0, 0.5, 1.0]


class Cut(ClassifierMixin, BaseEstimator):
    def __init__(self, cut=0.0):
        self.cut = cut

    def fit(self, X, y):
        self.classes_, self.cut_ = np.unique(y), float(self.cut)
        return self

    def predict(self, X):
        return (X[:, 0] > self.cut_).astype(int)


def search(cuts=CUTS, groups=GROUPS, **options):
    searcher = FairSearchCV(Cut(), {"cut": cuts}, **{"cv": FOLDS, **options})
    return searcher.fit(X, Y, sensitive_features=groups)


def recalls(cut, names="abc"):
    return np.array([np.mean(X[(name == GROUPS) & (Y == 1), 0] > cut) for name in names])


def most_accurate(cuts):
    return {"cut": max(cuts, key=lambda cut: np.mean((X[:, 0] > cut) == Y))}


@pytest.mark.parametrize(("positive", "floor"), [(1, 0.3), (0, 0.85)])
@pytest.mark.parametrize("weights", [np.ones(600), rng.uniform(0.5, 2, 600)])
def test_the_choice_equals_the_long_way(positive, floor, weights):
    grid = {"class_weight": [{0: 1, 1: each} for each in (0.1, 0.3, 1, 2, 4, 8)]}
    rules = [EachGroup(TPR, at_least=floor), MinRatio(SELECTION, 0.2)]
    keeps, scores = [], []
    for candidate in ParameterGrid(grid):
        predictions = cross_val_predict(
            LogisticRegression(**candidate), X, Y, cv=FOLDS, params={"sample_weight": weights}
        )
        selection, tpr = (
            [
                np.average(predictions[rows] == positive, weights=weights[rows])
                for rows in (compared & (name == GROUPS) for name in "abc")
            ]
            for compared in (Y >= 0, positive == Y)
        )
        keeps.append(min(tpr) >= floor and min(selection) / max(selection) >= 0.2)
        right = predictions == Y
        scores.append(np.mean([np.average(right[t], weights=weights[t]) for _, t in FOLDS]))
    found = FairSearchCV(LogisticRegression(), grid, rules=rules, pos_label=positive, cv=FOLDS)
    found.fit(X, Y, weights, sensitive_features=GROUPS)
    assert found.cv_results_["meets_rules"].tolist() == keeps
    assert found.best_index_ == np.argmax(np.where(keeps, scores, 0)) != np.argmax(scores)
    assert found.meets_rules_ is True


def test_max_gap_adds_to_the_rules():
    found = search(rules=EachGroup(TPR, at_least=0.1), max_gap=0.5)
    keeps = [recalls(cut).min() >= 0.1 and np.ptp(recalls(cut)) <= 0.5 for cut in CUTS]
    assert keeps != [recalls(cut).min() >= 0.1 for cut in CUTS]
    assert found.cv_results_["meets_rules"].tolist() == keeps


def test_without_rules():
    assert search().meets_rules_ is search(rules=[]).meets_rules_ is None
    assert search(max_gap=1).meets_rules_ is True
    with pytest.warns(FairnessWarning, match="within max_gap=0"):
        found = search(CUTS[1:], max_gap=0)
    assert found.meets_rules_ is False
    assert "meets_rules" not in found.cv_results_


def test_the_nearest_useful_candidate_is_chosen():
    rule, cuts = MinRatio(TPR, 0.99), [99, *CUTS[2:-1]]
    with pytest.warns(FairnessWarning, match=r"nearest useful.*MinRatio.*in group 'c'"):
        found = search(cuts, rules=rule)
    nearest = min(cuts[1:], key=lambda cut: 0.99 * recalls(cut).max() - recalls(cut).min())
    assert (found.best_params_, found.meets_rules_) == ({"cut": nearest}, False)
    with pytest.warns(FairnessWarning, match="nearest one|hardly beats") as caught:
        search([99], rules=rule)
    assert len(caught) == 2


def test_a_failed_candidate_keeps_no_rule():
    with pytest.warns(FitFailedWarning):
        found = search(["bad", 0], rules=Overall(TPR, at_least=0), error_score=1)
    assert found.cv_results_["meets_rules"].tolist() == [False, True]
    assert found.best_index_ == 1


@pytest.mark.filterwarnings("error")
def test_only_overall_rules_need_no_groups():
    quota = Overall(SELECTION, at_most=0.35)
    best = most_accurate(cut for cut in CUTS if np.mean(cut < X) <= 0.35)
    found = search(groups=None, rules=quota)
    assert (found.best_params_, found.meets_rules_) == (best, True)
    with pytest.warns(FairnessWarning, match="MaxGap.*needs two groups"):
        found = search(groups=None, rules=[quota, MaxGap(TPR, 1)])
    assert (found.best_params_, found.meets_rules_) == (best, False)


@pytest.mark.parametrize("bound", [{"rules": [MaxGap(TPR, 0.2)]}, {"max_gap": 0.2}])
def test_small_groups_are_left_out_however_often_they_are_validated_on(bound):
    with pytest.warns(FairnessWarning, match="leaves group 'c' out"):
        found = search(min_group_size=16, cv=FOLDS * 2, **bound)
    best = most_accurate(cut for cut in CUTS if np.ptp(recalls(cut, "ab")) <= 0.2)
    assert (found.best_params_, found.meets_rules_) == (best, True)
    assert found.best_gap_ > 0.2


def test_each_column_on_its_own():
    halves = np.arange(600) // 2 % 2
    both = np.column_stack([halves.astype(str), GROUPS])
    found = search(groups=both, intersect=False, rules=EachGroup(TPR, at_least=0.3))
    assert found.cv_results_["meets_rules"].tolist() == [recalls(c).min() >= 0.3 for c in CUTS]


def test_a_group_without_compared_rows_is_named():
    groups = np.where((GROUPS == "c") & (Y == 0), "a", GROUPS)
    with pytest.warns(FairnessWarning, match="negative rows in group 'c'"):
        search(groups=groups, rules=MaxGap(FPR, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rules": MaxGap(TPR, 0.1), "refit": lambda results: 0}, "callable refit"),
        ({"rules": ["four_fifths"]}, "rules must be"),
        ({"rules": [Overall(TPR, at_least=0.9), EachGroup(TPR, at_most=0.1)]}, "contradict"),
        ({"min_group_size": 1.5}, "min_group_size"),
    ],
)
def test_bad_arguments_are_refused_before_any_fit(options, message):
    with pytest.raises(ValueError, match=message):
        search(["bad"], **options)


class Ruled(FairLogisticRegression):
    """Has rules for the search to read, and predicts as `Cut` does."""

    def __init__(self, rules=None, constraint="equal_opportunity"):
        self.rules, self.constraint = rules, constraint

    max_gap, pos_label, intersect, cut = None, None, True, 0
    fit, predict = Cut.fit, Cut.predict


@pytest.mark.parametrize(
    ("constraint", "rules", "compared"),
    [
        ("equal_opportunity", None, Y == 1),
        ("equal_opportunity", [MinRatio(SELECTION, 0.8), EachGroup(TPR, at_least=0.5)], Y >= 0),
        ("predictive_equality", None, Y == 0),
        ("predictive_equality", [MinRatio(SELECTION, 0.8)], Y >= 0),
    ],
)
def test_the_gap_follows_the_estimators_rules(constraint, rules, compared):
    found = FairSearchCV(Ruled(rules, constraint), {}, cv=FOLDS, refit=False)
    rates = [np.mean(X[compared & (name == GROUPS)] > 0) for name in "abc"]
    assert found.fit(X, Y, sensitive_features=GROUPS).best_gap_ == pytest.approx(np.ptp(rates))


def test_an_estimator_with_rules_for_the_other_class_is_named():
    found = FairSearchCV(Ruled([MaxGap(TPR, 0.1)], None), {}, pos_label=0, refit=False)
    with pytest.warns(FairnessWarning, match="same pos_label"):
        found.fit(X, Y, sensitive_features=GROUPS)


@pytest.mark.parametrize(
    "options",
    [{}, {"max_gap": 0.9}, {"rules": [MaxGap("true_positive_rate", 0.9)]}, {"scoring": "roc_auc"}],
    ids=repr,
)
@pytest.mark.parametrize("cut", [1.8, 3.0], ids=["rare", "so rare that all are nearly constant"])
@pytest.mark.filterwarnings("ignore:The chosen candidate")
def test_a_constant_is_never_chosen_over_a_useful_model(options, cut):
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=6000)
    rows = rng.normal(size=(6000, 2)) - np.outer(groups, [0.5, 0])
    y = (rows.sum(axis=1) + 1.3 * rng.normal(size=6000) > cut) * 1
    search = FairSearchCV(LogisticRegression(), {"C": [1e-7, 1]}, **options)
    assert search.fit(rows, y, sensitive_features=groups).best_params_ == {"C": 1}
    if not options:
        search.set_params(refit=FairestNearBest()).fit(rows, y, sensitive_features=groups)
        assert search.best_params_ == {"C": 1e-7}


def test_the_searchs_gap_is_of_the_rate_that_its_rules_bound():
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=2000)
    rows = rng.normal(size=(2000, 2)) + np.outer(groups, [1, 0])
    y = (rows.sum(axis=1) + rng.normal(size=2000) > 0) * 1
    search = FairSearchCV(
        LogisticRegression(), {}, rules=[MaxGap("selection_rate", 0.9)], cv=KFold(2)
    )
    selected = cross_val_predict(LogisticRegression(), rows, y, cv=KFold(2))
    expected = selected[groups == 1].mean() - selected[groups == 0].mean()
    assert search.fit(rows, y, sensitive_features=groups).best_gap_ == pytest.approx(expected)
