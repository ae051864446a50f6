"""A search takes any classifier, and gives what fitting each candidate by hand gives."""

import pickle

import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.feature_selection import RFECV, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, get_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    StratifiedKFold,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from fairmargin import FairLogisticRegression, FairProjection, FairSearchCV
from problems import base

X, y, groups = base(300)
WEIGHTS = np.random.default_rng(0).uniform(0.2, 3, len(y))
FOLDS = list(StratifiedKFold(2).split(X, 2 * groups + y))


@pytest.fixture(params=[False, True], ids=["unrouted", "routed"])
def routing(request):
    with config_context(enable_metadata_routing=request.param):
        yield


def search(estimator, grid=None, weights=WEIGHTS, fit_params=None, **options):
    searcher = FairSearchCV(estimator, grid or {}, cv=FOLDS, **options)
    return searcher.fit(X, y, weights, sensitive_features=groups, **(fit_params or {}))


def assert_is_the_loop(found, fit, candidate=0, weights=WEIGHTS):
    """`fit(rows)` fits the candidate by hand."""
    for fold, (train, test) in enumerate(FOLDS):
        test_weights = None if weights is None else weights[test]
        score = accuracy_score(y[test], fit(train).predict(X[test]), sample_weight=test_weights)
        assert_allclose(found.cv_results_[f"split{fold}_test_score"][candidate], score)


def assert_is_grid_search(estimator, grid, **options):
    expected = GridSearchCV(estimator, grid, cv=FOLDS, **options).fit(X, y).cv_results_
    results = search(estimator, grid, weights=None, **options).cv_results_
    assert_allclose(results["mean_test_score"], expected["mean_test_score"])


class OwnPipeline(Pipeline):
    pass


def ask(estimator):
    """Request the weights, as a user of scikit-learn's routing has to."""
    if isinstance(estimator, str):
        return get_scorer(estimator).set_score_request(sample_weight=True)
    estimator.set_fit_request(sample_weight=True)
    if hasattr(estimator, "predict"):
        estimator.set_score_request(sample_weight=True)
    return estimator


