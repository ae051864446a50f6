import numpy as np
import pytest

from fairmargin import FairnessWarning
from fairmargin.selection import BestWithinGap, FairestNearBest

nan = np.nan


def results(scores, *gaps):
    """With negative gaps, as `fairness_scorer` gives them."""
    columns = {f"split{fold}_test_gap": -np.array(gap) for fold, gap in enumerate(gaps)}
    return columns | {f"split{fold}_test_score": np.array(scores) for fold in range(len(gaps))}


TABLE = results([0.80, 0.72, 0.71, 0.75, 0.74], [0.20, 0.02, 0.00, 0.05, 0.05])


@pytest.mark.parametrize(
    ("rule", "index"),
    [
        (FairestNearBest(), 1),
        (FairestNearBest(0.92), 3),
        (FairestNearBest(1), 0),
        (BestWithinGap(0.05), 3),
        (BestWithinGap(0), 2),
        (BestWithinGap(1), 0),
    ],
)
def test_choices(rule, index):
    assert rule(TABLE) == index


def test_negative_scores_keep_the_best_candidate_eligible():
    assert FairestNearBest()(results([-1.0, -1.05, -1.2], [0.3, 0.2, 0.1])) == 1


@pytest.mark.parametrize("rule", [FairestNearBest(), BestWithinGap(0.12)])
def test_an_undefined_gap_never_counts_as_zero(rule):
    table = results([0.9, 0.8, 0.85, nan], [nan] * 4, [nan, 0.1, 0.15, 0], [0, 0.1, 0.15, 0])
    assert rule(table) == 1


def test_a_missed_bound_warns_and_takes_the_smallest_gap():
    with pytest.warns(FairnessWarning, match=r"smallest gap, 0\.1,"):
        assert BestWithinGap(0.01)(results([0.9, 0.8], [0.2, 0.1])) == 1


def test_a_missing_metric_is_named():
    with pytest.raises(ValueError, match="no metric 'deo'"):
        FairestNearBest(gap="deo")(TABLE)
