"""Every way to differentiate the PyTorch loss gives the derivative or raises, however it is run."""

import io
import math
import re
from functools import partial
from itertools import product
from pathlib import Path
from unittest.mock import Mock

import pytest

torch = pytest.importorskip("torch")

from torch import func  # noqa: E402
from torch.autograd import forward_ad, functional  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from fairmargin._torch import fused  # noqa: E402
from fairmargin.torch import FBILoss, fbi_loss  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)
assert_close = partial(torch.testing.assert_close, rtol=1e-9, atol=1e-12)

XI = 1.5
NAMES = ("logits", "target", "ratios", "weight")


def batch(copies=1):
    rows = [[0.3, -1, 2, 0, -4], [1, 1, 0, 0, 1], [4, 2, 1, 9, 0.5], [1, 0, 2, 0.5, 3]]
    return tuple(torch.tensor(row * copies, dtype=torch.float64) for row in rows)


def definition(logits, target, ratios, weight, reduction="mean", xi=XI):
    p = 1 / (1 + (-logits).exp())
    entropy = -target * p.log() - (1 - target) * (1 - p).log()
    losses = weight * (xi * (target - p).abs() * ratios.log()).exp() * entropy
    return losses if reduction == "none" else getattr(losses, reduction)()


class Loss(torch.nn.Module):
    def __init__(self, reduction="mean"):
        super().__init__()
        self.criterion = FBILoss(XI, reduction)

    def forward(self, logits, target, ratios, weight):
        return self.criterion(logits, target, ratios, weight=weight)


def of_one(loss, name="logits", inputs=None):
    """Return a scalar function of one input, and that input. The square varies what flows back."""
    inputs, position = inputs or batch(), NAMES.index(name)

    def scalar(x):
        value = loss(*inputs[:position], x, *inputs[position + 1 :])
        return (value + value * value).sum()

    return scalar, inputs[position].clone()


def direction(x):
    return torch.arange(1, x.numel() + 1, dtype=x.dtype).cos()


def backward(f, x):
    f(x.requires_grad_()).backward()
    return x.grad


def gradient(f, x):
    return torch.autograd.grad(f(x), x, create_graph=True)[0]


def gradient_penalty(f, x):
    return backward(lambda x: f(x) + gradient(f, x).square().sum(), x)


def third(f, x):
    return backward(lambda x: gradient(lambda x: gradient(f, x).square().sum(), x).sum(), x)


def dual(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, direction(x)))).tangent


def batched_gradients(f, x):
    return torch.autograd.grad(f(x.requires_grad_()), x, direction(x), is_grads_batched=True)[0]


AUTOGRAD = {
    "backward": backward,
    "is_grads_batched": batched_gradients,
    "jacobian": partial(functional.jacobian, vectorize=True),
    "vjp": lambda f, x: functional.vjp(f, x)[1],
}
DOUBLE_BACKWARD = {
    "gradient_penalty": gradient_penalty,
    "third": third,
    "hessian": functional.hessian,
    "batched_hessian": partial(functional.hessian, vectorize=True),
    "hvp": lambda f, x: functional.hvp(f, x, direction(x))[1],
    "vhp": lambda f, x: functional.vhp(f, x, direction(x))[1],
    "jvp": lambda f, x: functional.jvp(f, x, direction(x))[1],
}
FORWARD = {
    "dual": dual,
    "dual_over_backward": lambda f, x: dual(partial(gradient, f), x.requires_grad_()),
    "forward_jacobian": partial(functional.jacobian, vectorize=True, strategy="forward-mode"),
}
TRANSFORMS = {
    "func.grad": lambda f, x: func.grad(f)(x),
    "func.jvp": lambda f, x: func.jvp(f, (x,), (direction(x),))[1],
    "func.vjp": lambda f, x: func.vjp(f, x)[1](x.new_ones(()))[0],
    "func.jacrev": lambda f, x: func.jacrev(f)(x),
    "func.jacfwd": lambda f, x: func.jacfwd(f)(x),
    "func.hessian": lambda f, x: func.hessian(f)(x),
    "func.grad_of_grad": lambda f, x: func.grad(lambda x: func.grad(f)(x).square().sum())(x),
    "func.vmap_of_grad": lambda f, x: func.vmap(func.grad(f))(torch.stack([x, x])),
    "func.grad_of_vmap": lambda f, x: func.grad(lambda x: func.vmap(f)(x).sum())(x[None]),
}
WAYS = AUTOGRAD | DOUBLE_BACKWARD | FORWARD | TRANSFORMS


def saved_and_loaded(loss):
    torch.export.save(torch.export.export(loss, batch()), file := io.BytesIO())
    file.seek(0)
    return torch.export.load(file).module()


def examples():
    """Other values than those of the test, which a graph must not have kept."""
    return tuple(tensor.flip(0) for tensor in batch())


