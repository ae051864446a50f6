"""RulePenalty: its step against a projection by a solver, and whole trainings against counts."""

import copy

import numpy as np
import pytest
from scipy.optimize import minimize

torch = pytest.importorskip("torch")

from torch.testing import assert_close  # noqa: E402

from fairmargin import FairnessWarning  # noqa: E402
from fairmargin._torch import multipliers  # noqa: E402
from fairmargin.metrics import fairness_report  # noqa: E402
from fairmargin.rules import EachGroup, MaxGap, MinRatio, Overall  # noqa: E402
from fairmargin.torch import RulePenalty  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
SELECTION, TPR, FPR = "selection_rate", "true_positive_rate", "false_positive_rate"
RULES = [MaxGap(TPR, 0.01), MinRatio(SELECTION, 0.9), Overall(SELECTION, at_most=0.3)]


def rows(count=200, seed=0):
    """The first two columns predict the label, and the last two hint at the three groups."""
    torch.manual_seed(seed)
    groups = torch.randint(3, (count,))
    X = torch.randn(count, 4)
    X[:, 0] += 0.7 * (groups - 1)
    X[:, 2:] += 3 * torch.eye(3)[groups, :2]
    return X, (X[:, 0] + X[:, 1] + torch.randn(count) > 0).float(), groups


def batch(seed=0):
    X, y, groups = rows(seed=seed)
    return X[:, 0].clone().requires_grad_(), y, groups


def after_steps(penalty, call=None):
    for seed in range(3):
        logits, *others = batch(seed)
        value = (penalty if call is None else call)(logits, *others)
        value.backward()
    return value.detach(), logits.grad, penalty.multipliers


@pytest.mark.parametrize("limits", [(0.1, 0, 0, 1), (1, 0.8, 0, 1), (0.2, 0.5, 0.45, 0.9)])
def test_a_step_is_the_distance_from_the_nearest_rates_within_the_limits(limits, monkeypatch):
    monkeypatch.setattr(multipliers, "_MARGIN", 0.0)
    monkeypatch.setattr(multipliers, "_ROWS_FOR_HALF_STEP", 0.0)
    gap, ratio, low, high = limits
    rates, shares, before = np.array([[0.2, 0.45, 0.8], [0.2, 0.5, 0.3], [-0.01, 0.0, 0.01]])
    steps = 0.5 * (shares + np.abs(before))
    aim = rates + before / steps
    nearest = minimize(
        lambda r: steps @ np.square(r - aim),
        np.full(3, 0.5),
        bounds=[(low, high)] * 3,
        constraints={
            "type": "ineq",
            "fun": lambda r: np.ravel(
                [gap - np.subtract.outer(r, r), np.subtract.outer(r, ratio * r)]
            ),
        },
        tol=1e-12,
    ).x
    arrays = [
        torch.tensor([list(each)], dtype=torch.float32)
        for each in (before, rates, shares, [1] * 3, limits)
    ]
    moved = multipliers.moved_multipliers(*arrays, torch.tensor(0.5))[0]
    np.testing.assert_allclose(moved, steps * (aim - nearest), atol=1.5e-3)
    assert moved.abs().max() > 0.02


