import warnings
from dataclasses import astuple, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from fairmargin import FairnessWarning
from fairmargin._data.sample import as_sample
from fairmargin._stats.constraints import build_constraints
from fairmargin._stats.strata import CRITERIA
from reference.definitions import averaging_vectors

pytestmark = pytest.mark.filterwarnings("ignore:There are few")


def build(constraint, y, groups, weights=None, **options):
    # Unlabelled at first, so that one class will do.
    sample = as_sample(None, weights, groups, n_rows=len(y), is_labelled=False)
    return build_constraints(constraint, replace(sample, labels=np.array(y, int)), **options)


def as_lists(constraints):
    return [array.tolist() for array in astuple(constraints)[:4]]


def test_a_worked_example():
    result = build("equalized_odds", [1, 1, 0, 1, 0, 1], list("baabba"), [1, 2, 5, 3, 7, 0])
    assert as_lists(result) == [[0, 2, 3, 4, 5], [0, 3, 1, 2, 4], [0.25, 0.75, 1, 1, 1], [0, 2, 4]]
    assert [array.dtype for array in astuple(result)[:4]] == ["int64", "int64", "float64", "int64"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 999), st.sampled_from(list(CRITERIA)), st.integers(1, 6), st.booleans())
def test_columns_equal_the_definition_whatever_the_names(seed, constraint, n_values, intersect):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(30) % 2)
    groups, weights = rng.integers(n_values, size=(30, 2)), rng.integers(4, size=30)
    renamed = rng.permutation(list("abcdef"))[groups]
    with warnings.catch_warnings(action="ignore", category=FairnessWarning):
        result = build(constraint, y, groups, weights, intersect=intersect)
        other = build(constraint, y, renamed, weights, intersect=intersect)
    assert as_lists(result) == as_lists(other)

    parts = result.coefficients, result.rows, result.starts
    vectors = sparse.csr_array(parts, shape=(len(result.starts) - 1, 30)).toarray()
    expected = averaging_vectors(y, groups, constraint, weights, None, intersect)
    for band, matrix in zip(np.split(vectors, result.band_starts)[1:-1], expected, strict=True):
        np.testing.assert_allclose(band, matrix[np.argsort((matrix > 0).argmax(axis=1))])


def test_a_group_without_positives_is_named_and_left_out():
    with pytest.warns(FairnessWarning, match="no positive rows in group 'c'"):
        assert build("equal_opportunity", [1, 0, 1], list("acb")).rows.tolist() == [0, 2]


def test_a_group_of_weight_zero_is_left_out_silently():
    assert build("equal_opportunity", [1, 1, 1], list("acb"), [1, 0, 1]).rows.tolist() == [0, 2]


def test_a_band_of_one_group_is_dropped():
    with pytest.warns(FairnessWarning, match="'b'.*true positive rate is not constrained"):
        result = build("equalized_odds", [1, 0, 0], list("aab"))
    assert as_lists(result) == [[0, 1, 2], [1, 2], [1, 1], [0, 2]]


def test_no_groups_or_no_constraint_gives_no_columns():
    with pytest.warns(FairnessWarning, match="no sensitive_features"):
        assert as_lists(build("equal_opportunity", [0, 1], None)) == [[0], [], [], [0]]
    assert as_lists(build(None, [0, 1], [0, 1])) == [[0], [], [], [0]]


@pytest.mark.parametrize("constraint", ["parity", ["equalized_odds"]])
def test_an_unknown_constraint_is_refused_even_without_groups(constraint):
    with pytest.raises(ValueError, match="Unknown constraint"):
        build(constraint, [0, 1], None)
