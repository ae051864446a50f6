"""Coverage of the 95% intervals. Run with -s to see the figures."""

from functools import cache
from itertools import product

import mpmath
import numpy as np
import pytest
from scipy import stats

from fairmargin._stats.exact import ExactBounds
from fairmargin._stats.intervals import (
    ApproximateBounds,
    effective_sizes,
    estimate_gap,
    estimate_ratio,
)


def covers(low, high, truth):
    return (low - 1e-12 <= truth) & (truth <= high + 1e-12)


def rates_of(hits, sizes):
    sizes = np.broadcast_to(np.array(sizes, float), np.shape(hits))
    return ApproximateBounds(np.array(hits) / sizes, sizes)


def test_exact_coverage_of_a_rate():
    worst = 1
    for n in [*range(10, 61), 100, 300]:
        hits = np.arange(n + 1)
        low, high = rates_of(hits, n).bounds(0.025)
        # Coverage is least just outside the end of some interval.
        truths = np.clip(np.concatenate([low - 1e-9, high + 1e-9]), 0, 1)[:, None]
        chances = stats.binom.pmf(hits, n, truths) * covers(low, high, truths)
        worst = min(worst, chances.sum(axis=1).min())
    print(f"rate: {worst:.3f}")
    assert worst >= 0.93


@pytest.mark.parametrize("tail", [0.025, 1e-9])
@pytest.mark.parametrize("fewer", [998, 999, 1000, 1999])
def test_exact_limits_have_their_binomial_tails(fewer, tail):
    more = np.concatenate([np.arange(9000.0, 9300), np.geomspace(1, 1e9, 300).round(), [698962437]])
    low, _ = ExactBounds(more, more + fewer).bounds(tail)
    _, high = ExactBounds(np.full_like(more, fewer), more + fewer).bounds(tail)
    np.testing.assert_allclose(stats.binom.sf(more - 1, more + fewer, low), tail, rtol=1e-6)
    # Near 1, the chance differs by more than the tolerance between two neighbouring floats.
    most, least = (stats.binom.cdf(fewer, more + fewer, np.nextafter(high, end)) for end in (0, 1))
    assert (least <= tail * (1 + 1e-6)).all()
    assert (most >= tail * (1 - 1e-6)).all()


@pytest.mark.parametrize("hits", [9100, 698962437])
def test_an_exact_limit_equals_a_sum_in_high_precision(hits):
    rows = hits + 999
    (low,), _ = ExactBounds(np.array([hits], float), np.array([rows], float)).bounds(0.05)
    with mpmath.workdps(40):
        p = mpmath.mpf(low)
        tail = sum(mpmath.binomial(rows, k) * (1 - p) ** k * p ** (rows - k) for k in range(1000))
    assert float(tail) == pytest.approx(0.05, rel=1e-7)


def test_a_rates_interval_is_right_for_fractional_sizes():
    hits, misses = np.arange(9000.0, 9300), 999.18
    low, _ = ApproximateBounds(hits / (hits + misses), hits + misses).bounds(0.025)
    _, high = ApproximateBounds(misses / (hits + misses), hits + misses).bounds(0.025)
    for end in (low, 1 - high):
        np.testing.assert_allclose(stats.beta.cdf(end, hits + 0.18, 1000), 0.025, rtol=1e-6)


def test_a_rates_interval_is_inside_clopper_and_pearsons():
    for hits, (low, high) in enumerate(np.transpose(rates_of(np.arange(11), 10).bounds(0.025))):
        exact = stats.binomtest(hits, 10).proportion_ci()
        assert exact.low <= low <= hits / 10 <= high <= exact.high
        assert high - low < exact.high - exact.low


@pytest.mark.parametrize("sizes", [(10, 10), (10, 30), (25, 25), (10, 200)])
def test_exact_coverage_for_two_groups(sizes):
    hits = np.array(list(product(range(sizes[0] + 1), range(sizes[1] + 1))))
    truths = np.array(list(product(np.linspace(0.025, 0.975, 39), repeat=2)))
    first, second = (
        stats.binom.pmf(np.arange(n + 1), n, truths[:, [j]]) for j, n in enumerate(sizes)
    )
    chances = (first[:, :, None] * second[:, None, :]).reshape(len(truths), -1)
    targets = {
        estimate_gap: np.ptp(truths, axis=1),
        estimate_ratio: truths.min(axis=1) / truths.max(axis=1),
    }
    for estimate, target in targets.items():
        _, low, high = np.transpose([estimate([rates_of(row, sizes)], 0.95) for row in hits])
        coverage = (chances * covers(low, high, target[:, None])).sum(axis=1)
        print(f"{estimate.__name__} {sizes}: {coverage.min():.3f}, mean {coverage.mean():.3f}")
        assert coverage.min() >= 0.93
        assert coverage.mean() <= 0.985


@pytest.mark.parametrize("gap", [0, 0.05, 0.3])
@pytest.mark.parametrize(
    ("sizes", "n_strata"),
    [([10] * 3, 1), ([10] * 8, 1), ([10, 30, 100, 1000], 1), ([500] * 5, 1), ([10, 50], 2)],
)
def test_simulated_coverage_for_many_groups_and_strata(sizes, n_strata, gap):
    @cache
    def interval(hits):
        return estimate_gap([rates_of(row, sizes) for row in hits], 0.95)

    truths = np.full((n_strata, len(sizes)), 0.7)
    truths[0, :2] += [gap / 2, -gap / 2]
    draws = np.random.default_rng(0).binomial(sizes, truths, size=(1500, *truths.shape))
    _, low, high = np.transpose([interval(tuple(map(tuple, hits))) for hits in draws.tolist()])
    print(f"gap {gap}, {sizes} x {n_strata}: {covers(low, high, gap).mean():.3f}")
    assert covers(low, high, gap).mean() >= 0.93


@pytest.mark.parametrize("n_rows", [10, 200])
@pytest.mark.parametrize("chances", [(0.7, 0.7), (0.05, 0.5)])
def test_simulated_coverage_with_sampling_weights(n_rows, chances):
    rng = np.random.default_rng(0)
    is_heavy = rng.random((4000, n_rows)) < 0.2
    weights = np.where(is_heavy, 4.0, 1.0)  # Half of the weight is on heavy rows.
    is_hit = rng.random(is_heavy.shape) < np.where(is_heavy, chances[1], chances[0])
    counts, squares = (
        np.column_stack([(w * ~is_hit).sum(axis=1), (w * is_hit).sum(axis=1)])
        for w in (weights, weights**2)
    )
    rates = ApproximateBounds(counts[:, 1] / counts.sum(axis=1), effective_sizes(counts, squares))
    coverage = covers(*rates.bounds(0.025), np.mean(chances)).mean()
    print(f"weighted rate, {n_rows} rows, {chances}: {coverage:.3f}")
    assert coverage >= 0.93


def test_large_groups_get_the_normal_interval():
    n = 10**6
    rates = [rates_of([0.7 * n, 0.5 * n], n)]
    _, low, high = estimate_gap(rates, 0.95)
    assert [0.2 - low, high - 0.2] == pytest.approx([1.96 * np.sqrt(0.46 / n)] * 2, rel=0.01)
    _, low, high = estimate_ratio(rates, 0.95)
    assert np.log(high / low) / 2 == pytest.approx(1.96 * np.sqrt((3 / 7 + 1) / n), rel=0.01)
