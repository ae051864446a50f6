import math
import os
import tracemalloc
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fairmargin import FairnessWarning
from fairmargin._backend.execution import supported_instruction_sets
from fairmargin.losses import (
    cost_corrected_loss,
    cross_entropy_loss,
    fbi_loss,
    focal_loss,
    unbalance_ratios,
)
from reference.losses import exact_terms

TOLERANCE = {np.float64: 1e-10, np.float32: 1e-5}
LOSSES = {
    "fbi": fbi_loss,
    "focal": focal_loss,
    "cost_corrected": lambda x, y, r, _, **options: cost_corrected_loss(x, y, r, **options),
    "cross_entropy": lambda x, y, r, _, **options: cross_entropy_loss(x, y, **options),
}
every_loss = pytest.mark.parametrize("kind", LOSSES)
both_types = pytest.mark.parametrize("dtype", TOLERANCE)


def batch(shape=300, dtype=np.float64):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, shape).astype(dtype)
    return logits, rng.integers(2, size=shape), rng.uniform(1, 50, shape).astype(dtype)


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert_array_equal(result, wanted)


@every_loss
@both_types
@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    logit=st.floats(-8, 8) | st.floats(-100, 100) | st.floats(-1e4, 1e4),
    label=st.booleans(),
    log_ratio=st.floats(-2, 9),
    exponent=st.floats(0, 3),
)
def test_matches_high_precision(kind, dtype, logit, label, log_ratio, exponent):
    logit, ratio, exponent = dtype(logit), dtype(math.exp(log_ratio)), dtype(exponent)
    exact = exact_terms(kind, logit, label, ratio, exponent)
    tolerance = TOLERANCE[dtype]
    # Subnormal intermediates are flushed to zero, before a factor of at most 1e17 is applied.
    floor = 1e17 * float(np.finfo(dtype).tiny)
    for name in supported_instruction_sets():
        with mock.patch.dict(os.environ, FAIRMARGIN_INSTRUCTION_SET=name):
            arguments = ([logit], [label], [ratio], exponent)
            *first, hessian = LOSSES[kind](*arguments, reduction="none", hessian="exact")
            safe = LOSSES[kind](*arguments, reduction="none", hessian="safe")[2]
        assert hessian.dtype == dtype
        expected = [[exact.loss], [exact.gradient], [exact.safe_hessian]]
        assert_allclose([*first, safe], expected, rtol=tolerance, atol=floor)
        # The Hessian crosses zero, where only an error relative to its terms has a meaning.
        size = max(abs(exact.hessian), exact.safe_hessian)
        assert_allclose(hessian, exact.hessian, rtol=0, atol=tolerance * size + floor)


@both_types
@pytest.mark.usefixtures("instruction_set")
def test_exponent_zero_is_cross_entropy(dtype):
    logits, y, ratios = batch(dtype=dtype)
    expected = cross_entropy_loss(logits, y, hessian="exact")
    assert expected[0] == pytest.approx(np.logaddexp(0, (1 - 2 * y) * logits).mean(), rel=1e-6)
    assert_same(fbi_loss(logits, y, ratios, xi=0, hessian="exact"), expected)
    assert_same(fbi_loss(logits, y, ratios, xi=0, hessian="safe"), expected)
    # The focal loss has formulas of its own, which a compiler may round differently.
    focal = focal_loss(logits, y, alpha=0, hessian="exact")
    for result, wanted in zip(focal, expected, strict=True):
        assert_allclose(result, wanted, rtol=8 * np.finfo(dtype).eps)


def test_exact_hessian_is_negative_where_the_safe_one_is_not():
    assert fbi_loss([-4.0], [1], [40.0], hessian="exact")[2] < 0
    assert fbi_loss([-4.0], [1], [40.0], hessian="safe")[2] > 0


