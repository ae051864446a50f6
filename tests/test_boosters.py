import os
import pickle
from inspect import signature
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn.exceptions import NotFittedError
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold, cross_validate
from sklearn.utils.estimator_checks import check_estimator

from boosters import LightGBM, XGBoost
from fairmargin.datasets import make_fair_classification
from fairmargin.losses import fbi_loss, unbalance_ratios

X, Y, GROUPS = make_fair_classification(size=0.2, random_state=0)
WEIGHTS = 1.0 + np.arange(len(Y)) % 3

pytestmark = pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")


def rare_positives(n_rows, seed):
    rng = np.random.default_rng(seed)
    groups = (rng.random(n_rows) < 0.35).astype(int)
    rows = rng.normal(size=(n_rows, 4)) + np.outer(groups, [-0.5, 0, 1.5, 0])
    labels = rows[:, 0] + rows[:, 1] + rng.normal(size=n_rows) > 2
    return rows, labels.astype(int), groups, rng.uniform(0.5, 2, n_rows)


ROWS, RARE, RARE_GROUPS, RARE_WEIGHTS = rare_positives(1000, 0)
HELD_ROWS, HELD, _, HELD_WEIGHTS = rare_positives(600, 1)
OFFSETS, HELD_OFFSETS = 0.3 * ROWS[:, 3] - 1, 0.3 * HELD_ROWS[:, 3] - 1
CODINGS = [("no", "yes"), (1, 2), (-1, 1), (-1, 0), (False, True)]


def plain_loss(scores, labels, ratios, xi, weights):
    miss = expit(np.where(labels == 1, -scores, scores))
    return np.average(ratios ** (xi * miss) * -np.log1p(-miss), weights=weights)


def plain_ratios(cells, weights):
    sizes = np.bincount(cells, weights)
    return sizes.max() / sizes[cells]


@pytest.fixture(params=[XGBoost, LightGBM])
def booster(request):
    return request.param()


@pytest.fixture
def lgbm():
    return LightGBM()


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


def assert_equals_builtin(booster, settings, **fit_params):
    fit_params |= {"eval_set": [(HELD_ROWS, HELD)], booster.held_weights: [HELD_WEIGHTS]}
    builtin = booster.trees(**settings).fit(ROWS, RARE, **fit_params)
    ours = booster.Classifier(booster.trees(**settings), xi=0)
    ours.fit(ROWS, RARE, sensitive_features=RARE_GROUPS, **fit_params)
    ours = pickle.loads(pickle.dumps(ours))
    expected = booster.raw(builtin, HELD_ROWS)
    assert_allclose(ours.decision_function(HELD_ROWS), expected, atol=1e-4)
    assert_allclose(booster.raw(ours.estimator_, HELD_ROWS), expected, atol=1e-4)
    assert_allclose(ours.feature_importances_, builtin.feature_importances_, atol=1e-4)
    for metric, values in booster.history(builtin).items():
        assert_allclose(booster.history(ours.estimator_)[metric], values, atol=1e-5)


