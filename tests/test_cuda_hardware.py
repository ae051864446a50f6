"""What the emulator cannot show: blocks and threads that really overlap, graphs, and the driver."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel

from devices import IS_EMULATED
from fairmargin import FairSVC
from fairmargin.rules import MaxGap
from problems import base
from reference import constraint_spread, primal_objective

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(IS_EMULATED, reason="needs a real GPU")]


def fit(X, y, groups, **parameters):
    model = FairSVC(**{"device": "cuda", "epsilon": 0.0, **parameters})
    return model.fit(X, y, sensitive_features=groups)


def scores_of(model, X):
    blocks = np.array_split(X, 1 + len(X) // 2000)
    gram = (rbf_kernel(rows, model.support_vectors_, gamma=model.gamma_) for rows in blocks)
    return np.concatenate([block @ model.dual_coef_[0] for block in gram]) + model.intercept_


@pytest.mark.parametrize(("columns", "density"), [(10, 1.0), (150, 1.0), (300, 0.05)])
def test_a_large_fit_repeats_and_is_as_good_as_its_certificate(columns, density):
    X, y, groups = base(30_011, columns)
    X *= np.random.default_rng(0).random(X.shape) < density
    model, again, on_cpu = (fit(X, y, groups, device=name) for name in ("cuda", "cuda", "cpu"))
    assert model.status_ == "optimal"
    assert_array_equal(again.dual_coef_, model.dual_coef_)
    scores = scores_of(model, X)
    assert_allclose(model.decision_function(X), scores, atol=1e-9)
    assert constraint_spread(scores, y, groups, "equal_opportunity") <= 5e-5
    squared_norm = model.dual_coef_[0] @ (scores[model.support_] - model.intercept_)
    objective = primal_objective(scores, squared_norm, y, C=1)
    assert abs(model.objective_ - objective) <= model.duality_gap_ <= model.tol * objective
    assert abs(objective - on_cpu.objective_) <= model.duality_gap_ + on_cpu.duality_gap_


def test_threads_that_share_the_gpu_get_their_own_results():
    problems = [base(rows, 12) for rows in range(3000, 3008)]
    shared = fit(*problems[0])

    def results(problem):
        return fit(*problem).decision_function(problem[0]), shared.decision_function(problem[0])

    with ThreadPoolExecutor(4) as pool:
        for together, alone in zip(
            pool.map(results, problems), map(results, problems), strict=True
        ):
            assert_array_equal(together, alone)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_after_a_fit_is_told_why_it_has_no_gpu():
    fit(*base())
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        pytest.raises(RuntimeError, match="forked"),
    ):
        pool.submit(fit, *base()).result(timeout=60)


def test_a_full_gpu_gives_a_memory_error_and_then_works_again():
    cupy = pytest.importorskip("cupy")
    problem = base(50_000, 1000)
    expected = fit(*base()).dual_coef_
    ballast = cupy.cuda.Memory(cupy.cuda.Device().mem_info[0] - 2**26)
    with pytest.raises(MemoryError, match="GPU has too little free memory"):
        fit(*problem)
    del ballast
    assert_array_equal(fit(*base()).dual_coef_, expected)


def batches(count):
    import torch

    generator = torch.Generator().manual_seed(0)
    for _ in range(count):
        groups = torch.randint(3, (512,), generator=generator)
        logits = torch.randn(512, generator=generator) + groups
        yield logits, (torch.rand(512, generator=generator) < 0.5).float(), groups


@pytest.mark.parametrize("in_graph", [False, True])
def test_the_rule_penalty_follows_the_cpus_and_never_waits(torch_device, in_graph):
    import torch

    from fairmargin.torch import RulePenalty

    def training_step(device):
        penalty = RulePenalty([MaxGap("selection_rate", 0.05)], n_groups=3).to(device)
        bias = torch.zeros((), device=device, requires_grad=True)
        optimizer = torch.optim.SGD([bias], lr=0.01)

        def step(logits, target, groups):
            optimizer.zero_grad()
            penalty(logits + bias * groups, target, groups).backward()
            optimizer.step()

        return step, (bias, penalty.multipliers)

    (on_cpu, expected), (on_gpu, state) = training_step("cpu"), training_step(torch_device)
    first, *later = batches(20)
    held = [tensor.to(torch_device) for tensor in first]
    torch.cuda.synchronize()
    on_cpu(*first)
    with torch.cuda.stream(torch.cuda.Stream()):
        on_gpu(*held)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    if in_graph:
        with torch.cuda.graph(graph):  # It refuses any wait.
            on_gpu(*held)
    for batch in later:
        on_cpu(*batch)
        for tensor, values in zip(held, batch, strict=True):
            tensor.copy_(values)
        graph.replay() if in_graph else on_gpu(*held)
    assert expected[0] < 0
    torch.testing.assert_close(state, expected, check_device=False, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_the_losses_are_float32_under_autocast(torch_device, half):
    import torch
    from torch.nn import functional

    from fairmargin.torch import FBICrossEntropyLoss, FBILoss

    torch.manual_seed(0)
    layer = torch.nn.Linear(8, 5).to(torch_device)
    features, classes = torch.randn(300, 8).to(torch_device), torch.arange(300).to(torch_device) % 5
    # With xi = 0 they are PyTorch's own cross-entropies.
    for ours, theirs, target in [
        (FBICrossEntropyLoss(0, class_ratios=[2] * 5), functional.cross_entropy, classes),
        (
            FBILoss(0, class_ratios=(1, 2)),
            functional.binary_cross_entropy_with_logits,
            functional.one_hot(classes).float(),
        ),
    ]:
        with torch.autocast("cuda", getattr(torch, half)):
            logits = layer(features)
            losses = ours(logits, target), theirs(logits.float(), target)
        torch.testing.assert_close(*losses)
        slopes = [torch.autograd.grad(loss, logits)[0] for loss in losses]
        torch.testing.assert_close(*slopes)