@every_loss
@both_types
@pytest.mark.parametrize("exponent", [0.0, 0.5, 2.0])
@pytest.mark.usefixtures("instruction_set")
def test_extreme_logits_give_the_limits(kind, dtype, exponent):
    logits = np.array([np.inf, 1e4, -1e4, -np.inf], dtype)
    slope = {"fbi": 4**exponent, "cross_entropy": 1}.get(kind, 4)
    for label, sign in [(1, 1), (0, -1)]:
        loss, gradient, hessian = LOSSES[kind](
            sign * logits, [label] * 4, [4] * 4, exponent, reduction="none", hessian="exact"
        )
        assert_allclose(loss, [0, 0, 1e4 * slope, np.inf], rtol=TOLERANCE[dtype])
        assert_allclose(-sign * gradient, [0, 0, slope, slope], rtol=TOLERANCE[dtype])
        assert_array_equal(hessian, 0)


@both_types
@pytest.mark.usefixtures("instruction_set")
def test_every_length_and_reduction(dtype):
    logits, y, ratios = batch(600, dtype)
    losses, gradient = fbi_loss(logits, y, ratios, reduction="none")
    for n in [*range(1, 35), 255, 256, 257, 513]:
        part = (logits[:n], y[:n], ratios[:n])
        assert_same(fbi_loss(*part, reduction="none"), (losses[:n], gradient[:n]))
        total = math.fsum(losses[:n])
        assert fbi_loss(*part, reduction="sum")[0] == pytest.approx(total, rel=1e-14)
        mean, mean_gradient = fbi_loss(*part)
        assert mean == pytest.approx(total / n, rel=1e-14)
        assert_allclose(mean_gradient, gradient[:n] / n, rtol=TOLERANCE[dtype])


def test_threads_do_not_change_a_bit():
    arguments = batch(700_001, np.float32)
    expected = fbi_loss(*arguments, hessian="exact", n_jobs=1)
    for n_jobs in (2, 5):
        assert_same(fbi_loss(*arguments, hessian="exact", n_jobs=n_jobs), expected)


def test_only_the_gradient_is_allocated():
    logits, y, ratios = batch((400, 500))
    logits = logits.astype(np.float32)
    tracemalloc.start()
    fbi_loss(logits.T, y.T, ratios.T)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * logits.nbytes


@every_loss
def test_integer_weights_repeat_rows(kind):
    arguments = batch()
    weights = np.arange(300) % 4
    loss, gradient = LOSSES[kind](*arguments, 1.5, sample_weight=weights)
    expected, repeated = LOSSES[kind](*(np.repeat(a, weights) for a in arguments), 1.5)
    assert loss == pytest.approx(expected, rel=1e-13)
    assert_allclose(gradient, np.bincount(np.repeat(np.arange(300), weights), repeated))


@every_loss
@pytest.mark.usefixtures("instruction_set")
def test_weightless_rows_are_not_read(kind):
    arguments = ([1.0, -np.inf, np.nan], [1, 1, 7], [2.0, 2.0, -1.0])
    loss, gradient = LOSSES[kind](*arguments, 1.0, sample_weight=[1, 0, 0])
    assert loss == LOSSES[kind]([1.0], [1], [2.0], 1.0)[0]
    assert_array_equal(gradient[1:], 0)


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda a: a.transpose(1, 2, 0),
        lambda a: a[::-1, ::2, 1:],
        lambda a: a.ravel()[::-3],
        lambda a: a[0, 0, 0],
        lambda a: np.broadcast_to(a[0, 0], (3, 6)),
        lambda a: a.astype(a.dtype.newbyteorder()),
    ],
)
def test_any_layout(arrange):
    logits, y, ratios = batch((4, 5, 6))
    losses, gradient = fbi_loss(logits, y, ratios, reduction="none")
    for labels in (arrange(y), np.array(arrange(y), order="C")):
        results = fbi_loss(arrange(logits), labels, arrange(ratios), reduction="none")
        assert_same(results, (arrange(losses), arrange(gradient)))


@pytest.mark.parametrize(
    "classes",
    [
        *(np.array([0, 1], t) for t in ("?", "u1", "i1", "i2", "i4", "u8", "f2", "f4", "O")),
        *map(np.array, ([-1, 1], [0, 2], ["no", "yes"])),
    ],
)
def test_any_coding_of_labels(classes):
    logits, y, ratios = batch()
    assert_same(fbi_loss(logits, classes[y], ratios), fbi_loss(logits, y, ratios))


