"""One booster under rules: what it does on new rows, and what it keeps of the user's booster."""

import copy
import itertools
import pickle
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import check_estimator

import fairmargin
from applicants import applicants, rates
from boosters import LightGBM, XGBoost
from fairmargin.rules import EachGroup, MinRatio, Overall

X, Y, GROUPS, _ = applicants(6000)
NEW_X, NEW_Y, NEW_GROUPS, _ = applicants(40_000, seed=1)
TRAILS, NEW_TRAILS = ((each.race == "b").to_numpy() for each in (GROUPS, NEW_GROUPS))
PARITY = {"constraint": "demographic_parity", "max_gap": 0.05}
#: Two standard errors of a gap between the training rows' groups.
NOISE = 2 * np.sqrt(0.25 / 1500 + 0.25 / 4500)

pytestmark = pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")


@pytest.fixture(params=[XGBoost, LightGBM])
def booster(request):
    return request.param()


def fair(booster, settings=None, **options):
    return booster.Fair(booster.trees(**{"n_estimators": 40} | (settings or {})), **options)


def new_gap(model, rows=NEW_X, among=slice(None)):
    return np.ptp(rates(model.predict(rows)[among], NEW_TRAILS[among]))


def raw(booster, exported, rows):
    if isinstance(booster, LightGBM):
        return exported.predict(rows, raw_score=True)
    return exported.predict(booster.Data(rows, enable_categorical=True), output_margin=True)


@pytest.mark.parametrize(
    ("constraint", "label"),
    [("demographic_parity", None), ("equal_opportunity", 1), ("predictive_equality", 0)],
)
def test_the_gap_holds_on_new_rows_at_a_small_price(booster, constraint, label):
    among = np.full(len(NEW_Y), True) if label is None else label == NEW_Y
    model = fair(booster, constraint=constraint, max_gap=0.03).fit(X, Y, sensitive_features=TRAILS)
    free = booster.trees(n_estimators=40).fit(X, Y)
    assert new_gap(free, among=among) > 0.09
    assert model.meets_rules_
    assert model.measured_on_ == "out of fold"
    assert new_gap(model, among=among) < 0.03 + NOISE
    assert model.score(NEW_X, NEW_Y) > free.score(NEW_X, NEW_Y) - 0.025


def test_trees_that_memorise_their_rows_leave_no_bias_on_new_ones(booster):
    deep = {"max_depth": 12, "learning_rate": 0.3, "min_child_weight": 1e-3}
    if isinstance(booster, LightGBM):
        deep |= {"num_leaves": 200, "min_child_samples": 2}
    free = fair(booster, deep).estimator.fit(X, Y)
    # On the training rows the rule would seem to hold without any steering.
    assert np.ptp(rates(free.predict(X)[Y == 1], TRAILS[Y == 1])) < 0.02
    assert new_gap(free, among=NEW_Y == 1) > 0.09
    leads = []
    for rows, labels, groups, _ in (applicants(len(Y), seed) for seed in range(2, 7)):
        model = fair(booster, deep).fit(rows, labels, sensitive_features=groups.race == "b")
        leads.append(np.diff(rates(model.predict(NEW_X[NEW_Y == 1]), NEW_TRAILS[NEW_Y == 1])))
    # Such trees are unstable, so single fits scatter by more than the rows' own noise.
    assert abs(np.mean(leads)) < 0.02 + NOISE


@pytest.mark.parametrize("weights", [None, 1.0 + np.arange(len(Y)) % 3])
def test_where_no_rule_binds_it_is_the_builtin_objective(booster, weights):
    builtin = booster.trees(n_estimators=20).fit(X, Y, sample_weight=weights)
    model = booster.Fair(builtin, max_gap=0.9).fit(X, Y, weights, sensitive_features=TRAILS)
    assert model.status_ == "optimal"
    assert_allclose(model.decision_function(NEW_X), booster.raw(builtin, NEW_X), atol=1e-4)


def test_where_no_rule_binds_xi_gives_the_fbi_booster(booster):
    own = booster.Classifier(booster.trees(), xi=0.7).fit(X, Y, sensitive_features=TRAILS)
    model = booster.Fair(booster.trees(), xi=0.7, max_gap=0.9).fit(X, Y, sensitive_features=TRAILS)
    assert_allclose(model.decision_function(NEW_X), own.decision_function(NEW_X), atol=1e-5)