@pytest.mark.parametrize(
    ("rules", "loosened"),
    [
        ([MaxGap(SELECTION, 0.05)], [MaxGap(SELECTION, 0.06)]),
        ([MaxGap(TPR, 0.05), MaxGap(FPR, 0.05)], [MaxGap(TPR, 0.06), MaxGap(FPR, 0.06)]),
        ([EachGroup(TPR, at_least=0.9)], [EachGroup(TPR, at_least=0.89)]),
        (
            [MinRatio(SELECTION, 0.8), Overall(SELECTION, at_most=0.35)],
            [MinRatio(SELECTION, 0.79), Overall(SELECTION, at_most=0.36)],
        ),
    ],
)
def test_training_ends_within_a_point_of_the_rules(rules, loosened):
    X, y, groups = rows(4000)
    network, penalty = torch.nn.Linear(4, 1), RulePenalty(rules, n_groups=3)
    optimizer = torch.optim.Adam(network.parameters(), 0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 480)
    for _ in range(60):
        for part in torch.randperm(4000).split(500):
            optimizer.zero_grad()
            logits = network(X[part])
            loss = torch.nn.functional.binary_cross_entropy_with_logits(logits[:, 0], y[part])
            (loss + penalty(logits, y[part], groups[part])).backward()
            optimizer.step()
            schedule.step()

    def report(selected, judged):
        return fairness_report(
            y.numpy() > 0, selected.numpy(), sensitive_features=groups.numpy(), rules=judged
        )

    selected = network(X)[:, 0] > 0
    assert not report(X[:, 0] + X[:, 1] > 0, loosened).meets_rules
    assert report(selected, loosened).meets_rules
    assert (selected == y).float().mean() > 0.72


def test_a_rule_that_holds_adds_nothing():
    penalty = RulePenalty(MaxGap(SELECTION, 0.9), 3)
    assert not any(each.any() for each in after_steps(penalty))


def test_the_state_is_saved_and_only_training_moves_it():
    penalty, restored = RulePenalty(RULES, 3), RulePenalty(RULES, 3)
    after_steps(penalty)
    saved = copy.deepcopy(penalty.state_dict())
    assert saved["multipliers"].any()
    logits, y, groups = batch()
    with torch.no_grad():
        penalty(logits, y, groups)
    penalty(logits * np.nan, y, groups)
    assert penalty(logits[:0], y[:0], groups[:0]) == 0
    penalty.eval()(logits, y, groups)
    assert_close(penalty.state_dict(), saved)
    restored.load_state_dict(saved)
    assert_close(after_steps(restored), after_steps(penalty.train()))


def test_a_batch_may_lack_groups_and_labels():
    penalty, (logits, y, groups) = RulePenalty(RULES, 5), batch()
    for kept in (groups == 0, y == 0, groups >= 0, groups == 2):
        gradient = torch.autograd.grad(penalty(logits[kept], y[kept], groups[kept]), logits)[0]
        assert gradient.isfinite().all()
    assert gradient.any()
    assert not penalty.multipliers[:, 3:].any()


def test_autocast_and_half_precision_leave_the_state_in_float32():
    plain, halved = RulePenalty(RULES, 3), RulePenalty(RULES, 3).half()

    def under_autocast(logits, *others):
        with torch.autocast("cpu"):
            return halved(logits.bfloat16(), *others)

    found, expected = after_steps(halved, under_autocast), after_steps(plain)
    assert_close(found, expected, rtol=0.02, atol=1e-3)
    assert torch.equal(found[2], expected[2])


def test_it_compiles_to_one_graph_in_which_bad_values_give_nan():
    penalty = RulePenalty(RULES, 3)
    compiled = torch.compile(penalty, backend="aot_eager", fullgraph=True)
    assert_close(after_steps(penalty, compiled), after_steps(RulePenalty(RULES, 3)))
    (logits, y, groups), before = batch(), penalty.multipliers.clone()
    assert compiled(logits, y, groups + 1).isnan()
    assert torch.equal(penalty.multipliers, before)


def test_it_reads_no_value_off_a_device():
    """Tensors on the meta device have none, and raise if one is asked for."""
    logits, y, groups = (each.detach().to("meta") for each in batch())
    RulePenalty(RULES, 3).to("meta")(logits.requires_grad_(), y, groups).backward()
    assert logits.grad.shape == logits.shape


