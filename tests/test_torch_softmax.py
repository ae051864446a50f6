"""FBICrossEntropyLoss, and soft labels in FBILoss."""

import math
from functools import partial

import pytest

torch = pytest.importorskip("torch")

from torch.autograd import gradcheck, gradgradcheck  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from fairmargin._torch.plain import plain_losses  # noqa: E402
from fairmargin.torch import FBICrossEntropyLoss, FBILoss, fbi_loss  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
RATIOS, WEIGHT = [1.0, 4.0, 0.5, 8.0], torch.tensor([1.0, 0.0, 2.0, 0.5], dtype=torch.float64)
every_reduction = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
every_target = pytest.mark.parametrize("is_soft", [False, True])


def batch(shape=(3, 4, 2), is_soft=False, device="cpu"):
    torch.manual_seed(0)
    logits = 2 * torch.randn(shape, dtype=torch.float64)
    target = torch.randint(4, shape[:1] + shape[2:])
    target.view(-1)[1] = -100
    if is_soft:
        target = torch.randn_like(logits).softmax(1)
    return logits.to(device).requires_grad_(), target.to(device)


def with_gradient(loss, logits, *others):
    value = loss(logits, *others)
    return value, torch.autograd.grad(value.square().sum(), logits)[0]


def everything(xi=1.5, reduction="mean", **options):
    return FBICrossEntropyLoss(
        xi, reduction, class_ratios=RATIOS, weight=WEIGHT, label_smoothing=0.125, **options
    )


@every_reduction
@every_target
@pytest.mark.parametrize("shape", [(9, 4), (3, 4, 5), (2, 4, 3, 3)])
@pytest.mark.parametrize(
    "options", [{}, {"weight": WEIGHT}, {"weight": WEIGHT, "label_smoothing": 0.2}]
)
def test_xi_zero_is_pytorchs_cross_entropy(shape, is_soft, reduction, options):
    ours = FBICrossEntropyLoss(0, reduction, class_ratios=RATIOS, **options)
    theirs = torch.nn.CrossEntropyLoss(reduction=reduction, **options)
    assert_close(*(with_gradient(each, *batch(shape, is_soft)) for each in (ours, theirs)))


def test_the_factor_is_the_ratio_to_the_error():
    logits, target = batch((9, 4))
    target = target.clamp(min=0)
    entropy = torch.nn.functional.cross_entropy(logits, target, reduction="none")
    ratios = torch.tensor(RATIOS)[target]
    expected = (ratios ** (1.5 * (1 - (-entropy).exp())) * entropy).mean()
    assert_close(FBICrossEntropyLoss(1.5, class_ratios=RATIOS)(logits, target), expected)
    assert_close(FBICrossEntropyLoss(1.5)(logits, target, ratios), expected)
    one = FBICrossEntropyLoss(class_ratios=RATIOS)
    assert_close(one(logits[0], target[0]), one(logits[:1], target[:1]))