def test_every_model_of_the_frontier_is_monotone(booster):
    signs = (1, 1, 1, 0)
    model = fair(booster, {"monotone_constraints": signs}, **PARITY)
    model.fit(X, Y, sensitive_features=TRAILS)
    assert new_gap(model) < 0.05 + NOISE
    assert model.frontier_["gap"][-1] > 0.2
    grid = np.linspace(-4, 5, 60)
    for index in range(len(model.frontier_["gap"])):
        for column, sign in enumerate(signs):
            rows = np.repeat(NEW_X[:20], len(grid), axis=0)
            rows[:, column] = np.tile(grid, 20)
            steps = np.diff(model.select(index).decision_function(rows).reshape(20, -1))
            assert steps.min() >= -1e-5 or not sign


def test_interaction_constraints_leave_the_score_additive(booster):
    apart = [[0], [1], [2], [3]]
    settings = {"interaction_constraints": apart if isinstance(booster, LightGBM) else str(apart)}
    score = fair(booster, settings, **PARITY).fit(X, Y, sensitive_features=TRAILS).decision_function
    first, second = NEW_X[:200], NEW_X[200:400]
    swapped = [np.where([1, 0, 1, 0], *pair) for pair in ((first, second), (second, first))]
    assert_allclose(score(first) + score(second), sum(map(score, swapped)), atol=1e-4)


@pytest.mark.parametrize("share", [0.3, 0.7])
def test_a_quota_is_met_although_scores_tie(booster, share):
    quota = Overall("selection_rate", at_least=share - 0.02, at_most=share + 0.02)
    model = fair(booster, rules=[MinRatio("selection_rate", 0.85), quota], pos_label=1)
    model.fit(rows := (2 * X).round(), Y, sensitive_features=TRAILS)
    assert len(np.unique(model.decision_function(rows))) < len(rows) / 3
    assert model.meets_rules_
    assert abs(model.predict(rows).mean() - share) <= 0.02
    own = rates(selected := model.predict((2 * NEW_X).round()), NEW_TRAILS)
    assert abs(selected.mean() - share) < 0.035
    assert own.min() > 0.85 * own.max() - NOISE


def test_a_quota_that_falls_within_a_tie_is_not_called_met(booster):
    model = fair(booster, rules=[Overall("selection_rate", at_least=0.3, at_most=0.32)])
    with pytest.warns(UserWarning, match="Overall"):
        model.fit(X[:, :1] > 0, Y, sensitive_features=TRAILS)
    assert model.meets_rules_ is False


def test_ties_that_the_folds_would_split_hide_no_gap(booster):
    for kind, seed in itertools.product((booster.Fair, fairmargin.FairClassifierCV), range(11, 15)):
        rows, labels, groups, _ = applicants(12_000, seed)
        model = kind(booster.trees(n_estimators=60), **PARITY)
        model.fit(rows := (rows > 0.3) * 1.0, labels, sensitive_features=groups.race == "b")
        assert model.gap_ == pytest.approx(
            np.ptp(rates(model.predict(rows), groups.race == "b")), abs=0.01
        )


def test_the_folds_sample_the_full_boosters_columns(booster):
    for seed in range(4):
        model = fair(booster, {"colsample_bytree": 0.25, "random_state": seed}, **PARITY)
        assert new_gap(model.fit(X, Y, sensitive_features=TRAILS)) < 0.05 + NOISE


def test_slow_rounds_do_not_make_the_rule_seem_free(booster):
    model = fair(booster, {"learning_rate": 0.01, "n_estimators": 100}, **PARITY)
    table = model.fit(X, Y, sensitive_features=TRAILS).frontier_
    assert table["accuracy"][table["is_free"]] > table["accuracy"][model.best_index_]


def test_lightgbms_callbacks_see_the_evaluations_but_may_not_drop_rounds():
    def stop(env):
        if env.iteration == 29:
            raise booster.library.EarlyStopException(10, [])

    booster, history = LightGBM(), {}
    fit = partial(fair(booster, **PARITY).fit, X, Y, sensitive_features=TRAILS)
    fit(eval_set=[(NEW_X, NEW_Y)], callbacks=[booster.library.record_evaluation(history)])
    assert len(history["valid_0"]["binary_logloss"]) == 40
    with pytest.raises(ValueError, match="kept 11 rounds"):
        fit(callbacks=[stop])


def test_categories_that_would_abort_lightgbm_are_refused():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame(
        {"a": X[:, 0], "b": polars.Series([*GROUPS.sex], dtype=polars.Categorical)}
    )
    with pytest.raises(ValueError, match=r"cannot take \['b'\]"):
        fair(LightGBM()).fit(frame, Y, sensitive_features=TRAILS)
    with pytest.raises(ValueError, match=r"cannot take \['b'\]"):
        fairmargin.FairClassifierCV(LightGBM().trees()).fit(frame, Y, sensitive_features=TRAILS)


