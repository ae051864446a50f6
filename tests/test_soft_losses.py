"""Soft labels, softmax heads and their ratios, on arrays."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_expit, log_softmax, softmax

from fairmargin import FairnessWarning
from fairmargin.losses import (
    cross_entropy_loss,
    fbi_cross_entropy,
    fbi_loss,
    focal_loss,
    unbalance_ratios,
)
from reference.losses import exact_soft_terms, exact_softmax

TOLERANCE = {np.float64: 1e-10, np.float32: 2e-5}
both_types = pytest.mark.parametrize("dtype", TOLERANCE)
any_logit = st.floats(-8, 8) | st.floats(-1e4, 1e4)


def rows_of(shape, dtype=np.float64):
    rng, rows = np.random.default_rng(0), shape[:1] + shape[2:]
    logits = rng.normal(0, 3, shape).astype(dtype)
    return logits, rng.integers(shape[1], size=rows), rng.uniform(1, 20, rows)


def formula(logits, labels, ratios, xi, smoothing=0.0):
    shares = np.moveaxis(np.eye(logits.shape[1])[labels], -1, 1)
    shares = (1 - smoothing) * shares + smoothing / logits.shape[1]
    logs = log_softmax(logits.astype(np.float64), axis=1)
    return -(ratios ** (xi * np.abs(np.exp(logs) - shares).sum(1) / 2)) * (shares * logs).sum(1)


def assert_soft_label_is_exact(move, dtype, logit, label, log_ratio, xi):
    logit, label, ratio, xi = map(dtype, (logit, label, math.exp(log_ratio), xi))
    assume(abs(expit(logit) - label) > 1e-4)  # The kink has no derivative.
    arrays = [move([value]) for value in (logit, label, ratio)]
    found = fbi_loss(*arrays, xi, reduction="none", hessian="exact")
    size = ratio ** (xi * abs(expit(logit) - label)) * (1 + abs(xi * log_ratio)) ** 2
    assert_allclose(
        [each.item() for each in found],
        exact_soft_terms(logit, label, ratio, xi),
        rtol=TOLERANCE[dtype],
        atol=0.1 * TOLERANCE[dtype] * size,
    )


soft_cases = given(
    logit=any_logit, label=st.floats(0, 1), log_ratio=st.floats(-2, 6), xi=st.floats(0, 2)
)


@both_types
@settings(max_examples=60)
@soft_cases
def test_soft_labels_match_high_precision(instruction_set, dtype, logit, label, log_ratio, xi):
    assert_soft_label_is_exact(np.array, dtype, logit, label, log_ratio, xi)


@pytest.mark.cuda
@both_types
@settings(max_examples=30)
@soft_cases
def test_soft_labels_match_it_on_a_gpu(to_gpu, dtype, logit, label, log_ratio, xi):
    assert_soft_label_is_exact(to_gpu, dtype, logit, label, log_ratio, xi)


@both_types
def test_hard_labels_beside_soft_ones_are_as_they_were_alone(instruction_set, dtype):
    logits = np.array([-np.inf, -1e4, -3, 0, 0.5, 40, np.inf] * 2 + [1], dtype)
    labels, ratios = np.array([0] * 7 + [1] * 7 + [0.3]), np.full(15, 5.0)
    for hessian in ("exact", "safe"):
        mixed, alone = (
            fbi_loss(logits[:n], labels[:n], ratios[:n], reduction="none", hessian=hessian)
            for n in (15, 14)
        )
        assert_allclose(np.array(mixed)[:, :14], alone, rtol=4 * np.finfo(dtype).eps)


def test_soft_labels_give_cross_entropy_at_xi_zero_and_are_their_own_optimum():
    rng = np.random.default_rng(0)
    logits, labels, ratios = rng.normal(0, 3, 50), rng.random(50), rng.uniform(1, 9, 50)
    entropy = -labels * log_expit(logits) - (1 - labels) * log_expit(-logits)
    expected = entropy, expit(logits) - labels, expit(logits) * expit(-logits)
    assert_allclose(fbi_loss(logits, labels, ratios, 0, "none", hessian="safe"), expected)
    assert_allclose(cross_entropy_loss(logits, labels, "none", hessian="exact"), expected)
    matched = np.log(labels / (1 - labels))
    at_label, elsewhere = (fbi_loss(z, labels, ratios, 1, "none")[0] for z in (matched, logits))
    assert (at_label < elsewhere).all()
    with pytest.raises(ValueError, match="continuous"):
        focal_loss(logits, labels)


def assert_softmax_is_exact(move, dtype, logits, counts, log_ratio, xi):
    logits, ratio, xi = np.array(logits, dtype), dtype(math.exp(log_ratio)), dtype(xi)
    shares = (np.bincount(np.mod(counts, len(logits)), minlength=len(logits)) / len(counts)).astype(
        dtype
    )
    is_hard = shares.max() == 1
    assume(is_hard or (np.abs(softmax(logits) - shares) > 1e-4)[shares > 0].all())
    target = [shares.argmax()] if is_hard else [shares]
    loss, gradient = fbi_cross_entropy(move([logits]), move(target), move([ratio]), xi)
    exact_loss, exact_gradient = exact_softmax(logits, shares, ratio, xi)
    floor = 1e-30 if is_hard else 0.1 * TOLERANCE[dtype] * (1 + exact_loss)
    assert_allclose(loss, exact_loss, rtol=TOLERANCE[dtype], atol=1e-30)
    assert_allclose(gradient.tolist()[0], exact_gradient, rtol=2 * TOLERANCE[dtype], atol=floor)


softmax_cases = given(
    logits=st.lists(any_logit, min_size=2, max_size=5),
    counts=st.sampled_from([1, 1, 4]).flatmap(
        lambda n: st.lists(st.integers(0, 9), min_size=n, max_size=n)
    ),
    log_ratio=st.floats(0, 6),
    xi=st.floats(0, 2),
)


@both_types
@settings(max_examples=60)
@softmax_cases
def test_softmax_matches_high_precision(instruction_set, dtype, logits, counts, log_ratio, xi):
    assert_softmax_is_exact(np.array, dtype, logits, counts, log_ratio, xi)


@pytest.mark.cuda
@both_types
@settings(max_examples=30)
@softmax_cases
def test_softmax_matches_it_on_a_gpu(to_gpu, dtype, logits, counts, log_ratio, xi):
    assert_softmax_is_exact(to_gpu, dtype, logits, counts, log_ratio, xi)


def assert_any_layout(move, shape, dtype):
    """The slopes are checked along one random direction."""
    logits, labels, ratios = rows_of(shape, dtype)
    direction = np.random.default_rng(1).normal(size=shape)
    ahead, behind = (
        formula(logits + h * direction, labels, ratios, 0.7, 0.1) for h in (1e-7, -1e-7)
    )
    shares = np.moveaxis(np.eye(shape[1])[labels], -1, 1)
    arrangements = (
        lambda a: move(a),
        lambda a: move(np.ascontiguousarray(a.swapaxes(1, -1))).swapaxes(1, -1),
        lambda a: move(np.repeat(a, 2, axis=1))[:, ::2],
    )
    for arrange in arrangements:
        for target in (move(labels), arrange(shares)):
            results = fbi_cross_entropy(
                arrange(logits), target, move(ratios), 0.7, "none", label_smoothing=0.1
            )
            losses, gradient = (np.array(each.tolist()) for each in results)
            assert_allclose(
                losses, formula(logits, labels, ratios, 0.7, 0.1), rtol=TOLERANCE[dtype]
            )
            assert_allclose(
                (gradient * direction).sum(1), (ahead - behind) / 2e-7, rtol=1e-4, atol=1e-3
            )


every_shape = pytest.mark.parametrize(
    "shape", [(37, 3), (50, 21), (5, 201), (2, 4, 35), (2, 199, 3, 2)]
)


@both_types
@every_shape
def test_softmax_takes_any_layout(instruction_set, shape, dtype):
    assert_any_layout(np.array, shape, dtype)


@pytest.mark.cuda
@every_shape
def test_softmax_takes_any_layout_on_a_gpu(to_gpu, shape):
    assert_any_layout(to_gpu, shape, np.float32)


def test_two_classes_give_the_binary_loss():
    logits, labels, ratios = rows_of((40, 2))
    for y in (labels, np.random.default_rng(0).random(40)):
        loss, gradient = fbi_cross_entropy(logits, np.c_[1 - y, y], ratios)
        expected = fbi_loss(logits[:, 1] - logits[:, 0], y, ratios)
        assert_allclose(loss, expected[0])
        assert_allclose(gradient, np.outer(expected[1], [-1, 1]))


@pytest.mark.parametrize("classes", [5, 40, 200])
def test_softmax_does_not_depend_on_threads(classes):
    batch = rows_of((400_000 // classes, classes), np.float32)
    one, three = (fbi_cross_entropy(*batch, n_jobs=jobs) for jobs in (1, 3))
    assert one[0] == three[0] == pytest.approx(formula(*batch, 1.0).mean(), rel=1e-6)
    assert_array_equal(one[1], three[1])


def test_softmax_limits_weights_and_empty_batches():
    logits = np.array([[np.inf, 0, 0], [0, -np.inf, 0], [0, -np.inf, 0], [np.nan, 0, 0]])
    losses, gradient = fbi_cross_entropy(
        logits, [0, 0, 1, 9], [4, 4, 4, -1], reduction="none", sample_weight=[1, 1, 1, 0]
    )
    assert_allclose(losses, [0, 2 * math.log(2), np.inf, 0])
    assert_allclose(gradient[[0, 2, 3]], [[0, 0, 0], [2, -4, 2], [0, 0, 0]])
    loss, gradient = fbi_cross_entropy(np.zeros((0, 3), np.float16), [], [])
    assert (loss, gradient.shape, gradient.dtype) == (0, (0, 3), np.float16)


@pytest.mark.parametrize(
    ("logits", "y", "ratio", "message"),
    [
        ([0, np.nan], [0], 1, "NaN"),
        ([-np.inf, -np.inf], [0], 1, "all -inf"),
        ([0, 0], [2], 1, "class from 0 to 1"),
        ([0, 0], [-100], 1, "class from 0 to 1"),
        ([0, 0], [0.5], 1, "integer classes"),
        ([0, 0], [[1, 1]], 1, "add up to 1"),
        ([0, 0], [[-1, 2]], 1, "add up to 1"),
        ([0, 0], [[1, 0, 0]], 1, "shape"),
        ([0, 0], [0], 0, "positive"),
        ([0, 0], [0], 1e305, "Lower xi"),
        ([0], [0], 1, "binary loss"),
    ],
)
def test_softmax_refuses_bad_values(logits, y, ratio, message):
    with pytest.raises(ValueError, match=message):
        fbi_cross_entropy([logits], y, [ratio])


def test_ratios_of_many_classes():
    assert_allclose(unbalance_ratios([*"aaaabbc"]), [1, 1, 1, 1, 2, 2, 4])
    assert_allclose(unbalance_ratios([*"aaaabbc"], [0, 0, 0, 1, 0, 1, 1]), [1, 1, 1, 3, 3, 3, 3])
    assert_allclose(unbalance_ratios([0, *range(3000)]), [1, 1] + [2] * 2999)
    with pytest.raises(ValueError, match="binary"):
        unbalance_ratios([*"aabbcc"], [0, 1] * 3, method="paper")


def test_ratios_of_several_labels():
    y = pd.DataFrame({"rare": [0, 0, 0, 1], "even": [False, True] * 2, "absent": [0] * 4})
    assert_allclose(unbalance_ratios(y), [[1, 1, 1]] * 3 + [[3, 1, 1]])
    with pytest.warns(FairnessWarning, match="near 1"):
        unbalance_ratios(y[["even", "absent"]])
    with pytest.raises(ValueError, match="rare is not"):
        unbalance_ratios(y.assign(rare=[0, 1, 2, 0]))


def test_pytorchs_ignored_label_is_queried():
    y = np.repeat([-100, 0, 1], [80, 20, 10])
    with pytest.warns(FairnessWarning, match="sample_weight="):
        unbalance_ratios(y)
    assert unbalance_ratios(y, sample_weight=y != -100)[80:].tolist() == [1] * 20 + [2] * 10
