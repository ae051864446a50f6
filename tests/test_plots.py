import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB

from fairmargin import FairClassifierCV, FairLogisticRegression, FairSearchCV, FairSVC
from fairmargin.metrics import fairness_scorer
from fairmargin.plots import GroupScoresDisplay, TradeOffDisplay
from fairmargin.rules import MinRatio
from problems import base

matplotlib.use("agg")
X, y, groups = base()
GRID = {"epsilon": [0, 0.3, 1]}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_matplotlib_is_imported_on_use():
    code = "import sys, fairmargin.plots; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_trade_off_shows_the_searchs_numbers():
    display = TradeOffDisplay.from_estimator(
        FairSVC(), X, y, sensitive_features=groups, param_grid=GRID, cv=4
    )
    results = FairSearchCV(FairSVC(), GRID, cv=4).fit(X, y, sensitive_features=groups).cv_results_
    points = [results["pooled_test_gap"], results["mean_test_score"]]
    assert_allclose(np.array(display.errorbar_[0].get_data(), dtype=float), points)
    assert_allclose(display.score_errors, results["std_test_score"] / np.sqrt(3))


def test_trade_off_of_a_scikit_learn_search():
    scoring = {"fair": fairness_scorer(), "right": "accuracy"}
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(FairSVC(), GRID, scoring=scoring, refit=False, cv=3)
        search.fit(X, y, sensitive_features=groups)
    display = TradeOffDisplay.from_search(search, gap="fair")
    assert_allclose(display.gaps, -search.cv_results_["mean_test_fair"])
    assert_allclose(display.scores, search.cv_results_["mean_test_right"])
    assert "true-positive" in display.ax_.get_xlabel().lower().replace(" ", "-")


def test_the_line_passes_over_beaten_candidates():
    gaps = np.array([0.3, 0.1, 0.2, np.nan])
    display = TradeOffDisplay(
        scores=[0.9, 0.8, 0.7, 1], score_errors=[0] * 4, gaps=gaps, gap_intervals=np.c_[gaps, gaps]
    )
    assert_allclose(display.plot().line_.get_xydata(), [[0.1, 0.8], [0.3, 0.9]])


def test_histograms_are_weighted_shares_of_each_groups_positives():
    display = GroupScoresDisplay.from_predictions(
        [1, 1, 1, 0],
        [-1, 1, 1, -1],
        sensitive_features=list("aabb"),
        sample_weight=[1, 3, 2, 5],
        bins=[-2, 0, 2],
    )
    assert_allclose(list(display.shares["positive rows"].values()), [[0.25, 0.75], [0, 1]])


def test_panels_follow_the_estimator():
    model = FairSVC(constraint="equalized_odds").fit(X, y, sensitive_features=groups)
    display = GroupScoresDisplay.from_estimator(model, X, y, sensitive_features=groups)
    assert list(display.shares) == ["positive rows", "negative rows"]
    above = display.shares["negative rows"][1][display.bin_edges[:-1] >= 0].sum()
    assert above == pytest.approx(model.predict(X[(y == 0) & (groups == 1)]).mean())
    bayes = GaussianNB().fit(X, y)
    assert (
        GroupScoresDisplay.from_estimator(bayes, X, y, sensitive_features=groups).threshold == 0.5
    )


def test_names_stay_text():
    names = ["$\\nonsense$", "<b>x</b>", "_hidden"]
    display = GroupScoresDisplay.from_predictions(
        y, X[:, 0], sensitive_features=np.resize(names, len(y))
    )
    display.figure_.canvas.draw()  # Typesetting the first name would raise.
    assert [text.get_text() for text in display.axes_[0].get_legend().get_texts()] == names


def test_group_scores_follow_intersect():
    X, y, groups = base(400, groups=4)
    columns = np.column_stack([groups % 2, groups // 2])
    model = FairSVC(intersect=False).fit(X, y, sensitive_features=columns)
    display = GroupScoresDisplay.from_estimator(model, X, y, sensitive_features=columns)
    shares = display.shares["positive rows"]
    assert list(shares) == [(f"column {j}", value) for j in (0, 1) for value in (0, 1)]
    rate = model.predict(X)[(y == 1) & (columns[:, 1] == 0)].mean()
    assert shares["column 1", 0][display.bin_edges[:-1] >= 0].sum() == pytest.approx(rate)


@pytest.mark.parametrize(("centre", "outlier"), [(0, 1e6), (0, -1e6), (9, -1e6), (-9, 1e6)])
def test_an_outlier_keeps_its_side_and_leaves_the_bins_alone(centre, outlier):
    X, y, groups = base()
    scores = centre + X[:, 0]
    scores[1] = outlier
    display = GroupScoresDisplay.from_predictions(y, scores, sensitive_features=groups)
    assert np.ptp(display.bin_edges) < 15
    assert "outliers" in display.axes_[0].get_xlabel()
    for group, shares in display.shares["positive rows"].items():
        rate = (scores[(y == 1) & (groups == group)] > 0).mean()
        assert shares.sum() == pytest.approx(1)
        assert shares[display.bin_edges[:-1] >= 0].sum() == pytest.approx(rate)


def test_plots_name_their_criterion():
    X, y, groups = base(600)
    model = FairLogisticRegression(constraint="predictive_equality")
    display = TradeOffDisplay.from_estimator(
        model, X, y, sensitive_features=groups, param_grid={"epsilon": [0, 1]}
    )
    assert display.ax_.get_xlabel() == "validation gap in false positive rate (predictive equality)"
    fair = FairClassifierCV(
        LogisticRegression(), rules=[MinRatio("selection_rate", 0.9)], pos_label=1
    )
    display = TradeOffDisplay.from_frontier(fair.fit(X, y, sensitive_features=groups))
    assert display.ax_.get_xlabel() == "validation gap in selection rate (demographic parity)"
    model.fit(X, y, sensitive_features=groups)
    scores = GroupScoresDisplay.from_estimator(model, X, y, sensitive_features=groups)
    assert scores.axes_[0].get_title() == "Predictive equality: negative rows"