def test_references_in_several_columns_with_gaps_level_nobody_down(booster):
    rule = MinRatio("selection_rate", 0.9, reference={"race": "w", "sex": "m"})
    groups = GROUPS.mask(np.random.default_rng(0).random(GROUPS.shape) < 0.1)
    model = fair(booster, rules=[rule], intersect=False, pos_label=1)
    with pytest.warns(UserWarning, match="unknown|missing"):
        model.fit(X, Y, sensitive_features=groups)
    races = rates(model.predict(NEW_X), NEW_GROUPS.race)
    assert races["b"] > 0.9 * races["w"] - NOISE
    assert races["a"] > 1.15 * races["w"]


def test_a_floor_and_a_favourable_outcome_that_sorts_first(booster):
    labels = np.where(Y, "approve", "refuse")
    rule = EachGroup("true_positive_rate", at_least=0.9)
    model = fair(booster, rules=[rule], pos_label="approve")
    selected = model.fit(X, labels, sensitive_features=TRAILS).predict(NEW_X) == "approve"
    assert 0.87 < rates(selected[NEW_Y == 1], NEW_TRAILS[NEW_Y == 1]).min() < 0.93


def test_a_proxy_keeps_the_true_groups_gap(booster):
    rng = np.random.default_rng(0)
    # A signal that is N(3, 1) in the trailing group and N(0, 1) outside, and its exact posterior.
    chances = expit(3 * (3 * TRAILS + rng.normal(size=len(Y))) - 4.5 + np.log(1 / 3))
    model = fair(booster, **PARITY).fit(
        X, Y, group_probabilities=np.column_stack([1 - chances, chances]), group_shares=[0.75, 0.25]
    )
    assert new_gap(model) < 0.05 + NOISE


def test_costs_weigh_the_loss_and_not_the_rates(booster):
    def costs(rows, labels):
        return np.where((labels == 0) & (rows[:, 1] > 0), 6.0, 1.0)

    models = [
        fair(booster, **PARITY).fit(X, Y, sensitive_features=TRAILS, error_cost=each)
        for each in (costs(X, Y), None)
    ]
    paid = [np.mean(costs(NEW_X, NEW_Y) * (each.predict(NEW_X) != NEW_Y)) for each in models]
    assert paid[0] < 0.8 * paid[1]
    assert new_gap(models[0]) < 0.05 + NOISE
    assert "cost" in models[0].frontier_


def test_rows_of_weight_zero_are_absent(booster):
    weights = (np.arange(len(Y)) < 4000) * 1.0
    some = fair(booster, **PARITY).fit(X[:4000], Y[:4000], sensitive_features=TRAILS[:4000])
    every = fair(booster, **PARITY).fit(X, Y, weights, sensitive_features=TRAILS)
    assert_allclose(every.decision_function(NEW_X), some.decision_function(NEW_X), atol=1e-4)


def test_a_persons_rows_stay_in_one_fold(booster):
    people = np.arange(400).repeat(8)
    model = fair(booster, {"max_depth": 8, "learning_rate": 0.5}, max_gap=0.5)

    def accuracy(**more):
        model.fit(X[people], Y[people], sensitive_features=TRAILS[people], **more)
        return model.frontier_["accuracy"][model.best_index_]

    assert accuracy() > 0.95
    assert accuracy(groups=people) == pytest.approx(model.score(NEW_X, NEW_Y), abs=0.06)


def test_confidence_is_shown_on_rows_that_no_tree_has_seen(booster):
    model = fair(booster, constraint="demographic_parity", max_gap=0.1, confidence=0.9)
    model.fit(X, Y, sensitive_features=TRAILS)
    assert model.meets_rules_
    assert model.measured_on_ == "held-out rows"
    assert new_gap(model) < 0.1
    assert model.score(NEW_X, NEW_Y) > 0.73


def test_early_stopping_goes_by_the_fit_without_rules(booster):
    settings = {"n_estimators": 400, "learning_rate": 0.1, "early_stopping_rounds": 5}
    held = {"eval_set": [(NEW_X[:3000], NEW_Y[:3000])]}
    held |= {"verbose": False} if isinstance(booster, XGBoost) else {}
    rounds = booster.best_round(booster.trees(**settings).fit(X, Y, **held)) + 1
    model = fair(booster, settings, **PARITY).fit(X, Y, sensitive_features=TRAILS, **held)
    assert 30 < rounds < 200
    assert booster.rounds(model.to_booster()) == rounds
    assert new_gap(model) < 0.05 + NOISE


