import math
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import fairmargin  # noqa: E402
from fairmargin._torch.plain import plain_losses  # noqa: E402
from fairmargin.torch import FBILoss, fbi_loss  # noqa: E402
from reference.losses import exact_terms  # noqa: E402

every_reduction = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
assert_close = torch.testing.assert_close


def batch(shape=(3, 7), dtype=torch.float64):
    rng = np.random.default_rng(0)
    arrays = rng.normal(0, 3, shape), rng.integers(2, size=shape), rng.uniform(1, 20, shape)
    logits, target, ratios = (torch.tensor(array, dtype=dtype) for array in arrays)
    return logits.requires_grad_(), target, ratios


def with_gradient(loss, logits):
    return loss, torch.autograd.grad(loss.sum(), logits)[0]


def fused(logits, target, ratios, weight=None):
    return fbi_loss(logits, target, ratios, 1.5, "none", weight=weight)


def plain(logits, target, ratios, weight=None):
    return plain_losses(logits, target, ratios, weight, 1.5, (1.0, 1.0))


@pytest.mark.parametrize("losses", [fused, plain])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-5)])
def test_matches_high_precision(losses, dtype, tolerance):
    logits, target, ratios = batch((40,), dtype)
    logits.data[:3] = torch.tensor([0.0, 30.0, -30.0])
    rows = zip(logits.tolist(), target.tolist(), ratios.tolist(), strict=True)
    exact = torch.tensor([exact_terms("fbi", *row, 1.5)[:2] for row in rows], dtype=dtype)
    results = with_gradient(losses(logits, target, ratios), logits)
    assert_close(torch.stack(results, 1), exact, rtol=tolerance, atol=0)


@pytest.mark.parametrize("losses", [fused, plain])
def test_extreme_logits_and_weightless_elements(losses):
    logits = torch.tensor([math.inf, 1e4, -1e4, -math.inf, math.nan], requires_grad=True)
    target, weight = torch.tensor([1, 1, 1, 1, -1]), torch.tensor([1, 1, 1, 1, 0])
    loss, gradient = with_gradient(losses(logits, target, torch.full((5,), 4.0), weight), logits)
    assert_close(loss, torch.tensor([0, 0, 8e4, math.inf, 0]))
    assert_close(gradient, torch.tensor([0.0, 0, -8, -8, 0]))


@every_reduction
def test_xi_zero_is_bce_with_logits(reduction):
    logits, target, ratios = batch()
    weight = ratios / 3
    ours = FBILoss(0, reduction)(logits, target, ratios, weight=weight)
    theirs = torch.nn.BCEWithLogitsLoss(weight, reduction=reduction)(logits, target)
    assert_close(with_gradient(ours, logits), with_gradient(theirs, logits), rtol=1e-10, atol=0)


@every_reduction
def test_gradcheck(reduction):
    logits, target, ratios = batch((2, 3))

    def loss(x):
        return fbi_loss(x, target, ratios, 0.7, reduction, weight=ratios / 5)

    assert torch.autograd.gradcheck(loss, logits, check_batched_grad=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(loss, logits)


def test_class_ratios_stand_for_per_element_ones():
    logits, target, _ = batch()
    criterion = pickle.loads(pickle.dumps(FBILoss(class_ratios=(2, 9))))
    expected = fbi_loss(logits, target, 2 + 7 * target)
    assert_close(
        with_gradient(criterion(logits, target.bool()), logits), with_gradient(expected, logits)
    )
    assert_close(plain_losses(logits, target, None, None, 1.0, (2.0, 9.0)).mean(), expected)


def test_a_retained_graph_can_be_used_again():
    logits, target, ratios = batch()
    loss = fbi_loss(logits, target, ratios)
    loss.backward(retain_graph=True)
    once = logits.grad.clone()
    (3 * loss).backward(retain_graph=True)
    loss.backward()
    assert_close(logits.grad, 5 * once)


def test_the_kernels_gradient_becomes_grad_without_a_copy():
    logits, target, ratios = (
        tensor.detach().contiguous(memory_format=torch.channels_last)
        for tensor in batch((2, 3, 4, 5), torch.float32)
    )
    loss = fbi_loss(logits.requires_grad_(), target, ratios)
    address = loss.grad_fn.gradient.data_ptr()
    loss.backward()
    assert logits.grad.data_ptr() == address
    flat = batch((2, 3, 4, 5), torch.float32)
    assert_close(
        logits.grad,
        with_gradient(fbi_loss(*flat), flat[0])[1],
    )


def test_autocast():
    features, target, ratios = batch((8, 8), torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        logits = features @ torch.eye(8)
        loss = fbi_loss(logits, target.bfloat16(), ratios)
    assert (logits.dtype, loss.dtype) == (torch.bfloat16, torch.float32)
    assert loss == fbi_loss(logits.float(), target, ratios)
    loss.backward()
    assert features.grad.isfinite().all()


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_compiles_as_one_graph(reduction):
    logits, target, ratios = batch(dtype=torch.float32)
    criterion = FBILoss(1.5, reduction)

    def loss(x):
        return 2 * criterion(x.T, target.T, ratios.T)

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert_close(with_gradient(compiled(logits), logits), with_gradient(loss(logits), logits))


def test_per_sample_gradients():
    logits, target, ratios = batch((5,))
    gradients = torch.func.vmap(torch.func.grad(fbi_loss))(logits, target, ratios)
    assert_close(gradients, with_gradient(fbi_loss(logits, target, ratios, 1, "sum"), logits)[1])


def test_a_device_without_the_kernel():
    loss = fbi_loss(*(tensor.to("meta") for tensor in batch()))
    assert (loss.device.type, loss.shape) == ("meta", ())


def test_empty_and_scalar_batches():
    assert fbi_loss(*batch((0, 3))) == 0
    logits, target, ratios = batch(())
    assert with_gradient(fbi_loss(logits, target, ratios), logits)[1].shape == ()


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [(0, math.nan, "NaN"), (1, 1.5, "0 or 1"), (2, 0.0, "positive"), (3, -1.0, "weights")],
)
def test_bad_values_are_refused_or_give_nan(position, value, message):
    tensors = [*batch((4,)), torch.ones(4)]
    tensors[position].data[2] = value
    with pytest.raises(ValueError, match=message):
        fused(*tensors)
    assert plain(*tensors).isnan().tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": torch.zeros(2, 1)}, "nothing is broadcast"),
        ({"input": torch.zeros(2, dtype=torch.int64)}, "floating-point"),
        ({"ratios": None}, "either"),
        ({"class_ratios": (1, 2)}, "either"),
        ({"ratios": None, "class_ratios": (1, 0)}, "two positive"),
        ({"ratios": np.ones(2)}, "tensor"),
        ({"ratios": torch.ones(2, requires_grad=True)}, "detach"),
        ({"ratios": torch.ones(2, device="meta")}, "is on meta"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    arguments = {"input": torch.zeros(2), "target": torch.ones(2), "ratios": torch.ones(2)}
    with pytest.raises(ValueError, match=message):
        fbi_loss(**{**arguments, **change})


def test_no_private_name_of_pytorch_is_used():
    """`Module._apply` is overridden, since nothing public tells a module of a cast."""
    package = Path(fairmargin.__file__).parent
    for path in [package / "torch.py", *package.glob("_torch/*.py")]:
        pattern = r"\b(?:torch|forward_ad|proxy_tensor)(?:\.\w+)*\._[a-zA-Z]\w*|\._buffers"
        assert not re.findall(pattern, path.read_text()), path.name