def test_half_precision_is_summed_in_float64():
    n = 100_000
    loss, gradient = fbi_loss(np.zeros(n, np.float16), np.ones(n), np.full(n, 4), reduction="sum")
    assert loss == pytest.approx(2 * n * math.log(2), rel=1e-6)
    assert gradient.dtype == np.float16


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_empty_batch(reduction):
    loss, gradient = fbi_loss([], [], [], reduction=reduction)
    assert (loss, gradient.shape) == (0, (0,))


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("row", [0, 299])
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("logits", np.nan, "logits contain NaN"),
        ("y", 2, "3 classes"),
        ("y", 1.5, "continuous"),
        ("y", np.nan, "missing"),
        *(("ratios", bad, "ratios must be positive") for bad in (0, -1, np.nan, np.inf)),
        ("ratios", 1e305, "Lower xi"),
        *(("sample_weight", bad, "weight") for bad in (-1, np.nan, np.inf)),
    ],
)
def test_one_bad_value_is_refused(row, name, value, message):
    arguments = dict(zip(("logits", "y", "ratios"), np.array(batch()), strict=True))
    arguments["sample_weight"] = np.ones(300)
    arguments[name][row] = value
    with pytest.raises(ValueError, match=message):
        fbi_loss(**arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": [[0.0], [1.0]]}, "nothing is broadcast"),
        ({"ratios": 2.0}, "nothing is broadcast"),
        ({"ratios": None}, "required"),
        ({"logits": ["0", "1"]}, "real numbers"),
        ({"y": [1, 2]}, "ambiguous"),
        ({"y": [-1, -1]}, "one class"),
        ({"y": [1, "1"]}, "mixed types"),
        ({"xi": -1}, "xi must"),
        ({"xi": np.nan}, "xi must"),
        ({"reduction": "max"}, "reduction"),
        ({"hessian": True}, "hessian"),
        ({"sample_weight": [0, 0]}, "zero"),
        ({"y": pd.Series([0, 1]), "ratios": pd.Series([1, 2], index=[1, 0])}, "indexes"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        fbi_loss(**{"logits": [0.0, 1.0], "y": [0, 1], "ratios": [1.0, 2.0], **change})


def cells(*sizes):
    """Labels and groups with these counts of (0, a), (1, a), (0, b) and (1, b)."""
    return np.repeat([0, 1, 0, 1], sizes), np.repeat(["a", "a", "b", "b"], sizes)


def test_ratios_compare_each_cell_with_the_largest():
    sizes = (12, 6, 4, 1)
    y, groups = cells(*sizes)
    assert_allclose(unbalance_ratios(y, groups), np.repeat([1, 2, 3, 12], sizes))
    assert_allclose(unbalance_ratios(y), np.where(y, 16 / 7, 1))
    assert_allclose(unbalance_ratios(y, groups, method="paper"), np.repeat([1, 1.3, 1.3, 1], sizes))


def test_methods_agree_on_symmetric_confounding():
    data = cells(1, 9, 9, 1)
    assert_array_equal(unbalance_ratios(*data), unbalance_ratios(*data, method="paper"))


def test_ratios_near_one_warn():
    with pytest.warns(FairnessWarning, match="near 1"):
        unbalance_ratios(*cells(9, 1, 9, 1), method="paper")


def test_ratios_count_weights():
    y, groups = cells(12, 6, 4, 1)
    weights = np.arange(len(y)) % 3
    ratios = unbalance_ratios(y, groups, sample_weight=weights)
    assert_allclose(
        ratios.repeat(weights), unbalance_ratios(y.repeat(weights), groups.repeat(weights))
    )
    assert_array_equal(ratios[weights == 0], 1)


@pytest.mark.parametrize(
    ("y", "groups", "method", "message"),
    [
        ([1, 1, 1], None, "cells", "one class"),
        ([0, 1, 1], [0, 1], "cells", "inconsistent"),
        ([0, 1, 1], [0, 1, 2], "paper", "two groups"),
        ([0, 1, 1], None, "other", "method"),
    ],
)
def test_bad_training_sets_are_refused(y, groups, method, message):
    with pytest.raises(ValueError, match=message):
        unbalance_ratios(y, groups, method=method)
