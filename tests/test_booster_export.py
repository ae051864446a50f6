"""`FairClassifierCV.to_booster`, judged by the boosters' own libraries."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV

from fairmargin import FairClassifierCV
from fairmargin._wrapper import export

lightgbm = pytest.importorskip("lightgbm")
xgboost = pytest.importorskip("xgboost")

LOADER = """
import sys
sys.modules["fairmargin"] = None
import lightgbm, numpy as np, pandas as pd, xgboost

folder = sys.argv[1]
X = pd.read_pickle(f"{folder}/X.pickle")
rows = xgboost.DMatrix(X, enable_categorical=True)
np.savez(
    f"{folder}/scores.npz",
    lightgbm=lightgbm.Booster(model_file=f"{folder}/lightgbm.json").predict(X, raw_score=True),
    xgboost=xgboost.Booster(model_file=f"{folder}/xgboost.json").predict(rows, output_margin=True),
)
"""


def draw(rows, seed):
    rng = np.random.default_rng(seed)
    groups, values = rng.integers(3, size=rows), rng.normal(size=(rows, 3))
    job = (2 * groups + rng.integers(5, size=rows)) % 8
    signal = values[:, 0] + 0.5 * groups + (job % 3 == 0) + rng.normal(size=rows)
    X = pd.DataFrame(values + np.outer(groups, [0.5, 1, 0]), columns=["a", "b", "c"])
    X.loc[rng.random(rows) < 0.1 + 0.1 * groups, "b"] = np.nan
    X["job"] = pd.Categorical.from_codes(np.where(values[:, 2] > 1.3, -1, job), list("hgfedcba"))
    return X, (signal > 0.8) * 1, groups


X, Y, GROUPS = draw(3000, 0)
NEW, NEW_Y, _ = draw(1000, 1)


def light(**settings):
    return lightgbm.LGBMClassifier(**{"n_estimators": 40, "verbose": -1, "n_jobs": 1, **settings})


def extreme(kind=xgboost.XGBClassifier, **settings):
    return kind(**{"n_estimators": 20, "enable_categorical": True, "n_jobs": 1, **settings})


def fit(learner, **options):
    options = {"constraint": "equalized_odds", "max_gap": 0.1, **options}
    model = FairClassifierCV(learner, **options).fit(X, Y, sensitive_features=GROUPS)
    assert model.status_ == "searched"
    return model


def predict(booster, raw=False, contributions=False, rows=NEW):
    if isinstance(booster, lightgbm.Booster):
        return booster.predict(rows, raw_score=raw, pred_contrib=contributions)
    rows = xgboost.DMatrix(rows, enable_categorical=True)
    return booster.predict(rows, output_margin=raw, pred_contribs=contributions)


def assert_exported(model):
    booster = model.to_booster()
    assert_allclose(predict(booster, raw=True), model.decision_function(NEW), rtol=0, atol=1e-5)
    assert_allclose(predict(booster), model.predict_proba(NEW)[:, 1], rtol=0, atol=1e-5)


def test_a_saved_booster_gives_our_scores_without_fairmargin(tmp_path):
    models = {"lightgbm": fit(light()), "xgboost": fit(extreme())}
    for name, model in models.items():
        booster = model.to_booster()
        booster.save_model(tmp_path / f"{name}.json")
        contributions = predict(booster, contributions=True)
        assert_allclose(contributions.sum(axis=1), model.decision_function(NEW), atol=1e-4)
        assert contributions[:, 3].std() > 0.01
    NEW.to_pickle(tmp_path / "X.pickle")
    subprocess.run([sys.executable, "-c", LOADER, tmp_path], check=True, timeout=120)
    with np.load(tmp_path / "scores.npz") as scores:
        for name, model in models.items():
            assert_allclose(scores[name], model.decision_function(NEW), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "learner",
    [
        light(boosting_type="dart"),
        light(boosting_type="rf", subsample=0.6, subsample_freq=1),
        light(linear_tree=True),
        light(reg_lambda=3000.0),
        light(class_weight="balanced", sigmoid=2.0),
        light(boost="rf", subsample=0.6, subsample_freq=1),
        light(boosting_type="RF", subsample=0.6, subsample_freq=1),
        light(n_estimators=100, num_round=20, zero_as_missing=True),
        GridSearchCV(light(), {"num_leaves": [4, 8]}, cv=2),
        extreme(rate_drop=0.2, n_estimators=8),
        extreme(booster="dart", rate_drop=0.2, n_estimators=8),
        extreme(base_score=0.2, scale_pos_weight=2, num_parallel_tree=2, subsample=0.7),
        extreme(xgboost.XGBRFClassifier),
    ],
    ids=[
        "dart",
        "forest",
        "linear",
        "regularised",
        "weighted",
        "forest_by_alias",
        "forest_in_capitals",
        "rounds_by_alias",
        "searched",
        "xgboost_dropout",
        "xgboost_dart",
        "xgboost_weighted",
        "xgboost_forest",
    ],
)
@pytest.mark.filterwarnings("ignore:(?s).*(rate_drop|num_round)")
def test_other_kinds_of_booster(learner):
    assert_exported(model := fit(learner))
    free = model.select(int(model.frontier_["is_free"].argmax()))
    assert_allclose(free.predict_proba(NEW), model.estimator_.predict_proba(NEW), atol=1e-5)


@pytest.mark.parametrize("make", [light, extreme])
def test_every_point_and_a_certified_blend(make):
    model = fit(make(), constraint="demographic_parity", max_gap=0.15, confidence=0.9)
    for index in (0, model.best_index_, -1):
        assert_exported(model.select(index))


@pytest.mark.filterwarnings("ignore:.*eval_set")
def test_frozen_boosters_keep_their_early_stop():
    rows, y, _ = draw(1000, 2)
    stop = lightgbm.early_stopping(3, verbose=False)
    held = [(NEW, NEW_Y)]
    first = light(n_estimators=200).fit(rows, y, eval_set=held, callbacks=[stop])
    second = extreme(n_estimators=200, early_stopping_rounds=3).fit(
        rows, y, eval_set=held, verbose=0
    )
    for fitted in (first, second):
        model = fit(FrozenEstimator(fitted))
        assert_exported(model)
        free = model.select(int(model.frontier_["is_free"].argmax()))
        assert_allclose(free.predict_proba(NEW), fitted.predict_proba(NEW), atol=1e-6)


@pytest.mark.parametrize("make", [light, extreme])
def test_a_batch_with_other_categories_gets_the_models_scores(make):
    model = fit(make())
    batch = NEW[NEW.job.isin(list("abce"))].astype({"job": str}).astype({"job": "category"})
    assert_allclose(
        predict(model.to_booster(), True, rows=batch), model.decision_function(batch), atol=1e-5
    )


def test_a_code_for_missing_values_is_refused():
    model = FairClassifierCV(extreme(missing=-999), max_gap=0.1)
    model.fit(X.fillna({"b": -999}), Y, sensitive_features=GROUPS)
    with pytest.raises(ValueError, match="can't hold missing=-999"):
        model.to_booster()


def spoil_xgboost(spoil):
    whole = export.xgboost_document

    def document(*arguments):
        spoil((found := whole(*arguments))["learner"]["gradient_booster"]["model"])
        return found

    return "xgboost_document", document


def flip_missing(model):
    for tree in model["trees"]:
        tree["default_left"] = [1 - each for each in tree["default_left"]]


def lose_categories(model):
    pytest.importorskip("xgboost", minversion="3.1")  # Earlier ones hold no names.
    model["cats"] = {"enc": [], "feature_segments": [], "sorted_idx": []}


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (extreme, spoil_xgboost(flip_missing)),
        (extreme, spoil_xgboost(lose_categories)),
        (light, ("_scale_lightgbm_tree", lambda tree, *_: tree)),
    ],
    ids=["missing values", "categories", "weights"],
)
def test_a_faulty_export_is_never_returned(make, fault, monkeypatch):
    model = fit(make())
    monkeypatch.setattr(export, *fault)
    with pytest.raises(ValueError, match="scores differ from the model's"):
        model.to_booster()


def test_the_file_claims_no_setting_of_one_part():
    text = fit(light(sigmoid=2.0)).to_booster().model_to_string()
    assert "sigmoid: 2" not in text
    assert "monotone" not in text


def test_a_given_learner_of_the_groups_must_be_of_the_same_library():
    assert_exported(fit(light(), response_estimator=light(n_estimators=10)))
    model = FairClassifierCV(light(), response_estimator=LinearRegression(), max_gap=0.1)
    with pytest.raises(ValueError, match="got LGBMClassifier and LinearRegression"):
        model.fit(X[["a", "c"]], Y, sensitive_features=GROUPS).to_booster()
