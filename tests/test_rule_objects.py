import copy
import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from fairmargin import FairSearchCV
from fairmargin._stats.rule_sets import check_rules
from fairmargin.rules import EachGroup, MaxGap, MinRatio, Overall

SELECTION, TPR, FPR = "selection_rate", "true_positive_rate", "false_positive_rate"
TEXTS = {
    MaxGap(TPR, 0.02): "MaxGap(rate='true_positive_rate', gap=0.02)",
    MinRatio(SELECTION, 0.8): "MinRatio(rate='selection_rate', ratio=0.8)",
    EachGroup(FPR, at_most=0): "EachGroup('false_positive_rate', at_most=0)",
    Overall(FPR, at_most=0): "Overall('false_positive_rate', at_most=0)",
    Overall(TPR, at_least=0.5, at_most=1): "Overall('true_positive_rate', at_least=0.5, at_most=1)",
}
MAKERS = [
    MaxGap,
    MinRatio,
    lambda rate, limit: EachGroup(rate, at_least=limit),
    lambda rate, limit: Overall(rate, at_most=limit),
]


@pytest.mark.parametrize("make", MAKERS)
def test_bad_arguments(make):
    for limit in -0.1, 80, np.nan, np.inf, "0.8", True, None, [0.5]:
        with pytest.raises(ValueError, match=r"gap|ratio|at_least|at_most"):
            make(TPR, limit)
    for rate in "accuracy", "equal_opportunity", None, [TPR]:
        with pytest.raises(ValueError, match="rate must be one of"):
            make(rate, 0.5)


@pytest.mark.parametrize("kind", [EachGroup, Overall])
def test_limits_are_named_and_in_order(kind):
    with pytest.raises(TypeError):
        kind(TPR, 0.9)
    with pytest.raises(ValueError, match="contradicts itself"):
        kind(TPR, at_least=0.6, at_most=0.5)


@pytest.mark.parametrize(("rule", "text"), TEXTS.items())
def test_a_rule_is_a_value(rule, text):
    assert repr(rule) == text
    for same in pickle.loads(pickle.dumps(rule)), copy.deepcopy(rule):
        assert TEXTS[same] == text
    with pytest.raises(AttributeError):
        rule.rate = SELECTION


def test_clone_keeps_rules():
    search = clone(FairSearchCV(LogisticRegression(), {}, rules=list(TEXTS), min_group_size=3))
    assert (search.rules, search.min_group_size) == (list(TEXTS), 3)
    assert len(search.rules) == 5


@pytest.mark.parametrize(
    "rules",
    [
        [EachGroup(TPR, at_least=0.9), EachGroup(TPR, at_most=0.8)],
        [EachGroup(FPR, at_least=0.3), Overall(FPR, at_most=0.2)],
        [Overall(SELECTION, at_least=0.5), Overall(TPR, at_most=0.4), Overall(FPR, at_most=0.1)],
        [Overall(SELECTION, at_most=0.1), Overall(TPR, at_least=0.4), Overall(FPR, at_least=0.2)],
        [MinRatio(SELECTION, 0.8), Overall(SELECTION, at_most=0)],
    ],
)
def test_contradictions(rules):
    with pytest.raises(ValueError, match="contradict each other") as caught:
        check_rules(rules)
    assert all(repr(rule) in str(caught.value) for rule in rules)


@pytest.mark.parametrize(
    "rules",
    [
        [EachGroup(TPR, at_least=0.9), Overall(TPR, at_most=0.9), MaxGap(TPR, 0)],
        [EachGroup(TPR, at_least=0.9), Overall(SELECTION, at_most=0.01)],
        [MinRatio(FPR, 1), Overall(FPR, at_most=0)],
    ],
)
def test_what_some_data_allow_is_accepted(rules):
    assert check_rules(rules) == tuple(rules)


def test_lists_of_rules():
    rule = MaxGap(TPR, 0.1)
    assert check_rules(None) == check_rules([]) == ()
    assert check_rules(rule) == check_rules((rule, rule)) == (rule,)
    assert check_rules([rule], 0.1, "equalized_odds") == (rule, MaxGap(FPR, 0.1))
    for bad in "four_fifths", [MaxGap], [[rule]], 0.8:
        with pytest.raises(ValueError, match="rules must be a list"):
            check_rules(bad)