WRAPPERS = {
    "calibrated": lambda m, ask: CalibratedClassifierCV(m, cv=2),
    "calibrated pipeline": lambda m, ask: CalibratedClassifierCV(
        make_pipeline(ask(StandardScaler()), m), cv=2
    ),
    "bagging": lambda m, ask: BaggingClassifier(m, n_estimators=3, random_state=0),
    "voting": lambda m, ask: VotingClassifier(
        [("a", m), ("b", ask(LogisticRegression()))], voting="soft"
    ),
    "stacking": lambda m, ask: StackingClassifier([("a", m)], clone(m), cv=2, passthrough=True),
    "one against the rest": lambda m, ask: OneVsRestClassifier(m),
    "fixed threshold": lambda m, ask: FixedThresholdClassifier(m, threshold=0.4),
    "tuned threshold": lambda m, ask: TunedThresholdClassifierCV(
        m, scoring=ask("balanced_accuracy"), cv=2, thresholds=9
    ),
    "search": lambda m, ask: GridSearchCV(m, {"C": [0.1, 1]}, cv=2),
    "scored search": lambda m, ask: GridSearchCV(m, {"C": [0.1, 1]}, scoring=ask("f1"), cv=2),
    "fair search": lambda m, ask: FairSearchCV(m, {"C": [0.1, 1]}, cv=2),
    "pipeline subclass": lambda m, ask: OwnPipeline(
        [("skip", "passthrough"), ("scale", ask(StandardScaler())), ("model", m)]
    ),
    "columns": lambda m, ask: make_pipeline(
        make_column_transformer((ask(StandardScaler()), [0, 1]), (ask(FairProjection()), [2, 3])), m
    ),
}


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize("member", [FairLogisticRegression, LogisticRegression])
def test_weights_and_groups_reach_members(name, member, routing):
    def fit(rows):
        given = {"sample_weight": WEIGHTS[rows]}
        if member is FairLogisticRegression or name in ("fair search", "columns"):
            given["sensitive_features"] = groups[rows]
        with config_context(enable_metadata_routing=True):
            return WRAPPERS[name](ask(member()), ask).fit(X[rows], y[rows], **given)

    estimator = WRAPPERS[name](member(), lambda each: each)
    before = pickle.dumps(estimator)
    found = search(estimator)
    assert pickle.dumps(estimator) == before
    assert_is_the_loop(found, fit)
    loaded = pickle.loads(pickle.dumps(found))
    assert_allclose(loaded.predict_proba(X), fit(np.arange(len(y))).predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("name", ["calibrated", "columns", "scored search"])
def test_requests_leave_a_search_fit_for_skops(name):
    found = search(WRAPPERS[name](FairLogisticRegression(), lambda each: each))
    saved = skops.io.dumps(found)
    loaded = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    assert_array_equal(loaded.predict(X), found.predict(X))


def test_a_selectors_model_gets_the_weights():
    found = search(make_pipeline(SelectFromModel(LogisticRegression()), LogisticRegression()))
    expected = LogisticRegression().fit(X, y, WEIGHTS)
    assert_allclose(found.best_estimator_[0].estimator_.coef_, expected.coef_)


def test_a_stack_must_end_in_an_estimator_that_takes_the_groups(routing):
    members = [("a", FairLogisticRegression())]
    for last in (None, LogisticRegression()):
        with pytest.raises(ValueError, match=r"final_estimator too.*constraint=None"):
            search(StackingClassifier(members, last, cv=2))
    stack = search(StackingClassifier(members, FairLogisticRegression(constraint=None), cv=2))
    expected = FairLogisticRegression().fit(X, y, WEIGHTS, sensitive_features=groups)
    assert_allclose(stack.best_estimator_.estimators_[0].coef_, expected.coef_)


def test_members_that_refuse_routing_still_get_weights(routing):
    boosted = AdaBoostClassifier(n_estimators=3, random_state=0)

    def fit(rows):
        with config_context(enable_metadata_routing=False):
            return clone(boosted).fit(X[rows], y[rows], WEIGHTS[rows])

    for model in (boosted, make_pipeline(boosted), VotingClassifier([("model", boosted)])):
        assert_is_the_loop(search(model), fit)


class Keeper(ClassifierMixin, BaseEstimator):
    def __init__(self, inner):
        self.inner = inner

    def fit(self, X, y, sample_weight=None):
        self.inner_ = clone(self.inner).fit(X, y, sample_weight)
        return self

    def predict(self, X):
        return self.inner_.predict(X)


FAIR = FairLogisticRegression()


@pytest.mark.parametrize(
    "model",
    [
        AdaBoostClassifier(FAIR),
        VotingClassifier([("a", AdaBoostClassifier()), ("b", FAIR)]),
        VotingClassifier([("a", Keeper(FAIR)), ("b", FAIR)]),
        Keeper(FAIR),
        OwnPipeline([("model", AdaBoostClassifier())]),
        GridSearchCV(Pipeline([("model", LogisticRegression())]), {"model": [FAIR]}),
        GridSearchCV(FAIR, {}, scoring=lambda model, X, y, sensitive_features=None: 0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_what_cannot_reach_a_member_is_refused(model, routing):
    with pytest.raises(ValueError, match=r"cannot pass s\w+ on to.*Make that"):
        search(model)


def test_a_member_may_decline(routing):
    with config_context(enable_metadata_routing=True):
        free = FairLogisticRegression(constraint=None).set_fit_request(sensitive_features=False)
        unweighted = LogisticRegression().set_fit_request(sample_weight=False)
    search(Keeper(free))
    vote = search(VotingClassifier([("a", unweighted), ("b", LogisticRegression())]))
    for member, weights in zip(vote.best_estimator_.estimators_, (None, WEIGHTS), strict=True):
        assert_allclose(member.coef_, LogisticRegression().fit(X, y, weights).coef_)


def test_a_frozen_member_is_left_as_it_is(routing):
    fitted = LogisticRegression().fit(X, y)
    before = pickle.dumps(fitted)
    search(CalibratedClassifierCV(FrozenEstimator(fitted), cv=2))
    assert pickle.dumps(fitted) == before


def test_a_member_or_a_scorer_without_weights_is_warned_of():
    with pytest.warns(UserWarning, match="takes no sample_weight, so it is unweighted"):
        search(GridSearchCV(LogisticRegression(), {}, scoring=lambda model, X, y: 0, cv=2))
    with pytest.warns(UserWarning, match="KNeighborsClassifier in VotingClassifier is fitted with"):
        search(VotingClassifier([("a", KNeighborsClassifier()), ("b", LogisticRegression())]))
    search(make_pipeline(RFECV(LogisticRegression(), cv=2), LogisticRegression()))


class OtherLabels(FairLogisticRegression):
    def fit(self, X, y, **kwargs):
        return super().fit(X, np.where(X[:, 3] > 1, 1 - y, y), **kwargs)


class OtherStrength(FairLogisticRegression):
    def set_params(self, **params):
        return super().set_params(**{**params, "class_weight": {1: params.get("C", 1)}})


@pytest.mark.parametrize("kind", [OtherLabels, OtherStrength])
def test_subclasses_are_fitted_their_own_way(kind):
    def fit(rows):
        given = {"sample_weight": WEIGHTS[rows], "sensitive_features": groups[rows]}
        return kind().set_params(C=3).fit(X[rows], y[rows], **given)

    assert_is_the_loop(search(kind(), {"C": [1, 3]}), fit, candidate=1)


class Duck:
    def __init__(self, mode="forwards"):
        self.mode = mode

    def get_params(self, deep=True):
        return {"mode": self.mode}

    def set_params(self, **params):
        vars(self).update(params)
        return self

    def fit(self, X, y, **kwargs):
        if self.mode == "objects" and kwargs.keys() - {"sample_weight"}:
            raise ValueError("unknown option")
        kind = FairLogisticRegression if self.mode == "fair" else LogisticRegression
        self.model = kind().fit(X, y, **kwargs)
        return self

    def predict(self, X):
        return self.model.predict(X)


def test_keywords_get_the_groups(routing):
    def fit(rows):
        given = {"sample_weight": WEIGHTS[rows], "sensitive_features": groups[rows]}
        return Duck("fair").fit(X[rows], y[rows], **given)

    found = search(Duck(), {"mode": ["fair"]})
    assert_is_the_loop(found, fit)
    assert_array_equal(found.predict(X), fit(np.arange(len(y))).predict(X))
    with pytest.raises(ValueError, match=r"on to its Duck.*names them in its fit"):
        search(OwnPipeline([("model", Duck("fair"))]))


@pytest.mark.parametrize("mode", ["forwards", "objects"])
def test_a_fit_that_refuses_the_groups_is_not_repeated_without_them(mode, routing):
    class Named(Duck):
        def fit(self, X, y, sample_weight=None):
            return super().fit(X, y, sample_weight=sample_weight)

    with pytest.raises(ValueError, match="subclass it with a fit that names its arguments"):
        search(Duck(mode))
    assert_is_the_loop(
        search(Named(mode)), lambda rows: LogisticRegression().fit(X[rows], y[rows], WEIGHTS[rows])
    )


def test_fairlearn(routing):
    reductions = pytest.importorskip("fairlearn.reductions")
    from fairlearn.postprocessing import ThresholdOptimizer

    model = reductions.GridSearch(LogisticRegression(), reductions.DemographicParity(), grid_size=3)

    def fit(rows):
        fitted = clone(model)
        fitted.fit(X[rows], y[rows], sensitive_features=groups[rows])
        return fitted

    for estimator in (model, make_pipeline(model)):
        assert_is_the_loop(search(estimator, weights=None), fit, weights=None)
    with pytest.raises(ValueError, match="predict needs sensitive_features"):
        search(ThresholdOptimizer(estimator=LogisticRegression()), weights=None)


@pytest.mark.parametrize("is_fair", [False, True])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_boosters_and_fit_parameters(library, is_fair, routing):
    module = pytest.importorskip(library)
    options = {"n_estimators": 8, "max_depth": 2, "n_jobs": 1}
    if library == "lightgbm":
        from fairmargin.lightgbm import FBILGBMClassifier as Wrapper

        model, extra = module.LGBMClassifier(verbose=-1, **options), {"categorical_feature": []}
    else:
        from fairmargin.xgboost import FBIXGBClassifier as Wrapper

        model = module.XGBClassifier(early_stopping_rounds=2, **options)
        extra = {"eval_set": [(X[:50], y[:50])], "verbose": False}
    model = Wrapper(model) if is_fair else model

    def fit(rows):
        given = {"sensitive_features": groups[rows]} if is_fair else {}
        return clone(model).fit(X[rows], y[rows], sample_weight=WEIGHTS[rows], **given, **extra)

    assert_is_the_loop(search(model, fit_params=extra), fit)


def test_fit_parameters_are_split_with_the_rows():
    model = Pipeline([("model", FairLogisticRegression())])
    given = {"model__sample_weight": WEIGHTS}
    found = search(model, {"model__C": [1, 2]}, weights=None, fit_params=given)

    def fit(rows):
        return clone(model[0]).fit(X[rows], y[rows], WEIGHTS[rows], sensitive_features=groups[rows])

    assert_is_the_loop(found, fit, weights=None)
    with pytest.raises((TypeError, ValueError), match="sample_wait"):
        search(LogisticRegression(), fit_params={"sample_wait": WEIGHTS})


class Shifted(TransformerMixin, BaseEstimator):
    """Only `fit_transform` takes the groups, and only `fit` the weights."""

    def fit(self, X, y=None, sample_weight=None):
        return self

    def fit_transform(self, X, y=None, sensitive_features=None):
        return X + sensitive_features[:, np.newaxis]

    def transform(self, X):
        return X


def test_fit_transform_gets_what_it_takes():
    def fit(rows):
        return LogisticRegression().fit(X[rows] + groups[rows, None], y[rows], WEIGHTS[rows])

    assert_is_the_loop(search(make_pipeline(Shifted(), LogisticRegression())), fit)


class Scribbler(ClassifierMixin, BaseEstimator):
    def __init__(self, C=1):
        self.C = C

    def fit(self, X, y):
        self.model_ = LogisticRegression(C=self.C).fit(X, y)
        self.classes_ = self.model_.classes_
        X += 1
        return self

    def predict(self, X):
        return self.model_.predict(X)


def test_candidates_do_not_see_each_others_writes():
    model = make_pipeline(StandardScaler(), Scribbler())
    assert_is_grid_search(model, {"scribbler__C": [1, 2]})


def test_a_placeholder_for_the_classifier():
    model = Pipeline([("scale", StandardScaler()), ("model", "passthrough")])
    grid = {"model": [LogisticRegression(), KNeighborsClassifier()], "scale": [None]}
    assert_is_grid_search(model, grid, scoring="f1")
    with pytest.raises(ValueError, match="needs a classifier"):
        search(model)


def test_a_callable_scorer_sees_the_pipeline_and_its_input():
    def scorer(model, X, y):
        return model.score(X, y) + X.std() + model[0].mean_[0] + model[-1].C

    model = make_pipeline(StandardScaler(), LogisticRegression())
    assert_is_grid_search(model, {"logisticregression__C": [1, 2]}, scoring=scorer)


def reverse(X, y):
    return X[::-1], y[::-1]


@pytest.mark.parametrize("keeps_size", [False, True])
def test_resamplers(keeps_size, routing):
    imblearn = pytest.importorskip("imblearn", exc_type=ImportError)
    chain = imblearn.pipeline.make_pipeline
    sampler = imblearn.FunctionSampler(func=reverse)
    if not keeps_size:
        sampler = imblearn.over_sampling.RandomOverSampler(random_state=0)
    fair = chain(sampler, FairLogisticRegression())
    for model in (fair, CalibratedClassifierCV(fair), make_pipeline(StandardScaler(), fair)):
        with pytest.raises(ValueError, match="resamples the rows but not their sensitive_features"):
            search(model, weights=None)
    with pytest.raises(ValueError, match="resamples the rows but not their sample_weight"):
        search(chain(sampler, LogisticRegression()))

    with config_context(enable_metadata_routing=True):
        last = LogisticRegression().set_fit_request(sample_weight=False)
        model = chain(ask(FairProjection()), sampler, last)

    def fit(rows):
        given = {"sample_weight": WEIGHTS[rows], "sensitive_features": groups[rows]}
        with config_context(enable_metadata_routing=True):
            return clone(model).fit(X[rows], y[rows], **given)

    assert_is_the_loop(search(model), fit)
    assert_is_grid_search(chain(sampler, LogisticRegression()), {})
