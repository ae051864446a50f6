import numpy as np
import pytest

from fairmargin.datasets import make_fair_classification


@pytest.mark.parametrize(
    ("group", "label", "rows", "mean", "variance"),
    [
        (0, 1, 1000, (-1, -1), 0.8),
        (0, 0, 1000, (1, 1), 0.8),
        (1, 1, 200, (0.5, -0.5), 0.5),
        (1, 0, 1000, (0.5, 0.5), 0.5),
    ],
)
def test_the_gaussians_are_the_papers(group, label, rows, mean, variance):
    X, y, groups = make_fair_classification(size=30, random_state=0)
    cluster = X[(groups == group) & (y == label)]
    assert len(cluster) == 30 * rows
    np.testing.assert_allclose(cluster.mean(axis=0), mean, atol=0.03)
    np.testing.assert_allclose(np.cov(cluster.T), variance * np.eye(2), atol=0.03)


@pytest.mark.parametrize("seeded", [int, np.random.RandomState, np.random.default_rng])
def test_the_seed_fixes_the_data(seeded):
    first, again, other = (make_fair_classification(random_state=seeded(s))[0] for s in (0, 0, 1))
    assert (first == again).all()
    assert (first != other).any()


def test_a_tiny_size_keeps_every_gaussian():
    _, y, groups = make_fair_classification(size=1e-9, random_state=0)
    assert sorted(2 * groups + y) == [0, 1, 2, 3]


@pytest.mark.parametrize("size", [0, -1, np.nan, np.inf, "1"])
def test_a_bad_size_is_refused(size):
    with pytest.raises(ValueError, match="size must be"):
        make_fair_classification(size=size)
