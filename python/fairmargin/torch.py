"""The FBI-loss for PyTorch, in place of `BCEWithLogitsLoss`. Needs the `torch` extra."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch import eager_transforms
from torch.autograd import forward_ad

from fairmargin._backend.loss_kernel import (
    FBI,
    LossOptions,
    check_exponent,
    check_reduction,
    check_shapes,
)
from fairmargin._torch.fused import (
    FusedLoss,
    fused_operator,
    has_gpu_kernel,
    has_tangent,
    in_forward_mode,
    run_kernel,
)
from fairmargin._torch.plain import plain_losses, reduce

__all__ = ["FBILoss", "fbi_loss"]

_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch
_PROXY_MODE = torch._C._TorchDispatchModeKey.PROXY


def fbi_loss(
    input: Tensor,
    target: Tensor,
    ratios: Tensor | None = None,
    xi: float = 1.0,
    reduction: str = "mean",
    *,
    class_ratios: Sequence[float] | None = None,
    weight: Tensor | None = None,
) -> Tensor:
    """Return the FBI-loss, `ratio ** (xi * |target - sigmoid(input)|) * cross_entropy`.

    Parameters
    ----------
    input : Tensor of any shape
        Logits. Half precision is computed, and returned, as float32.
    target : Tensor, shaped as `input`
        0 or 1, in any dtype.
    ratios : Tensor, shaped as `input`, default=None
        This batch's part of the training set's `fairmargin.losses.unbalance_ratios`.
    xi : float, default=1.0
        The strength of the correction; 0 gives cross-entropy.
    reduction : {"mean", "sum", "none"}, default="mean"
        As in `BCEWithLogitsLoss`, "mean" divides by the number of elements, whatever their
        weights. It is 0 for an empty batch.
    class_ratios : pair of floats, default=None
        The ratios of targets 0 and 1, for class imbalance alone. Give either this or `ratios`.
    weight : Tensor, shaped as `input`, default=None
        Multiplies each element's loss. Elements of weight 0 are not read.

    `target`, `ratios` and `weight` must not require a gradient.
    """
    check_reduction(reduction)
    xi = check_exponent(xi, "xi")
    if (ratios is None) == (class_ratios is None):
        raise ValueError("Give either ratios or class_ratios, computed on the training set.")
    pair = (1.0, 1.0) if class_ratios is None else _check_class_ratios(class_ratios)
    _check_tensors(input, target=target, ratios=ratios, weight=weight)
    logits = input if input.dtype in (torch.float32, torch.float64) else input.float()
    tensors = (logits, target, ratios, weight)

    if torch.compiler.is_compiling() or _is_in_make_fx():
        if torch.compiler.is_dynamo_compiling() and in_forward_mode():
            _check_tangents_are_traced(tensors)
        if logits.is_cpu:
            loss: Tensor = fused_operator(*tensors, xi, *pair, reduction)[0]
            return loss
        return reduce(plain_losses(*tensors, xi, pair), reduction)

    # torch.func's tensors have no memory to read, and a TorchScript trace must run without Python.
    if torch._C._are_functorch_transforms_active() or torch._C._is_tracing():
        return reduce(plain_losses(*tensors, xi, pair), reduction)

    options = LossOptions(FBI, xi, pair)
    # The kernel would silently drop a forward-mode tangent.
    is_dual = in_forward_mode() and has_tangent(*tensors)
    if not is_dual and (logits.is_cpu or has_gpu_kernel(logits)):
        if logits.requires_grad and torch.is_grad_enabled():
            loss = FusedLoss.apply(logits, (target, ratios, weight, options, reduction))  # type: ignore[no-untyped-call]
            return loss
        return run_kernel(tensors, options, reduction, False)[0]

    losses = plain_losses(*tensors, xi, pair, only_logits=not is_dual)
    if not logits.is_meta and losses.isnan().any():
        run_kernel(tensors, options, "sum", False)  # Names the cause.
    return reduce(losses, reduction)


class FBILoss(torch.nn.Module):
    """`fbi_loss` as a module.

    With `class_ratios` it is called as `criterion(input, target)`, and without them as
    `criterion(input, target, ratios)`.

    Examples
    --------
    >>> criterion = FBILoss(xi=1.0, class_ratios=(1.0, 4.0))
    >>> criterion(torch.zeros(2), torch.tensor([0.0, 1.0]))
    tensor(1.0397)
    """

    def __init__(
        self,
        xi: float = 1.0,
        reduction: str = "mean",
        *,
        class_ratios: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        check_reduction(reduction)
        self.xi = check_exponent(xi, "xi")
        self.reduction = reduction
        self.class_ratios = None if class_ratios is None else _check_class_ratios(class_ratios)

    def forward(
        self,
        input: Tensor,
        target: Tensor,
        ratios: Tensor | None = None,
        *,
        weight: Tensor | None = None,
    ) -> Tensor:
        pair = self.class_ratios
        return fbi_loss(
            input, target, ratios, self.xi, self.reduction, class_ratios=pair, weight=weight
        )

    def extra_repr(self) -> str:
        return f"xi={self.xi}, reduction={self.reduction!r}, class_ratios={self.class_ratios}"


def _check_class_ratios(class_ratios: Any) -> tuple[float, float]:
    try:
        negative, positive = class_ratios
        pair = (float(negative), float(positive))
    except (TypeError, ValueError):
        pair = (math.nan, math.nan)
    if not (0 < pair[0] < math.inf and 0 < pair[1] < math.inf):
        raise ValueError(
            f"class_ratios must be two positive, finite numbers; got {class_ratios!r}."
        )
    return pair


def _check_tensors(logits: Tensor, **constants: Tensor | None) -> None:
    if not isinstance(logits, Tensor) or not logits.is_floating_point():
        raise ValueError("input must be a floating-point tensor of logits.")
    if constants["target"] is None:
        raise ValueError("target must be a tensor of real numbers.")
    for name, tensor in constants.items():
        if tensor is None:
            continue
        if not isinstance(tensor, Tensor) or tensor.is_complex():
            raise ValueError(f"{name} must be a tensor of real numbers.")
        if tensor.device != logits.device:
            raise ValueError(f"{name} is on {tensor.device}, but input is on {logits.device}.")
        if tensor.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"The loss is not differentiated with respect to {name}: detach it.")
    check_shapes(logits, **constants)


def _check_tangents_are_traced(tensors: tuple[Tensor | None, ...]) -> None:
    """Compiled code is blind to tangents made outside it, and would return stale ones."""
    if eager_transforms.JVP_NESTING:  # An inner transform can hide the tangent.
        return
    for tensor in tensors:
        if tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
            return
    _refuse_untraced(*tensors)


def _refuse_tangents(*tensors: Tensor | None) -> None:
    if has_tangent(*tensors):
        raise RuntimeError("Make dual tensors inside the compiled function, or use torch.func.jvp.")


# Breaks the graph, so as to see the real tensors.
_refuse_untraced = torch._disable_dynamo(_refuse_tangents)  # type: ignore[attr-defined]


def _is_in_make_fx() -> bool:
    """Its graph would record the results of a direct call of the kernel as constants."""
    if torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH):
        return True
    return torch._C._get_dispatch_mode(_PROXY_MODE) is not None