def test_bad_arguments_are_named():
    logits, y, groups = batch()
    for arguments, message in [
        ((logits, y, groups - 1), "codes from 0 to 2"),
        ((logits, 2 * y - 1, groups), "from 0 to 1"),
        ((logits, y, groups.float()), "integer codes"),
        ((logits[:, None].expand(-1, 2), y, groups), "softmax"),
        ((logits, y, groups.numpy()), "tensor"),
        ((logits.to("meta"), y, groups), "Move it"),
    ]:
        with pytest.raises(ValueError, match=message):
            RulePenalty(RULES, 3)(*arguments)
    for arguments, message in [
        (([], 2), "at least one"),
        ((RULES, 1), "at least 2"),
        (([0.1], 2), "MaxGap"),
    ]:
        with pytest.raises(ValueError, match=message):
            RulePenalty(*arguments)


def test_smoothed_labels_leave_the_rates_as_they_are():
    y, groups = (torch.arange(2000) % 20 == 0).float(), torch.arange(2000) // 1000
    penalty = RulePenalty(EachGroup(TPR, at_least=0.8), 2)
    penalty(2 * y - 1, 0.9 * y + 0.05, groups)
    assert not penalty.multipliers.any()  # A perfect classifier keeps the floor.


def test_a_rare_group_is_not_forgotten_between_its_batches():
    penalty = RulePenalty(MaxGap(SELECTION, 0.1), 2)
    logits, y = torch.tensor([2.0, -2.0]), torch.ones(2)
    penalty(logits, y, torch.tensor([0, 1]))
    for _ in range(50):
        penalty(logits[:1], y[:1], torch.tensor([0]))
    assert penalty.counts[0, 0].tolist() == pytest.approx([10 * (1 - 0.9**51), 1], rel=1e-4)


def test_probabilities_in_place_of_logits_are_noticed():
    penalty, y = RulePenalty(MaxGap(SELECTION, 0.1), 2), torch.tensor([0, 1])
    for _ in range(199):
        penalty(torch.tensor([0.2, 0.9]), y, y)
    with pytest.warns(FairnessWarning, match="before the sigmoid"):
        penalty(torch.tensor([0.2, 0.9]), y, y)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_the_default_dtype_changes_nothing(dtype):
    def trained():
        penalty = RulePenalty(RULES, 3)
        return [penalty(*each) for each in batches], penalty.state_dict()

    batches = [batch(seed) for seed in range(3)]
    expected = trained()
    torch.set_default_dtype(dtype)
    try:
        assert_close(trained(), expected, rtol=0, atol=0)
    finally:
        torch.set_default_dtype(torch.float32)


def test_one_batch_is_counted_past_2_to_the_24():
    count = 2**24 + 2**10
    logits = torch.ones(count)
    logits[:2] = -1
    penalty, ones = RulePenalty(Overall(SELECTION, at_most=0.5), 1), torch.ones(1).expand(count)
    penalty(logits, ones, torch.zeros(1, dtype=torch.long).expand(count))
    assert penalty.counts.flatten().tolist() == [count, count - 2, count]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_counts_over_many_batches_are_a_geometric_sum(dtype):
    """They pass float16's largest number, and 2^24 where a checkpoint starts them."""
    penalty = RulePenalty(Overall(SELECTION, at_most=0.5), 1).to(dtype)
    start, each = torch.tensor([4e7, 1e7, 4e7]), torch.tensor([70_001, 30_001, 70_001])
    penalty.counts[:, 0, 0] = start
    logits = torch.where(torch.arange(70_001) < 30_001, 1, -1).to(dtype)
    for _ in range(30):
        penalty(logits, logits > 0, torch.zeros(70_001, dtype=torch.uint8))
    expected = 0.9**30 * start + 10 * (1 - 0.9**30) * each
    assert_close(penalty.counts.flatten(), expected, rtol=2e-6, atol=0)


@pytest.mark.filterwarnings("error")
def test_empty_batches_are_not_taken_for_probabilities():
    penalty, empty = RulePenalty(RULES, 3).eval(), [each[:0] for each in batch()]
    for _ in range(200):
        penalty(*empty)