FORMS = {
    "eager": lambda loss: loss,
    "export": lambda loss: torch.export.export(loss, examples(), strict=False).module(),
    "strict": lambda loss: torch.export.export(loss, examples(), strict=True).module(),
    "decomposed": lambda loss: torch.export.export(loss, examples()).run_decompositions().module(),
    "loaded": saved_and_loaded,
    "jit.trace": lambda loss: torch.jit.trace(loss, examples()),
    "make_fx": lambda loss: make_fx(loss)(*examples()),
    "symbolic": lambda loss: make_fx(loss, tracing_mode="symbolic")(*examples()),
    "pre_dispatch": lambda loss: make_fx(loss, pre_dispatch=True)(*examples()),
}


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    """Past its limit of recompilations, PyTorch would run a function eagerly."""
    yield
    torch.compiler.reset()


def expected(way, name="logits", reduction="mean", inputs=None):
    return way(*of_one(partial(definition, reduction=reduction), name, inputs))


def check(ways, loss, name="logits", reduction="mean", refusal=None):
    """Each way gives the derivative or, if `refusal` is given, may raise with that message."""
    for label, way in ways.items():
        try:
            result = way(*of_one(loss, name))
        except (RuntimeError, ValueError) as error:
            if refusal is None or not re.search(refusal, str(error)):
                raise
        else:
            want = expected(way, name, reduction)
            assert_close(result, want, msg=f"{label} in {name}: {result}, not {want}")


def pick(*labels):
    return {label: WAYS[label] for label in labels}


@pytest.mark.parametrize(
    ("form", "reduction"),
    [*[(form, "mean") for form in FORMS], *product(["eager", "export"], ["sum", "none"])],
)
def test_derivatives_in_the_logits(form, reduction):
    refusal = "TorchScript" if form == "jit.trace" else None
    loss = FORMS[form](Loss(reduction))
    check(pick("backward", "hessian", "dual", "func.grad"), loss, reduction=reduction)
    check(WAYS, loss, reduction=reduction, refusal=refusal)


@pytest.mark.parametrize("form", ["eager", "export", "jit.trace"])
def test_derivatives_in_the_other_tensors(form):
    loss = FORMS[form](Loss())
    refusal = "detach it" if form == "eager" else None
    for name in NAMES[1:]:
        check(pick("dual", "func.jvp"), loss, name)
        check(pick("backward", "hessian", "func.hessian"), loss, name, refusal=refusal)


@pytest.mark.parametrize("position", [1, 2, 3])
def test_a_gradient_varies_with_the_other_tensors(position):
    def mixed(loss):
        return func.jacfwd(func.grad(loss), position)(*batch())

    assert_close(mixed(Loss()), mixed(definition))


def test_derivatives_in_the_target_of_saturated_logits():
    logits, target = torch.tensor([-5e3, 5e3]).double(), torch.ones(2).double()
    loss = partial(fbi_loss, logits, ratios=4 * target, reduction="sum")
    # The loss is 4^y * 5000 y for the first, and 4^|y - 1| * 5000 (1 - y) for the second.
    want = torch.tensor([2e4 * (1 + math.log(4)), -5e3], dtype=torch.float64)
    assert_close(func.jacfwd(loss)(target), want)


@pytest.mark.parametrize("label", ["func.grad", "func.jvp", "func.hessian", "hessian"])
def test_weightless_elements_are_not_read(label):
    logits, target, ratios, weight = batch()
    weight[:4] = 0
    want = expected(WAYS[label], inputs=(logits, target, ratios, weight))
    logits[0], logits[1], target[2], ratios[3] = math.nan, -math.inf, math.nan, 0
    assert_close(WAYS[label](*of_one(Loss(), inputs=(logits, target, ratios, weight))), want)


def test_a_tangent_of_the_factor_that_multiplies_the_loss():
    logits, *constants = batch()
    one = logits.new_ones(())
    with forward_ad.dual_level():
        loss = Loss()(logits.requires_grad_(), *constants)
        (result,) = torch.autograd.grad(loss, logits, forward_ad.make_dual(one, 3 * one))
        assert_close(forward_ad.unpack_dual(result).tangent, 3 * func.grad(definition)(*batch()))


@pytest.mark.parametrize("form", ["eager", "export"])
def test_checkpointing(form):
    loss = FORMS[form](Loss())
    recomputed = partial(checkpoint, loss, use_reentrant=False)
    check(AUTOGRAD | DOUBLE_BACKWARD, recomputed)
    check(FORWARD, recomputed, refusal="jvp")  # PyTorch 2.4's checkpoint has no forward mode.
    check(pick("backward"), partial(checkpoint, loss, use_reentrant=True))


@pytest.mark.parametrize("form", ["eager", "export"])
def test_autocast(form):
    loss = FORMS[form](Loss())
    with torch.autocast("cpu", torch.bfloat16):
        check(pick("backward", "hessian", "dual", "func.hessian"), loss)


@pytest.mark.parametrize("label", ["backward", "gradient_penalty", "func.grad"])
def test_a_derivative_recorded_by_make_fx(label):
    f, x = of_one(Loss())
    graph = make_fx(lambda x: WAYS[label](f, x.clone()))(x + 1)
    assert_close(graph(x), expected(WAYS[label]))


