"""The fused kernel as a differentiable PyTorch operation.

Tensors reach the core as NumPy views, or from a GPU through DLPack. So nothing is copied, and
nothing is built against PyTorch.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx.experimental import proxy_tensor

from fairmargin._backend.array_libraries import NUMPY, TORCH
from fairmargin._backend.gpu import cuda_module
from fairmargin._backend.loss_kernel import FBI, LossOptions, evaluate
from fairmargin._torch.plain import plain_losses, reduce

# Two for each block of threads that a large GPU may launch.
_GPU_PARTS = 4096


class Kernel(NamedTuple):
    """Both take the tensors, logits first, the options and the reduction."""

    #: Given whether the gradient is wanted, it returns the loss, and that or None.
    run: Callable[..., tuple[Tensor, Any]]
    #: Given what flows back to the loss, it returns the logits' gradient, in plain operations.
    differentiable_gradient: Callable[..., Tensor]


def is_in_graph(logits: Tensor) -> bool:
    """A graph would record the results of a direct call of the kernel as constants."""
    if torch.compiler.is_compiling():
        return True
    if hasattr(proxy_tensor, "get_proxy_mode"):
        return proxy_tensor.get_proxy_mode() is not None
    return torch.overrides.has_torch_function((logits,))  # PyTorch 2.4, where make_fx sets this.


class _NotForTransforms(torch.autograd.Function):
    """torch.func refuses a function that has no `setup_context`."""

    @staticmethod
    def forward(ctx: Any) -> None:
        pass


def is_transformed() -> bool:
    """torch.func's tensors have no memory to read, and a TorchScript trace runs without Python."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return True
    try:
        _NotForTransforms.apply()  # type: ignore[no-untyped-call]
    except RuntimeError:
        return True
    return False


def is_traced(logits: Tensor) -> bool:
    return is_in_graph(logits) or is_transformed()


def gpu_parts(logits: Tensor, check_values: bool) -> Tensor | None:
    """Memory for the kernel's sums, with which it waits for nothing and allocates nothing."""
    return None if check_values else logits.new_zeros(_GPU_PARTS, dtype=torch.float64)


def gpu_total(logits: Tensor, total: float, parts: Tensor | None, divisor: int) -> Tensor:
    # Through float64, since a fill refuses a sum that overflows float32.
    whole = logits.new_full((), total, dtype=torch.float64) if parts is None else parts[::2].sum()
    return (whole / divisor).to(logits.dtype)


def has_gpu_kernel(logits: Tensor) -> bool:
    return cuda_module() is not None and TORCH.holds(logits)


def in_forward_mode(tensor: Tensor) -> bool:
    """Outside a dual level, a tensor is its own primal."""
    return forward_ad.unpack_dual(tensor).primal is not tensor  # type: ignore[no-untyped-call]


def has_tangent(*tensors: Tensor | None, level: int | None = None) -> bool:
    unpack: Any = forward_ad.unpack_dual
    return any(t is not None and unpack(t, level=level).tangent is not None for t in tensors)


def run_kernel(
    tensors: tuple[Tensor, Tensor, Tensor | None, Tensor | None],
    options: LossOptions,
    reduction: str,
    with_gradient: bool,
) -> tuple[Tensor, Any]:
    """Return the reduced loss, and its gradient or None.

    On the CPU the outputs are NumPy's: it asks for huge pages, and so is spared the page faults
    that would cost a large fresh tensor more than the kernel does.
    """
    logits, target, ratios, weight = tensors
    divisor = max(logits.numel(), 1) if reduction == "mean" else 1
    on_gpu = has_gpu_kernel(logits)
    array: Any = logits if on_gpu else logits.numpy(force=True)
    parts = gpu_parts(logits, options.check_values) if on_gpu else None
    result = evaluate(
        tensors if on_gpu else (array, as_array(target), as_array(ratios), as_array(weight)),
        options,
        scale=1 / divisor,
        losses=reduction == "none",
        gradient=with_gradient,
        parts=parts,
        n_jobs=torch.get_num_threads(),
        library=TORCH if on_gpu else NUMPY,
    )
    if reduction == "none":
        loss = result.losses
    elif on_gpu:
        loss = gpu_total(logits, result.total, parts, divisor)
    else:
        loss = np.array(result.total / divisor, array.dtype)
    # Autograd restricts an output that is a view.
    as_tensor: Any = Tensor.detach if on_gpu else torch.from_numpy
    return as_tensor(loss), as_tensor(result.gradient) if with_gradient else None


