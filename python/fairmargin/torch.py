"""The FBI-loss for PyTorch, and a penalty that keeps rules. Needs the `torch` extra."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fairmargin._backend.loss_kernel import (
    FBI,
    LossOptions,
    check_exponent,
    check_reduction,
    check_shapes,
)
from fairmargin._backend.softmax_kernel import SoftmaxOptions, check_class_shapes, check_smoothing
from fairmargin._base import format_1
from fairmargin._base.parameters import check_integer
from fairmargin._data.weights import as_numbers
from fairmargin._torch.buffers import KeepsBuffers, values_of
from fairmargin._torch.fused import (
    BINARY,
    fused_operator,
    has_gpu_kernel,
    has_tangent,
    in_forward_mode,
    is_in_graph,
    is_traced,
    is_transformed,
    run_fused,
)
from fairmargin._torch.penalty import RulePenalty
from fairmargin._torch.plain import plain_losses, reduce
from fairmargin._torch.softmax import SOFTMAX, plain_softmax

__all__ = ["FBICrossEntropyLoss", "FBILoss", "RulePenalty", "fbi_loss"]

_WORKING_TYPES = (torch.float32, torch.float64)


def fbi_loss(
    input: Tensor,
    target: Tensor,
    ratios: Tensor | None = None,
    xi: float = 1.0,
    reduction: str = "mean",
    *,
    class_ratios: Sequence[float] | None = None,
    weight: Tensor | None = None,
    check_values: bool = True,
) -> Tensor:
    """Return the FBI-loss, `ratio ** (xi * |target - sigmoid(input)|) * cross_entropy`.

    Parameters
    ----------
    input : Tensor of any shape
        Logits. Half precision is computed, and returned, as float32.
    target : Tensor, shaped as `input`
        From 0 to 1, in any dtype.
    ratios : Tensor, shaped as `input`, default=None
        This batch's part of the training set's `fairmargin.losses.unbalance_ratios`.
    xi : float, default=1.0
        The strength of the correction; 0 gives cross-entropy.
    reduction : {"mean", "sum", "none"}, default="mean"
        "mean" divides by the number of elements, whatever their weights. It is 0 for an empty
        batch.
    class_ratios : pair of floats, default=None
        The ratios of targets 0 and 1, for class imbalance alone. A soft target mixes their
        logarithms. Give either this or `ratios`.
    weight : Tensor, shaped as `input`, default=None
        Multiplies each element's loss. Elements of weight 0 are not read.
    check_values : bool, default=True
        On a GPU, whether to wait for the result so as to raise on bad values. Without, they give
        NaN, and the step can be captured in a CUDA graph.

    Raises
    ------
    ValueError
        On bad values, and if `target`, `ratios` or `weight` requires a gradient.
    """
    check_reduction(reduction)
    xi = check_exponent(xi, "xi")
    if (ratios is None) == (class_ratios is None):
        raise ValueError("Give either ratios or class_ratios, computed on the training set.")
    pair = (1.0, 1.0) if class_ratios is None else _check_class_ratios(class_ratios)
    _check_tensors(input, target=target, ratios=ratios, weight=weight)
    check_shapes(input, target=target, ratios=ratios, weight=weight)
    logits = input if input.dtype in _WORKING_TYPES else input.float()
    tensors = (logits, target, ratios, weight)

    if is_in_graph(logits):
        if torch.compiler.is_dynamo_compiling() and in_forward_mode(logits):
            _check_tangents_are_traced(tensors)
        if logits.is_cpu:
            loss: Tensor = fused_operator(*tensors, xi, *pair, reduction)[0]
            return loss
        return reduce(plain_losses(*tensors, xi, pair), reduction)

    if is_transformed():
        return reduce(plain_losses(*tensors, xi, pair), reduction)

    options = LossOptions(FBI, xi, pair, None, check_values)
    # The kernel would silently drop a forward-mode tangent.
    is_dual = has_tangent(*tensors)
    if not is_dual and (logits.is_cpu or has_gpu_kernel(logits)):
        return run_fused(BINARY, tensors, options, reduction)

    losses = plain_losses(*tensors, xi, pair, only_logits=not is_dual)
    if check_values and not logits.is_meta and losses.isnan().any():
        BINARY.run(tensors, options, "sum", False)  # Names the cause.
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
        check_values: bool = True,
    ) -> None:
        super().__init__()
        check_reduction(reduction)
        self.xi = check_exponent(xi, "xi")
        self.reduction = reduction
        self.check_values = check_values
        self.class_ratios = None if class_ratios is None else _check_class_ratios(class_ratios)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        format_1.complete_module(self)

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
            input,
            target,
            ratios,
            self.xi,
            self.reduction,
            class_ratios=pair,
            weight=weight,
            check_values=self.check_values,
        )

    def extra_repr(self) -> str:
        return f"xi={self.xi}, reduction={self.reduction!r}, class_ratios={self.class_ratios}"


class FBICrossEntropyLoss(KeepsBuffers):
    """The FBI-loss of a softmax, `ratio ** (xi * error) * cross_entropy`.

    It is called as `CrossEntropyLoss` is, on logits of shape (N, C) or (N, C, d1, ...), with
    classes or probabilities as targets. The error is 1 less the true class's probability or, for
    soft targets, the total variation distance. Without `class_ratios`, call it as
    `criterion(input, target, ratios)`, with a ratio for each row.

    Parameters
    ----------
    xi : float, default=1.0
        The strength of the correction; 0 gives `CrossEntropyLoss`.
    reduction : {"mean", "sum", "none"}, default="mean"
        "mean" divides as `CrossEntropyLoss` does, or by 1 where that would divide by 0.
    class_ratios : sequence of C floats, default=None
        The largest class's size over each class's own. A soft target mixes their logarithms.
    weight : sequence of C floats, default=None
        Multiplies each class's part of the cross-entropy.
    ignore_index : int, default=-100
        Rows with this target are not read.
    label_smoothing : float, default=0.0
        The share of each target that is spread over all classes.
    check_values : bool, default=True
        On a GPU, whether to wait for the result so as to raise on bad values. Without, they give
        NaN, and the step can be captured in a CUDA graph.

    Examples
    --------
    >>> criterion = FBICrossEntropyLoss(xi=1.0, class_ratios=[1.0, 1.0, 8.0])
    >>> criterion(torch.zeros(1, 3), torch.tensor([2])) / math.log(3)
    tensor(4.)
    """

    class_ratios: Tensor | None
    weight: Tensor | None

    def __init__(
        self,
        xi: float = 1.0,
        reduction: str = "mean",
        *,
        class_ratios: Any = None,
        weight: Any = None,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        check_values: bool = True,
    ) -> None:
        super().__init__()
        check_reduction(reduction)
        self.xi = check_exponent(xi, "xi")
        self.reduction = reduction
        self.ignore_index = check_integer("ignore_index", ignore_index, at_least=-(2**63))
        self.label_smoothing = check_smoothing(label_smoothing)
        self.check_values = check_values
        self._initial = {}
        self._register_by_class("class_ratios", class_ratios, may_be_zero=False)
        self._register_by_class("weight", weight, may_be_zero=True)

    def forward(self, input: Tensor, target: Tensor, ratios: Tensor | None = None) -> Tensor:
        by_class = [self.class_ratios, self.weight]
        if (ratios is None) == (by_class[0] is None):
            raise ValueError("Give either ratios or class_ratios, computed on the training set.")
        _check_tensors(input, target=target, ratios=ratios)
        if input.ndim == 1 and target.ndim == target.is_floating_point():
            return self.forward(
                input[None], target[None], None if ratios is None else ratios[None]
            ).sum()
        check_class_shapes(input, target, target.is_floating_point(), ratios=ratios)
        logits = input if input.dtype in _WORKING_TYPES else input.float()
        for place, values in enumerate(by_class):
            if values is None:
                continue
            if values.shape[0] != logits.shape[1]:
                raise ValueError(
                    f"{('class_ratios', 'weight')[place]} has {len(values)} entries, but the "
                    f"logits have {logits.shape[1]} classes along axis 1."
                )
            by_class[place] = values.to(logits)
        target = target if target.is_floating_point() else target.long()
        tensors = (logits, target, ratios, *by_class)
        options = SoftmaxOptions(
            self.xi, self.label_smoothing, self.ignore_index, self.check_values
        )
        if is_traced(logits):
            return plain_softmax(tensors, options, self.reduction)
        if not has_tangent(*tensors) and (logits.is_cpu or has_gpu_kernel(logits)):
            return run_fused(SOFTMAX, tensors, options, self.reduction)
        loss = plain_softmax(tensors, options, self.reduction)
        if self.check_values and not logits.is_meta and loss.isnan().any():
            SOFTMAX.run(tensors, options, "sum", False)  # Names the cause.
        return loss

    def extra_repr(self) -> str:
        return f"xi={self.xi}, reduction={self.reduction!r}, label_smoothing={self.label_smoothing}"

    def _register_by_class(self, name: str, values: Any, may_be_zero: bool) -> None:
        if values is None:
            self.register_buffer(name, None)
            return
        if isinstance(values, Tensor) and (values.is_floating_point() or values.is_meta):
            dtype, device = values.dtype, values.device
        else:
            numbers = as_numbers(values.cpu() if isinstance(values, Tensor) else values, name)
            dtype, device = torch.get_default_dtype(), None
            # The default device may be meta, where nothing can be checked.
            values = torch.tensor(numbers.tolist(), dtype=torch.float64, device="cpu")
        values = values.detach().to(torch.promote_types(dtype, torch.float32))
        is_allowed = values.isfinite() & ((values >= 0) if may_be_zero else (values > 0))
        if values.ndim != 1 or not (values.is_meta or is_allowed.all()):
            lowest = "not negative" if may_be_zero else "positive"
            raise ValueError(f"{name} must have a number for each class, finite and {lowest}.")
        self._initial[name] = values_of(values)
        buffer = torch.empty(len(values), dtype=values.dtype, device=device)
        self.register_buffer(name, buffer.copy_(values))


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


# Through a lambda, since PyTorch 2.4 stores the result in a global of the function's name.
_compiles_a_transform = torch.compiler.assume_constant_result(lambda: is_transformed())  # type: ignore[no-untyped-call]


def _check_tangents_are_traced(tensors: tuple[Tensor | None, ...]) -> None:
    """Compiled code is blind to tangents made outside it, and would return stale ones."""
    # An inner transform can hide a tangent that was made inside.
    if not (_compiles_a_transform() or has_tangent(*tensors)):
        _refuse_tangents(*tensors)


# Breaks the graph, so as to see the real tensors.
@torch.compiler.disable  # type: ignore[untyped-decorator]
def _refuse_tangents(*tensors: Tensor | None) -> None:
    if has_tangent(*tensors):
        raise RuntimeError("Make dual tensors inside the compiled function, or use torch.func.jvp.")