def test_a_gradient_recorded_by_make_fx_is_differentiable():
    f, x = of_one(Loss())
    graph = make_fx(lambda x: gradient(f, x))((x + 1).requires_grad_())
    assert_close(functional.jacobian(graph, x), expected(functional.hessian))


def test_the_operators_gradient_is_differentiable():
    def slopes(logits):
        return torch.ops.fairmargin.fbi_loss(logits, *batch()[1:], XI, 1.0, 1.0, "mean")[1]

    want = func.hessian(definition)(*batch())
    assert_close(functional.jacobian(slopes, batch()[0]), want)
    assert_close(func.jacfwd(slopes)(batch()[0]), want)


@pytest.mark.parametrize(
    ("label", "name", "backend"),
    [
        ("func.jvp", "logits", "aot_eager"),
        ("func.grad", "logits", "aot_eager"),
        ("func.vmap_of_grad", "logits", "eager"),
        ("func.hessian", "logits", "eager"),
        ("dual", "logits", "eager"),
        ("dual", "target", "eager"),
    ],
)
def test_a_derivative_inside_a_compiled_function(label, name, backend):
    (f, x), way = of_one(Loss(), name), WAYS[label]
    compiled = torch.compile(lambda x: way(f, x), backend=backend, fullgraph=True)
    assert_close(compiled(x), expected(way, name))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_derivatives_of_a_compiled_function(backend):
    loss = torch.compile(Loss(), backend=backend, fullgraph=True)
    check(AUTOGRAD, loss)
    refusal = None if backend == "eager" else "double backward|donated buffers"
    check(DOUBLE_BACKWARD, loss, refusal=refusal)


def test_a_tangent_made_outside_a_compiled_function():
    def blind(graph, _):
        """Like Inductor, whose own kernels drop tangents."""
        return lambda *inputs: [output.detach() for output in graph(*inputs)]

    compiled = torch.compile(Loss(), backend=blind)
    compiled(*batch())
    check(pick("dual"), compiled, refusal="Make dual tensors inside")


def test_a_compiled_gradient_never_passes_for_a_constant():
    logits, *constants = batch()
    loss = torch.compile(Loss(), backend="aot_eager", fullgraph=True)
    with pytest.raises(RuntimeError, match=r"double backward|donated buffers"):
        gradient_penalty(lambda x: loss(x, *constants), logits)


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled_training_runs_the_kernel_once_a_step(dynamic, monkeypatch):
    monkeypatch.setattr(fused, "evaluate", kernel := Mock(wraps=fused.evaluate))
    monkeypatch.setattr(fused, "plain_losses", None)
    criterion = FBILoss(XI, class_ratios=(1, 4))
    loss = torch.compile(criterion, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    for copies in (1, 2) if dynamic else (1, 1):
        logits, target, _, weight = batch(copies)
        want = func.grad(definition)(logits, target, 1 + 3 * target, weight)
        assert_close(backward(partial(loss, target=target, weight=weight), logits), want)
    assert kernel.call_count == 2


def test_the_operator_keeps_its_schema_and_pytorchs_rules():
    operator = torch.ops.fairmargin.fbi_loss.default
    assert str(operator._schema) == (
        "fairmargin::fbi_loss(Tensor logits, Tensor target, Tensor? ratios, Tensor? weight, "
        "float xi, float negative_ratio, float positive_ratio, str reduction) -> (Tensor, Tensor)"
    )
    logits, *constants = batch()
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    arguments = (logits.requires_grad_(), *constants, XI, 1.0, 1.0, "mean")
    torch.library.opcheck(operator, arguments, test_utils=checks)


def test_tensors_made_in_inference_mode():
    loss = FORMS["export"](Loss())
    with torch.inference_mode():
        inputs = batch()
        assert_close(loss(*inputs), definition(*batch()))
    assert_close(loss(*inputs), definition(*batch()))
    check(pick("backward"), lambda logits, *_: loss(logits, *inputs[1:]))


@pytest.mark.parametrize(
    "path",
    sorted(Path(__file__).parent.glob("saved_models/v*/exported/*.pt2")),
    ids=lambda path: path.parts[-3],
)
def test_an_exported_fixture_opens_with_the_right_loss_and_derivatives(path):
    if torch.__version__ < path.stem.removeprefix("torch-"):
        pytest.skip("a newer PyTorch saved it")
    module = torch.export.load(path).module()

    def both(logits, target, ratios, weight):
        by_class = definition(logits, target, 1 + 3 * target, 1, xi=0.5)
        return definition(logits, target, ratios, weight, "none"), by_class

    assert_close(module(*batch()), both(*batch()))
    for way in pick("backward", "hessian", "func.jvp").values():
        ours, theirs = (way(*of_one(lambda *a, f=f: sum(f(*a)))) for f in (module, both))
        assert_close(ours, theirs)
