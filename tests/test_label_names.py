"""What the labels are called changes no model, and a doubt about the favourable one is voiced."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import fairmargin as fm
from fairmargin import FairnessWarning
from fairmargin.metrics import fairness_gap, fairness_report
from fairmargin.rules import EachGroup, MaxGap, MinRatio, Overall

RNG = np.random.default_rng(0)
GROUPS, X = RNG.integers(3, size=600), RNG.normal(size=(600, 4))
X[:, 0] += 0.5 * GROUPS
SIGNAL = X[:, 0] + X[:, 1] + RNG.normal(size=600)
Y = (SIGNAL > 0.8) * 1
MODELS = {
    "logistic": fm.FairLogisticRegression(),
    "hinge": fm.FairLinearSVC(),
    "fbi": fm.FBIClassifier(constraint="equal_opportunity"),
    "rbf": fm.FairSVC(),
    "linear kernel": fm.FairSVC(kernel="linear"),
    "landmarks": fm.FairSVC(n_components=30),
    "any learner": fm.FairClassifierCV(LogisticRegression()),
}
SEARCH = fm.FairSearchCV(LogisticRegression(), {"C": [1.0]}, cv=2)


def said(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return " ".join(str(each.message) for each in caught if each.category is FairnessWarning)


@pytest.mark.filterwarnings("ignore::fairmargin.FairnessWarning")
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("y", "positive", "options"),
    [
        (Y, 1, {"max_gap": 0.05}),
        (
            Y,
            0,
            {"rules": [MinRatio("selection_rate", 0.9), Overall("selection_rate", at_most=0.5)]},
        ),
        (Y, 1, {"max_gap": 0.2, "confidence": 0.8, "constraint": "demographic_parity"}),
        (Y, None, {"max_gap": 0.05, "constraint": "demographic_parity"}),
        (np.median(SIGNAL) < SIGNAL, None, {"max_gap": 0.08, "constraint": "equalized_odds"}),
        (np.digitize(SIGNAL, [0, 1.5]), None, {"max_gap": 0.08}),
    ],
    ids=["gap", "lender", "confidence", "parity", "even classes", "three classes"],
)
def test_renaming_the_labels_changes_no_decision(name, y, positive, options):
    y, decisions = y * 1, []
    for names in (np.array(["a", "b", "c"]), np.array(["z", "m", "p"])):
        pos_label = None if positive is None else names[positive]
        model = clone(MODELS[name]).set_params(**options, pos_label=pos_label)
        model.fit(X, names[y], sensitive_features=GROUPS)
        assert model.status_ == "searched"
        decisions.append(model.predict(X)[:, np.newaxis] == names)
    assert_array_equal(*decisions)


@pytest.mark.parametrize("model", [*MODELS.values(), SEARCH, fm.FairProjection()], ids=repr)
def test_text_labels_need_pos_label_where_the_outcomes_differ(model):
    def fitting(y=np.array(["approved", "denied"])[Y], **options):  # noqa: B008
        return said(lambda: clone(model).set_params(**options).fit(X, y, sensitive_features=GROUPS))

    assert "'denied' counts as the positive" in fitting()
    assert "pos_label" not in fitting(Y) + fitting(pos_label="denied")
    for symmetric in ("demographic_parity", "equalized_odds"):
        assert "pos_label" not in fitting(constraint=symmetric)
    if "rules" in model.get_params():
        assert "pos_label" not in fitting(rules=[MaxGap("selection_rate", 0.1)])
        assert "'denied' counts as" in fitting(rules=[EachGroup("selection_rate", at_least=0.3)])


@pytest.mark.parametrize(
    "model",
    [
        fm.FairLogisticRegression(),
        fm.FairLogisticRegression(confidence=0.9),
        fm.FairSVC(n_components=20),
        fm.FairClassifierCV(LogisticRegression()),
        SEARCH,
    ],
    ids=repr,
)
def test_a_ratio_that_only_the_other_outcome_fails_is_named(model):
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=4000)
    rows = rng.normal(size=(4000, 2)) + np.outer(groups, [0.6, 0])
    refused = (rng.random(4000) < expit(2.5 + 1.5 * rows.sum(axis=1))) * 1
    model = clone(model).set_params(rules=[MinRatio("selection_rate", 0.8)])
    with pytest.warns(FairnessWarning, match="If 0 is the favourable one"):
        model.fit(rows, refused, sensitive_features=groups)
    approvals = [np.mean(model.predict(rows[groups == each]) == 0) for each in (0, 1)]
    assert min(approvals) < 0.8 * max(approvals)
    assert model.meets_rules_
    model.set_params(pos_label=1).fit(rows, refused, sensitive_features=groups)


@pytest.mark.parametrize("stray", ["yes", "Yes ", "Yes\u200b", "YES."])
def test_labels_that_are_nearly_alike_are_named_everywhere(stray):
    clean = np.array(["No", "Yes"], dtype=object)[Y]
    y = np.where((Y == 1) & (np.arange(len(Y)) % 4 == 0), stray, clean)
    given = {"sensitive_features": GROUPS}
    fitted = fm.FairLogisticRegression(constraint=None).fit(X, clean)
    calls = [
        *(lambda each=each: clone(each).fit(X, y, **given) for each in [*MODELS.values(), SEARCH]),
        lambda: fairness_report(y, clean, **given),
        lambda: fairness_report(None, y, **given),
        lambda: fairness_gap(y, clean, **given),
        lambda: fitted.score(X, y),
    ]
    both = " and ".join(map(repr, sorted(["Yes", stray])))
    for call in calls:
        text = said(call)
        assert "differ only in case, spacing" in text
        assert both in text or f"'Yes' and {stray!r}" in text
