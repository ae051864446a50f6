"""Missing groups are unknown in their column alone, and known columns go with estimated ones."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from applicants import applicants, rates
from estimators import ESTIMATORS, output
from fairmargin import (
    FairClassifierCV,
    FairLogisticRegression,
    FairnessWarning,
    FairSearchCV,
    FBIClassifier,
)
from fairmargin.losses import fbi_loss, unbalance_ratios
from fairmargin.metrics import fairness_gap, fairness_report, regression_report
from fairmargin.rules import MinRatio

pytestmark = pytest.mark.filterwarnings("ignore:The sensitive group is missing")
RATE, PARITY = "selection_rate", {"constraint": "demographic_parity"}
X, y, whole, chances = applicants()
rng = np.random.default_rng(5)
gaps = whole.mask(rng.random(whole.shape) < [0.14, 0.46])
selected = chances > 0.5


def test_each_column_keeps_all_the_rows_that_it_knows():
    report = fairness_report(y, selected, sensitive_features=gaps, intersect=False)
    assert report.unknown == gaps.isna().sum().to_dict() | {
        "race / sex": gaps.isna().any(axis=1).sum()
    }
    for title, each in report.by_column.items():
        expected = pd.Series(selected).groupby([gaps[k] for k in title.split(" / ")]).mean()
        assert {k: row[RATE] for k, row in each.by_group.items()} == pytest.approx(dict(expected))
    assert f"{gaps.sex.isna().sum():,} by sex" in repr(report)


def test_one_warning_counts_and_names_them():
    counts = f"{gaps.race.isna().sum():,} rows in race, {gaps.sex.isna().sum():,} rows in sex"
    fair = FairLogisticRegression(max_gap=0.05, intersect=False, **PARITY)
    for model in (fair, FairSearchCV(fair, {"C": [1, 2]}, cv=2)):
        with pytest.warns(FairnessWarning, match=counts) as caught:
            model.fit(X, y, sensitive_features=gaps)
        assert len({str(each.message) for each in caught}) == 1
        assert all(np.ptp(rates(model.predict(X), gaps[key])) <= 0.05 for key in gaps)


@pytest.mark.filterwarnings("ignore::fairmargin.FairnessWarning")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_missing_value_is_no_group_to_any_estimator(name):
    rows, model, sex = X[:600], ESTIMATORS[name], gaps.sex[:600]
    found = output(clone(model).fit(rows, y[:600], sensitive_features=sex), rows)
    filled = output(clone(model).fit(rows, y[:600], sensitive_features=sex.fillna("?")), rows)
    if "svr" in name or name in ("ridge", "lasso"):
        assert np.ptp(rates(found, sex)) < 1e-4
    else:
        expected = clone(model).fit(rows, y[:600], group_probabilities=pd.get_dummies(sex))
        np.testing.assert_array_equal(found, output(expected, rows))
    assert "max_gap" in name or name == "any_learner" or not np.array_equal(found, filled)


def test_a_regressions_report_is_that_of_the_known_rows():
    known = gaps.sex.notna()
    found = regression_report(X[:, 0], chances, sensitive_features=gaps.sex, n_bins=1)
    expected = regression_report(X[known, 0], chances[known], sensitive_features=gaps.sex[known])
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())
    assert found.distribution_gap == pytest.approx(expected.distribution_gap)


def test_the_ratio_of_an_unknown_row_is_its_labels_geometric_mean():
    ratios = unbalance_ratios([0, 0, 0, 0, 1, 1, 2, 0, 1], [*"aaababa", None, None])
    np.testing.assert_allclose(ratios, [1, 1, 1, 3, 3, 3, 3, 3**0.25, 3])
    with pytest.raises(ValueError, match="some are missing"):
        unbalance_ratios(y, gaps.sex, method="paper")


def test_a_native_booster_has_the_same_ratios():
    lightgbm = pytest.importorskip("lightgbm")
    from fairmargin.lightgbm import FBIObjective, attach_groups

    attach_groups(data := lightgbm.Dataset(X, y, params={"verbose": -1}), gaps.sex)
    found, _ = FBIObjective()(X[:, 0].copy(), data.construct())
    _, expected = fbi_loss(X[:, 0], y, unbalance_ratios(y, gaps.sex), reduction="sum")
    np.testing.assert_allclose(found, expected, 1e-5)


def test_dask_with_a_block_of_which_nothing_is_known():
    frames = pytest.importorskip("dask.dataframe")
    table = gaps.assign(sex=gaps.sex.mask(gaps.index < 5000), y=y, p=selected * 1)
    lazy, options = frames.from_pandas(table, npartitions=5), {"intersect": False, **PARITY}
    with pytest.warns(FairnessWarning, match=f"{table.sex.isna().sum():,} rows in sex"):
        found = fairness_gap(lazy.y, lazy.p, sensitive_features=lazy[["race", "sex"]], **options)
    assert found == pytest.approx(np.ptp(rates(selected, gaps.race)))


def test_nothing_known_is_refused():
    with pytest.raises(ValueError, match=r"\(sex\) has only missing values"):
        fairness_gap(y, selected, sensitive_features=gaps.assign(sex=np.nan), intersect=False)
    apart = gaps.assign(sex=whole.sex.where(gaps.race.isna()))
    with pytest.raises(ValueError, match="intersect=False"):
        fairness_gap(y, selected, sensitive_features=apart)
    report = fairness_report(y, selected, sensitive_features=apart, intersect=False)
    assert list(report.by_column) == ["race", "sex"]


is_b = whole.race == "b"
odds = np.exp(2 * rng.normal(2 * is_b) - 2) / 3  # Exactly calibrated.
ESTIMATED = {
    "sensitive_features": gaps.sex,
    "group_probabilities": pd.DataFrame({"b": odds / (1 + odds), "rest": 1 / (1 + odds)}),
    "group_shares": {"b": 0.25, "rest": 0.75},
}
TO_MEN = MinRatio(RATE, 0.95, reference={"sex": "m", "race": "rest"})


def test_the_report_estimates_the_intersections_with_a_known_column():
    report = fairness_report(y, selected, **ESTIMATED)
    truths = pd.Series(selected).groupby([gaps.sex, is_b.map({True: "b", False: "rest"})]).mean()
    for name, row in report.by_group.items():
        assert row[f"{RATE}_low"] < truths[name] < row[f"{RATE}_high"] < truths[name] + 0.15
    assert list(report.by_column) == ["sex", "group_probabilities", "sex / group_probabilities"]
    unchecked = ESTIMATED | {"group_shares": None}
    assert fairness_report(y, selected, rules=TO_MEN, **unchecked).verdict == "undecided"
    assert fairness_report(y, selected, rules=TO_MEN, **ESTIMATED).verdict == "shown to fail"


@pytest.mark.parametrize("intersect", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        FairLogisticRegression(),
        FBIClassifier(),
        FairClassifierCV(LogisticRegression()),
        FairSearchCV(FairLogisticRegression(rules=[TO_MEN], pos_label=1), {"C": [1]}, cv=2),
    ],
)
def test_a_fit_keeps_a_rule_on_both(model, intersect):
    options = {} if isinstance(model, FairSearchCV) else {"rules": [TO_MEN]}
    model = clone(model).set_params(intersect=intersect, pos_label=1, **options)
    found = model.fit(X, y, **ESTIMATED).predict(X)
    by_sex, by_race = rates(found, whole.sex), rates(found, is_b)
    assert min(by_sex.f / by_sex.m, by_race[True] / by_race[False]) > 0.91