@every_reduction
@every_target
def test_every_mode_of_differentiation_agrees_with_finite_differences(reduction, is_soft):
    logits, target = batch(is_soft=is_soft)
    loss = partial(everything(reduction=reduction), target=target)
    assert "FusedLoss" in loss(logits).grad_fn.name()
    assert gradcheck(loss, logits, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(loss, logits)


@every_target
@pytest.mark.parametrize("form", ["compile", "export", "vmap"])
def test_graphs_give_the_kernels_results(form, is_soft):
    criterion, (logits, target) = everything(), batch(is_soft=is_soft)
    if form == "compile":
        traced = torch.compile(criterion, backend="aot_eager", fullgraph=True)
    elif form == "export":
        traced = torch.export.export(criterion, (logits.detach(), target)).module()
    else:
        traced = lambda *both: torch.vmap(criterion)(*(each[None] for each in both))[0]  # noqa: E731
    assert_close(*(with_gradient(each, logits, target) for each in (traced, criterion)))
    assert traced(logits, target + 4).isnan()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_huge_logits_and_half_precision(dtype):
    logits = torch.tensor([[1e4, -1e4, 0, 0]] * 2, dtype=dtype, requires_grad=True)
    with torch.autocast("cpu"):
        losses = FBICrossEntropyLoss(1, "none", class_ratios=RATIOS)(logits, torch.tensor([0, 1]))
    losses.sum().backward()
    assert_close(losses, torch.tensor([0, 8 * logits[0, 0].item()]))
    assert_close(logits.grad, torch.tensor([[0, 0, 0, 0], [4, -4, 0, 0]], dtype=dtype))


@pytest.mark.parametrize("shape", [(0, 4), (2, 4, 0), (3, 4), (2, 4, 0, 3)])
def test_a_batch_in_which_no_row_counts_gives_zero(shape):
    logits = torch.full(shape, math.nan, requires_grad=True)
    loss = everything()(logits, torch.full(shape[:1] + shape[2:], -100))
    loss.backward()
    assert loss == 0
    assert_close(logits.grad, torch.zeros(shape))


def test_bad_arguments_are_named():
    logits, target = batch((9, 4))
    for options, arguments, message in [
        ({}, (logits, target), "either ratios or class_ratios"),
        ({"class_ratios": [1, 2]}, (logits, target), "2 entries"),
        ({"class_ratios": [1, 0, 1, 1]}, (), "positive"),
        ({"weight": [-1, 1, 1, 1]}, (), "not negative"),
        ({"label_smoothing": 2}, (), "label_smoothing"),
        ({"class_ratios": RATIOS}, (logits, target.float()), "integer classes"),
        ({"class_ratios": RATIOS}, (logits, target.abs()), "class from 0 to 3"),
        ({"class_ratios": RATIOS}, (logits, logits.softmax(1)), "detach"),
        ({}, (logits, target, torch.ones(9, 4)), "a value for each row"),
    ]:
        with pytest.raises(ValueError, match=message):
            FBICrossEntropyLoss(**options)(*arguments)


@pytest.mark.parametrize("ratio", [5.0, 0.3])
def test_soft_labels_have_true_derivatives_in_the_kernel_and_without(ratio):
    logits = torch.tensor([-1e4, -2, 0.3, 0.3, 4, 1e4, 1e4], dtype=torch.float64).requires_grad_()
    target = torch.tensor([0.3, 0.9, 0.5, 0.7, 0.05, 0.2, 0.9], dtype=torch.float64)
    loss = partial(fbi_loss, target=target, reduction="none", class_ratios=(2, ratio))
    entropy = torch.nn.functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    expected = (2 ** (1 - target) * ratio**target) ** (target - logits.sigmoid()).abs() * entropy
    assert_close(loss(logits), expected)
    assert_close(plain_losses(logits, target, None, None, 1.0, (2, ratio)), expected)
    assert gradcheck(loss, logits, eps=1e-5, check_forward_ad=True)
    assert gradgradcheck(loss, logits)


@pytest.mark.cuda
@every_reduction
@every_target
@pytest.mark.parametrize("check_values", [True, False])
def test_the_gpus_kernel_gives_the_plain_results(torch_device, reduction, is_soft, check_values):
    criterion = everything(reduction=reduction, check_values=check_values).to(torch_device)
    logits, target = batch(is_soft=is_soft, device=torch_device)
    assert "FusedLoss" in criterion(logits, target).grad_fn.name()
    plain = torch.vmap(criterion)
    expected = with_gradient(lambda *both: plain(*(each[None] for each in both))[0], logits, target)
    assert_close(with_gradient(criterion, logits, target), expected)


def unchecked_losses(device):
    logits, target = batch((8, 4), device=device)
    binary = FBILoss(class_ratios=(1, 4), check_values=False)
    labels = torch.rand_like(logits)
    return logits, [(everything(check_values=False).to(device), target), (binary, labels)]


@pytest.mark.cuda
def test_without_checks_nothing_is_read_and_bad_values_give_nan(torch_device, monkeypatch):
    logits, losses = unchecked_losses(torch_device)
    for criterion, target in losses:
        with monkeypatch.context() as patch:
            for name in ("item", "numpy", "tolist", "__bool__", "__float__"):
                patch.setattr(torch.Tensor, name, None)
            good, bad = (with_gradient(criterion, logits, each) for each in (target, target + 4))
        criterion.check_values = True
        assert_close(good, with_gradient(criterion, logits, target))
        assert bad[0].isnan()
        assert bad[1].isnan().any()


@pytest.mark.cuda
def test_a_step_without_checks_replays_in_a_cuda_graph(torch_device):
    if torch_device == "cpu":
        pytest.skip("the emulator has no graphs")
    logits, losses = unchecked_losses(torch_device)
    for criterion, target in losses:
        with torch.cuda.stream(torch.cuda.Stream()):
            with_gradient(criterion, logits.detach().requires_grad_(), target)
        torch.cuda.synchronize()
        own, graph = logits.detach().clone().requires_grad_(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captured = with_gradient(criterion, own, target)
        own.data.mul_(2)
        graph.replay()
        assert_close(
            captured, with_gradient(criterion, (2 * logits).detach().requires_grad_(), target)
        )


def test_half_precision_leaves_the_ratios_and_weights_whole():
    criterion = FBICrossEntropyLoss(0.5, class_ratios=[1, 1e6], weight=[1e-8, 2e-8]).half()
    loss = criterion(torch.zeros(1, 2, dtype=torch.half), torch.tensor([1]))
    assert loss.item() == pytest.approx(1e6**0.25 * math.log(2), rel=1e-5)