@pytest.mark.parametrize("weights", [None, RARE_WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("library", "settings"),
    [
        *[
            (library, settings)
            for library in (XGBoost, LightGBM)
            for settings in (
                {},
                {"scale_pos_weight": 4},
                {"n_estimators": 60, "learning_rate": 0.4, "early_stopping_rounds": 3},
            )
        ],
        (XGBoost, {"base_score": 0.3}),
        (XGBoost, {"booster": "dart", "rate_drop": 0.5}),
        (XGBoost, {"objective": "binary:logistic", "eval_metric": "error"}),
        (LightGBM, {"boost_from_average": False}),
        (LightGBM, {"boost_from_average": "false"}),
        (LightGBM, {"class_weight": "balanced"}),
        (LightGBM, {"class_weight": {1: 3}, "scale_pos_weight": 2}),
        (LightGBM, {"is_unbalance": True}),
        (LightGBM, {"unbalanced_sets": "true"}),
        # Under any custom objective DART's random draws differ, so leave nothing to chance.
        (LightGBM, {"boosting_type": "dart", "drop_rate": 1, "uniform_drop": True, "skip_drop": 0}),
        (LightGBM, {"linear_tree": True}),
        (LightGBM, {"min_child_samples": 600}),
        (LightGBM, {"min_child_samples": 600, "linear_tree": True}),
        (LightGBM, {"metrics": "binary_error, auc,binary"}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else None,
)
def test_xi_zero_is_the_builtin_model(library, settings, weights):
    assert_equals_builtin(library(), settings, sample_weight=weights)


@pytest.mark.parametrize(("train", "held"), [(True, True), (True, False), (False, True)])
def test_xi_zero_takes_offsets_as_the_builtin_does(booster, train, held):
    offsets = {
        booster.offsets: OFFSETS if train else None,
        booster.held_offsets: [HELD_OFFSETS] if held else None,
    }
    assert_equals_builtin(booster, {}, **offsets)


def test_xi_zero_continues_a_model_as_the_builtin_does(booster):
    earlier = booster.trees().fit(HELD_ROWS, HELD)
    assert_equals_builtin(booster, {}, **{booster.earlier: earlier})


def test_a_fit_in_two_parts_is_the_whole(booster):
    def fit(rounds, **fit_params):
        return booster.Classifier(booster.trees(n_estimators=rounds)).fit(ROWS, RARE, **fit_params)

    expected = fit(8).decision_function(ROWS)
    for earlier in fit(4), fit(4).estimator_:
        continued = fit(4, **{booster.earlier: earlier})
        assert_allclose(continued.decision_function(ROWS), expected, atol=1e-5)


@pytest.mark.parametrize("xi", [0.5, 1, 3])
def test_the_start_is_the_best_constant(booster, xi):
    weights = RARE_WEIGHTS * np.where(RARE, 2, 1)
    ratios = plain_ratios(RARE + 2 * RARE_GROUPS, weights)
    best = minimize_scalar(plain_loss, args=(RARE, ratios, xi, weights), bounds=(-5, 5)).x
    model = booster.Classifier(booster.trees(learning_rate=1e-9, scale_pos_weight=2), xi=xi)
    model.fit(ROWS, RARE, RARE_WEIGHTS, sensitive_features=RARE_GROUPS)
    assert_allclose(model.decision_function(HELD_ROWS), best, atol=1e-4)


def test_the_start_can_be_switched_off(booster):
    off = 0 if isinstance(booster, XGBoost) else False
    model = booster.Classifier(booster.trees(learning_rate=1e-9, boost_from_average=off))
    assert_allclose(model.fit(ROWS, RARE).decision_function(ROWS), 0, atol=1e-6)


def test_early_stopping_is_on_the_loss(booster):
    trees = booster.trees(n_estimators=100, early_stopping_rounds=5, scale_pos_weight=2)
    model = booster.Classifier(trees)
    model.fit(ROWS, RARE, eval_set=[(HELD_ROWS, HELD)], **{booster.held_weights: [HELD_WEIGHTS]})
    ratios = np.where(HELD, (1 - RARE).sum() / (2 * RARE.sum()), 1)
    weights = HELD_WEIGHTS * np.where(HELD, 2, 1)
    expected = plain_loss(model.decision_function(HELD_ROWS), HELD, ratios, 1, weights)
    history = booster.history(model.estimator_)
    assert booster.best_round(model.estimator_) == np.argmin(history["fbi_loss"])
    assert min(history["fbi_loss"]) == pytest.approx(expected, abs=1e-5)
    assert history.keys() == {"fbi_loss", "logloss" if isinstance(booster, XGBoost) else "auc"}


def test_a_stalled_auc_does_not_stop_lightgbm(lgbm):
    stop = lgbm.library.early_stopping(2, verbose=False)
    column = (ROWS[:, :1] + ROWS[:, 1:2] > 1.5).astype(float)  # One split ranks as well as any.
    model = lgbm.Classifier(lgbm.trees(n_estimators=20))
    model.fit(column, RARE, eval_set=[(column, RARE)], callbacks=[stop])
    assert model.estimator_.best_iteration_ == 20
    assert not stop.first_metric_only


def test_the_users_metric_decides(booster):
    name = "eval_metric" if isinstance(booster, XGBoost) else "metric"
    trees = booster.trees(n_estimators=60, early_stopping_rounds=5, **{name: booster.log_loss})
    model = booster.Classifier(trees).fit(ROWS, RARE, eval_set=[(HELD_ROWS, HELD)])
    (values,) = booster.history(model.estimator_).values()
    expected = plain_loss(model.decision_function(HELD_ROWS), HELD, 1, 0, None)
    assert min(values) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("metrics", ["auc", "logloss", ["error", "auc"], ["auc", "binary_logloss"]])
def test_lightgbm_keeps_the_order_of_metrics(lgbm, metrics):
    settings = {"n_estimators": 40, "early_stopping_rounds": 3, "first_metric_only": True}
    assert_equals_builtin(lgbm, settings, eval_metric=metrics)


def test_lightgbm_hands_a_function_the_models_scores(lgbm):
    def mean(labels, scores):
        return "mean", scores.mean(), False

    model = lgbm.Classifier(lgbm.trees())
    model.fit(ROWS, RARE, eval_set=[(HELD_ROWS, HELD)], eval_metric=mean)
    (values,) = lgbm.history(model.estimator_).values()
    assert values[-1] == pytest.approx(model.decision_function(HELD_ROWS).mean())


@pytest.mark.parametrize(
    ("name", "value"),
    [("metric", "rmse"), ("pos_bagging_fraction", 0.5), ("neg_subsample", 0.5), ("sigmoid", 2)],
)
def test_lightgbm_settings_that_cannot_act_are_named(lgbm, name, value):
    with pytest.warns(UserWarning, match="rmse" if name == "metric" else name):
        lgbm.Classifier(lgbm.trees(**{name: value})).fit(X, Y, eval_set=[(X, Y)])


@pytest.mark.parametrize("setting", [{"scale_pos_weight": 3}, {"is_unbalance": True}])
def test_native_lightgbm_names_the_weights_that_it_drops(lgbm, setting):
    lgbm.settings |= setting
    with pytest.warns(UserWarning, match=next(iter(setting))):
        lgbm.train(lgbm.Data(ROWS, label=RARE), lgbm.adapter.FBIObjective())


@pytest.mark.parametrize("alias", ["application", "app", "loss", "objective_type"])
def test_no_alias_replaces_the_objective(lgbm, alias):
    expected = lgbm.Classifier(lgbm.trees()).fit(ROWS, RARE).decision_function(ROWS)
    for trees in lgbm.trees(**{alias: "binary"}), lgbm.trees().set_params(**{alias: "binary"}):
        assert_array_equal(lgbm.Classifier(trees).fit(ROWS, RARE).decision_function(ROWS), expected)


@pytest.mark.parametrize(
    ("library", "settings", "by_class"),
    [
        (LightGBM, {"class_weight": "balanced"}, len(RARE) / 2 / np.bincount(RARE)),
        (LightGBM, {"is_unbalance": True}, (1 - RARE).sum() / np.bincount(RARE)),
        (LightGBM, {"scale_pos_weight": 3}, [1, 3]),
        (XGBoost, {"scale_pos_weight": 3, "tree_method": "exact"}, [1, 3]),
    ],
)
def test_class_weights_act_as_sample_weights(library, settings, by_class):
    booster = library()
    ours = booster.Classifier(booster.trees(**settings))
    ours.fit(ROWS, RARE, sensitive_features=RARE_GROUPS)
    plain = booster.Classifier(booster.trees(tree_method="exact"))
    plain.fit(ROWS, RARE, np.take(by_class, RARE), sensitive_features=RARE_GROUPS)
    assert_allclose(ours.decision_function(ROWS), plain.decision_function(ROWS), atol=1e-4)


@pytest.mark.parametrize("coding", CODINGS, ids=str)
@pytest.mark.parametrize("by_position", [False, True])
def test_class_weights_name_the_users_labels(lgbm, coding, by_position):
    builtin = lgbm.trees(class_weight={0: 3})
    builtin.fit(ROWS, RARE, eval_set=[(HELD_ROWS, HELD)], eval_class_weight=[{1: 5}])
    ours = lgbm.Classifier(lgbm.trees(class_weight={coding[0]: 3}), xi=0).fit(
        ROWS,
        np.take(coding, RARE),
        eval_set=[(HELD_ROWS, np.take(coding, HELD))],
        eval_class_weight={0: {coding[1]: 5}} if by_position else [{coding[1]: 5}],
    )
    assert_allclose(ours.decision_function(ROWS), lgbm.raw(builtin, ROWS), atol=1e-4)
    histories = [lgbm.history(model)["binary_logloss"] for model in (ours.estimator_, builtin)]
    assert_allclose(*histories, atol=1e-5)


@pytest.mark.parametrize("weights", [{0: 2}, {0: 2, 1: 1, 2: 1}])
def test_unknown_class_names_are_refused(lgbm, weights):
    with pytest.raises(ValueError, match=r"^class_weight names \[0\], but the classes are \[1, 2"):
        lgbm.Classifier(lgbm.trees(class_weight=weights)).fit(X, Y + 1)
    with pytest.raises(ValueError, match=r"^eval_class_weight names \[0\]"):
        lgbm.Classifier(lgbm.trees()).fit(
            X, Y + 1, eval_set=(X, Y + 1), eval_class_weight=[weights]
        )


@pytest.mark.parametrize("coding", CODINGS, ids=str)
def test_evaluation_sets_in_every_form(booster, coding):
    pair = HELD_ROWS, pd.Series(np.take(coding, HELD), dtype=object)
    forms = [{"eval_set": sets} for sets in (pair, [pair], (pair, pair), (list(pair),))]
    if "eval_X" in signature(booster.trees().fit).parameters:
        forms += [{"eval_X": pair[0], "eval_y": pair[1]}, {"eval_X": pair[:1], "eval_y": pair[1:]}]
    ratios = np.where(HELD, (1 - RARE).sum() / RARE.sum(), 1)
    for form in forms:
        model = booster.Classifier(booster.trees()).fit(ROWS, np.take(coding, RARE), **form)
        expected = plain_loss(model.decision_function(HELD_ROWS), HELD, ratios, 1, None)
        assert booster.history(model.estimator_)["fbi_loss"][-1] == pytest.approx(
            expected, abs=1e-5
        )
    with pytest.raises(ValueError, match="labels other than"):
        model.fit(ROWS, np.take(coding, RARE), eval_set=[(HELD_ROWS, HELD + 5)])


def test_pandas_indexes_must_agree(booster):
    frame, labels = pd.DataFrame(X, columns=["a", "b"]), pd.Series(Y)
    shuffled = labels.sample(frac=1, random_state=0)
    for fit_params in [
        {booster.offsets: shuffled},
        {"eval_set": [(frame, labels), (frame, shuffled)]},
        {"eval_X": frame, "eval_y": shuffled},
        {"eval_X": (frame,), "eval_y": (shuffled,)},
        {"eval_set": [(frame, labels)], booster.held_weights: [shuffled + 1]},
        {"eval_set": [(frame, labels)], booster.held_offsets: [shuffled]},
    ]:
        with pytest.raises(ValueError, match="pandas indexes"):
            booster.Classifier(booster.trees()).fit(frame, labels, **fit_params)


def test_attached_groups_must_have_the_datasets_index(lgbm):
    groups = pd.Series(GROUPS).sample(frac=1, random_state=0)
    for data in lgbm.Data(pd.DataFrame(X), label=Y), lgbm.Data(X, label=pd.Series(Y)):
        with pytest.raises(ValueError, match="pandas indexes"):
            lgbm.adapter.attach_groups(data, groups)


def test_feature_importances_find_the_informative_columns(booster):
    model = booster.Classifier(booster.trees(importance_type="gain"))
    with pytest.raises(NotFittedError):
        _ = model.feature_importances_
    assert set(model.fit(ROWS, RARE).feature_importances_.argsort()[-2:]) == {0, 1}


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