def as_array(tensor: Tensor | None) -> Any:
    if tensor is None:
        return None
    if tensor.dtype in (torch.bfloat16, torch.float16):
        tensor = tensor.float()
    return tensor.numpy(force=True)


def run_fused(kernel: Kernel, tensors: tuple[Any, ...], options: Any, reduction: str) -> Tensor:
    if tensors[0].requires_grad and torch.is_grad_enabled():
        loss: Tensor = FusedLoss.apply(tensors[0], (kernel, tensors, options, reduction))  # type: ignore[no-untyped-call]
        return loss
    return kernel.run(tensors, options, reduction, False)[0]


class FusedLoss(torch.autograd.Function):
    """For eager mode, where a registered operator's dispatch would outweigh a small batch."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, call: tuple[Any, ...]) -> Tensor:
        kernel, tensors, options, reduction = call
        outputs: tuple[Tensor, Any] = kernel.run(tensors, options, reduction, True)
        loss, ctx.gradient = outputs
        ctx.call = kernel, options, reduction
        ctx.save_for_backward(*tensors)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        # Giving the gradient away lets autograd keep it as `.grad` without a copy. A second
        # backward pass through a retained graph computes it again.
        gradient, ctx.gradient = ctx.gradient, None
        kernel, *settings = ctx.call
        if torch.is_grad_enabled():
            return kernel.differentiable_gradient(ctx.saved_tensors, *settings, upstream), None
        if gradient is None:
            gradient = kernel.run(ctx.saved_tensors, *settings, True)[1]
        if 0 < upstream.ndim < gradient.ndim:
            upstream = upstream.unsqueeze(1)  # A row's classes share its loss.
        try:
            # Reading a GPU's factor would wait for it. In forward mode, even 1 may have a tangent.
            is_readable = (
                upstream.ndim == 0 and not has_gpu_kernel(upstream) and not has_tangent(upstream)
            )
            return gradient if is_readable and upstream.item() == 1.0 else gradient.mul_(
                upstream
            ), None
        except RuntimeError:  # Under vmap, `upstream` is a batch: no single value, and too large.
            return gradient * upstream, None


def _plain_gradient(
    tensors: tuple[Any, Any, Any, Any],
    options: LossOptions,
    reduction: str,
    only_logits: bool = True,
) -> Tensor:
    slopes = plain_losses(
        *tensors, options.exponent, options.class_ratios, slopes=True, only_logits=only_logits
    )
    return slopes / max(slopes.numel(), 1) if reduction == "mean" else slopes


BINARY = Kernel(
    run_kernel,
    lambda tensors, options, reduction, upstream: (
        _plain_gradient(tensors, options, reduction) * upstream
    ),
)


# The same kernel as an operator, which PyTorch can trace. It returns the loss and its gradient.
# Saved programs hold the name and the schema, so neither may change.
#
# A graph is differentiated after `fbi_loss` has been traced, so the operator itself has to choose
# between the kernel and plain operations. `torch.library.custom_op` would not let it: the autograd
# rule that it generates drops tangents, and raises under `torch.func.grad`.
_library: Any = torch.library.Library("fairmargin", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define(
    "fbi_loss(Tensor logits, Tensor target, Tensor? ratios, Tensor? weight, float xi, "
    "float negative_ratio, float positive_ratio, str reduction) -> (Tensor, Tensor)",
    tags=(torch.Tag.pt2_compliant_tag,),
)
fused_operator = torch.ops.fairmargin.fbi_loss.default


def _parse(arguments: tuple[Any, ...]) -> tuple[tuple[Any, Any, Any, Any], LossOptions, str]:
    xi, negative_ratio, positive_ratio, reduction = arguments[4:]
    return arguments[:4], LossOptions(FBI, xi, (negative_ratio, positive_ratio)), reduction


def _fused_outputs(logits: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    # The outputs follow the logits' layout, and must have the one that `_outputs_like` promises.
    return run_kernel(*_parse((logits.contiguous(), *others)), True)


def _outputs_like(logits: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    loss_shape = logits.shape if others[-1] == "none" else ()
    return logits.new_empty(loss_shape), logits.new_empty(logits.shape)


def _plain_outputs(*arguments: Any) -> tuple[Tensor, Tensor]:
    tensors, options, reduction = _parse(arguments)
    losses = plain_losses(*tensors, options.exponent, options.class_ratios)
    gradient = _plain_gradient(tensors, options, reduction, only_logits=False)
    return reduce(losses, reduction).contiguous(), gradient.contiguous()


def _differentiable_outputs(keys: Any, *arguments: Any) -> Any:
    """Run the kernel, unless more than reverse mode in the logits is asked for."""
    tensors = arguments[:4]
    is_tracked = [t is not None and t.requires_grad and torch.is_grad_enabled() for t in tensors]
    # There is one level. It is named because a compiled graph enters it unknown to `forward_ad`.
    if has_tangent(*tensors, level=0) or any(is_tracked[1:]):
        return _plain_outputs(*arguments)
    below_autograd = keys.remove(keys.highestPriorityTypeId())
    if is_tracked[0]:
        return _FusedOperator.apply(below_autograd, *arguments)  # type: ignore[no-untyped-call]
    return fused_operator.redispatch(below_autograd, *arguments)


class _FusedOperator(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, keys: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        loss, gradient = fused_operator.redispatch(keys, *arguments)
        tensors, ctx.options, ctx.reduction = _parse(arguments)
        # Autograd refuses to save a tensor that was made in inference mode.
        savable = [t.clone() if t is not None and t.is_inference() else t for t in tensors]
        ctx.save_for_backward(gradient, *savable)
        ctx.set_materialize_grads(False)
        return loss, gradient

    @staticmethod
    def backward(ctx: Any, of_loss: Tensor | None, of_gradient: Tensor | None) -> Any:
        gradient, logits, *constants = ctx.saved_tensors
        create_graph = torch.is_grad_enabled()
        if create_graph or of_gradient is not None:
            with torch.enable_grad():
                gradient = _plain_gradient((logits, *constants), ctx.options, ctx.reduction)
        result = None
        if of_loss is not None:
            # This is `gradient * of_loss`. A compiled backward pass that did not read the logits
            # would count as constant in them: its derivative would be 0, where it should raise.
            result = torch.where(of_loss.isnan(), logits, gradient) * of_loss
        if of_gradient is not None:
            second = torch.autograd.grad(gradient, logits, of_gradient, create_graph=create_graph)[
                0
            ]
            result = second if result is None else result + second
        return None, result, *[None] * 7


torch.library.register_fake("fairmargin::fbi_loss", _outputs_like, lib=_library)
for _key, _function in [
    ("CPU", _fused_outputs),
    ("Autograd", _differentiable_outputs),
    ("FuncTorchDynamicLayerFrontMode", _plain_outputs),  # Ahead of every `torch.func` transform.
]:
    _uncompiled = torch.compiler.disable(_function)  # type: ignore[no-untyped-call]
    _library.impl("fbi_loss", _uncompiled, _key, with_keyset=_key == "Autograd")