def test_categories_and_missing_values_reach_the_export_and_the_file(booster, tmp_path):
    def frame(rows):
        table = pd.DataFrame(rows, columns=[*"abcd"]).mask(np.abs(rows) < 0.03)
        return table.assign(d=pd.Categorical(rows[:, 3].round().clip(-1, 3).astype(int)))

    settings = {"enable_categorical": True} if isinstance(booster, XGBoost) else {}
    model = fair(booster, settings, **PARITY).fit(frame(X), Y, sensitive_features=TRAILS)
    scores = model.decision_function(new := frame(NEW_X))
    assert new_gap(model, new) < 0.05 + NOISE
    exported = model.to_booster()
    assert booster.rounds(exported) <= 40
    assert_allclose(raw(booster, exported, new), scores, atol=1e-4)
    fairmargin.save(model, tmp_path / "model.zip")
    for other in (fairmargin.load(tmp_path / "model.zip"), copy.deepcopy(model)):
        assert_array_equal(other.decision_function(new), scores)
        assert_array_equal(other.predict_calibrated_proba(new), model.predict_calibrated_proba(new))


def test_the_model_holds_nothing_of_its_rows(booster):
    model = fair(booster, **PARITY)
    small = len(pickle.dumps(model.fit(X, Y, sensitive_features=TRAILS)))
    large = len(pickle.dumps(model.fit(NEW_X, NEW_Y, sensitive_features=NEW_TRAILS)))
    assert large - small < len(NEW_Y) / 2


def test_refits_threads_and_sparse_rows_give_the_same_model(booster):
    def scores(rows, **settings):
        model = fair(booster, {"colsample_bytree": 0.8} | settings, **PARITY)
        return model.fit(rows, Y, sensitive_features=TRAILS).decision_function(NEW_X)

    assert_array_equal(first := scores(X), scores(X))
    assert_allclose(scores(X, n_jobs=2), first, atol=1e-5)
    assert_allclose(scores(sparse.csr_matrix(X)), first, atol=1e-5)


def test_progress_is_shown_only_when_asked(booster, capsys):
    for verbose in (0, 1):
        fair(booster, verbose=verbose, **PARITY).fit(X, Y, sensitive_features=TRAILS)
        assert ("40/40" in capsys.readouterr().out) == bool(verbose)


def test_what_it_cannot_steer_is_refused_and_the_last_fit_stays(booster):
    model = fair(booster, **PARITY).fit(X, Y, sensitive_features=TRAILS)
    before = model.decision_function(X)
    dart = {"boosting_type" if isinstance(booster, LightGBM) else "booster": "dart"}
    dart |= {"rate_drop": 0.3} if isinstance(booster, XGBoost) else {}
    for estimator, labels, more, cause in [
        (model.estimator, Y + (X[:, 0] > 1), {}, "Only binary"),
        (model.estimator, Y, {booster.offsets: X[:, 0]}, f"takes no {booster.offsets}"),
        (booster.trees(n_estimators=20, **dart), Y, {}, "DART"),
        (booster.trees(early_stopping_rounds=3), Y, {}, "needs an evaluation set"),
        (LogisticRegression(), Y, {}, "estimator must be an"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.set_params(estimator=estimator).fit(X, labels, sensitive_features=TRAILS, **more)
    assert_array_equal(model.decision_function(X), before)


@pytest.mark.parametrize("rows", [np.ones((300, 2)), np.full((300, 2), np.nan), X[:12]])
def test_rows_that_teach_nothing_are_not_called_fair_in_silence(booster, rows):
    labels, groups = np.arange(len(rows)) % 2, np.arange(len(rows)) // 2 % 2
    with pytest.warns(UserWarning, match="constant|same class|every row|only"):
        model = fair(booster, **PARITY).fit(rows, labels, sensitive_features=groups)
    assert np.isfinite(model.decision_function(rows)).all()


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_another_byte_order_is_refused(booster, is_wrapped):
    model, swapped = fair(booster, **PARITY), X.astype(X.dtype.newbyteorder())
    model = fairmargin.FairClassifierCV(model.estimator, **PARITY) if is_wrapped else model
    with pytest.raises(ValueError, match="byte order"):
        model.fit(swapped, Y, sensitive_features=TRAILS)
    with pytest.raises(ValueError, match="byte order"):
        model.fit(X, Y, sensitive_features=TRAILS).predict(swapped)


def test_scikit_learns_checks(booster):
    reason = "A repeated row can fall into another bin or fold than its copy."
    failing = {f"check_sample_weight_equivalence_on_{k}_data": reason for k in ("dense", "sparse")}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check_estimator(booster.Fair(booster.trees()), expected_failed_checks=failing)
