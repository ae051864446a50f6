"""A kernel model's prepared support vectors, and `predict` in float32."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from fairmargin import FairSVC
from fairmargin._backend.execution import execution
from fairmargin._solvers.models import KernelModel
from problems import base

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=(1500, 300))
ONE_HOT = np.eye(4)[RNG.integers(4, size=(1500, 8))].reshape(1500, -1)
CASES = {
    "narrow": (NORMAL[:, :5], {}),
    "large C": (NORMAL[:, :3], {"C": 1e4, "gamma": 0.02}),
    "wide": (NORMAL, {}),
    "wide, a little off centre": (NORMAL + 0.7, {}),
    "wide, far off centre": (NORMAL + 1e4, {}),
    "equal distances": (ONE_HOT, {"C": 1000, "gamma": 0.01}),
    "sparse": (NORMAL * (NORMAL > 2), {"gamma": 0.02}),
    "far clusters": (NORMAL[:, :4] + 300 * (NORMAL[:, 4:5] > 0), {"gamma": 0.5}),
    "tiny weights": (NORMAL[:, :5], {"C": 1e-60}),
    "huge values": (NORMAL[:, :5] * 1e30, {}),
}


def fitted(name):
    X, options = CASES[name]
    signal = X[:, :3] @ [1, -1, 0.5] / X[:, :3].std() + np.random.default_rng(1).normal(size=len(X))
    y = signal > np.median(signal[:1000])
    return FairSVC(constraint=None, **options).fit(X[:1000], y[:1000]), X[1000:]


def exact_scores(model, X):
    distances = cdist(X, model.support_vectors_, "sqeuclidean")
    return np.exp(-model.gamma_ * distances) @ model.dual_coef_[0] + model.intercept_[0]


@pytest.mark.parametrize("name", CASES)
def test_predict_has_the_scores_sign_right_up_to_the_boundary(name, instruction_set):
    model, X = fitted(name)
    exact = exact_scores(model, X)
    assert_allclose(model.decision_function(X), exact, atol=1e-9 * np.abs(model.dual_coef_).max())
    # The boundary is moved to either side of one row after another, by ever less.
    for row, power in enumerate(np.linspace(-2, -11, 60)):
        step = (-1) ** row * 10**power * np.abs(exact - np.median(exact)).max()
        model.intercept_ = model.intercept_ - model.decision_function(X[[row]]) + step
        assert_array_equal(model.predict(X[:60]), model.decision_function(X[:60]) > 0)


@pytest.mark.parametrize("largest", [21, 127])
def test_support_vectors_that_round_exactly_do_not_hide_other_rows_rounding(
    largest, instruction_set
):
    """Their entries are whole multiples of a 7-bit or an 8-bit unit, and 12 columns are alike."""
    rng = np.random.default_rng(0)
    X = rng.integers(-1, 2, (4000, 48)) * (1.0 if largest == 21 else 6.0)
    X[:, :12], X[:, -3:] = X[:, :1], largest * np.eye(3)[rng.integers(3, size=4000)]
    y = X[:, 0] / X[:, 0].max() + 0.8 * rng.normal(size=4000) > 0
    model, new = FairSVC(C=0.02, constraint=None).fit(X, y), X[:1000].copy()
    new[:, :12] = X[:, 0].max() * rng.uniform(-1, 1, (1000, 1))
    assert_array_equal(model.predict(new), exact_scores(model, new) > 0)


@pytest.mark.parametrize("empty_columns", [0, 3000], ids=["dense", "sparse"])
@pytest.mark.parametrize("distance", [0.05, 1.0])
def test_nearly_equal_support_vectors_do_not_hide_their_shared_rounding(
    distance, empty_columns, instruction_set
):
    """There are four clumps, whose rows have equal entries. The two classes' errors cancel."""
    index, ones = np.arange(600), np.ones(1000)
    y = index // 2 % 2 == 0
    X = np.outer(np.where(index % 2, distance, -distance) + 0.5 * y / 1000**0.5, ones)
    X += 1e-8 * np.random.default_rng(0).normal(size=X.shape)
    X = np.pad(X, [(0, 0), (0, empty_columns)])
    model = FairSVC(4 / 600, gamma=1.0, constraint=None).fit(X, y)
    across = np.linspace(0.245, 0.255, 500) / 1000**0.5
    new = np.outer(np.concatenate([across - distance, across + distance]), ones)
    new = np.pad(new, [(0, 0), (0, empty_columns)])
    assert_array_equal(model.predict(new), exact_scores(model, new) > 0)


@pytest.mark.parametrize("name", ["narrow", "wide", "sparse"])
def test_float32_settles_nearly_every_row(name):
    model, X = fitted(name)
    rough = KernelModel.of(model).scores(X, execution(), only_signs=True)
    assert np.isnan(rough).mean() < 0.03
    assert 0 < np.nanmax(np.abs(rough - exact_scores(model, X))) < 1e-4


@pytest.mark.parametrize("name", ["wide", "sparse"])
def test_a_score_does_not_depend_on_the_other_rows_or_on_preparing(name):
    model, X = fitted(name)
    scores = model.decision_function(X)
    assert_array_equal(KernelModel.of(model).scores(X, execution(), is_once=True), scores)
    assert_array_equal(model.decision_function(sparse.csr_array(X)), scores)
    for count in (1, 2, 3, 25):
        assert_array_equal(model.decision_function(X[:count]), scores[:count])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_signs_from_support_vectors_in_place_outlast_a_converted_copy(dtype):
    """The core reads a float64 copy of float32 ones, which nothing else holds."""
    model, X = fitted("wide, a little off centre")
    model.support_vectors_ = model.support_vectors_.astype(dtype)
    assert model.support_vectors_.size > 2**18
    model.predict(X[:1])
    gc.collect()
    _over_freed_memory = [np.ones(model.support_vectors_.shape) for _ in range(4)]
    assert_array_equal(model.predict(X), exact_scores(model, X) > 0)


def test_wide_sparse_support_vectors_are_not_kept_as_panels():
    """Those would take 500 MB."""
    rng = np.random.default_rng(0)
    columns, starts = rng.integers(2**22, size=2000 * 20), np.arange(2001) * 20
    X = sparse.csr_array((np.ones(len(columns)), columns, starts), (2000, 2**22))
    y = rng.random(2000) < 0.5
    model = FairSVC(constraint=None, C=10, gamma=0.1).fit(X, y)
    assert_array_equal(model.predict(X[:50]), y[:50])


def test_a_changed_model_is_prepared_anew_and_nothing_is_saved():
    X, y, groups = base()
    model = FairSVC().fit(X, y, sensitive_features=groups)
    saved = pickle.dumps(model)
    model.predict(X), model.decision_function(X)
    assert pickle.dumps(model) == saved
    changes = [
        lambda: np.multiply(model.support_vectors_, 2, out=model.support_vectors_),
        lambda: np.negative(model.dual_coef_, out=model.dual_coef_),
        lambda: model.set_params(gamma=1.0).fit(X[::2], y[::2], sensitive_features=groups[::2]),
    ]
    for change in changes:
        change()
        assert_allclose(model.decision_function(X), exact_scores(model, X), atol=1e-10)
        assert_array_equal(model.predict(X), exact_scores(model, X) > 0)


def test_threads_share_a_model_and_its_packing_dies_with_it():
    model, X = fitted("wide")
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(model.predict, np.array_split(X, 20)))
    assert_array_equal(np.concatenate(parts), exact_scores(model, X) > 0)
    gc.collect()
    packed = weakref.ref(KernelModel.of(model).packed)
    del model
    assert packed() is None
