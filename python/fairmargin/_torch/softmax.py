"""The FBI-loss of a softmax: the fused kernel, and the same in plain tensor operations."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairmargin._backend.array_libraries import NUMPY, TORCH
from fairmargin._backend.softmax_kernel import SoftmaxOptions, evaluate_softmax
from fairmargin._torch.fused import Kernel, as_array, gpu_parts, gpu_total, has_gpu_kernel
from fairmargin._torch.plain import LARGEST_STRENGTH, reduce

#: Logits, targets, and then any of: the rows' ratios, the classes' ratios, the classes' weights.
Tensors = tuple[Any, ...]

# As in the core's is_valid_share_total.
_SHARES_LEEWAY = 0.02


def run_softmax(
    tensors: Tensors, options: SoftmaxOptions, reduction: str, with_gradient: bool
) -> tuple[Tensor, Any]:
    """Return the reduced loss, and its gradient or None."""
    if has_gpu_kernel(tensors[0]):
        return _run_on_gpu(tensors, options, reduction, with_gradient)
    logits, target, ratios, *by_class = [as_array(tensor) for tensor in tensors]
    result = evaluate_softmax(
        (logits, target, ratios, None, *by_class),
        options,
        NUMPY,
        is_mean=reduction == "mean",
        losses=reduction == "none",
        gradient=with_gradient,
        n_jobs=torch.get_num_threads(),
    )
    loss = result.losses if reduction == "none" else np.array(result.total, logits.dtype)
    return torch.from_numpy(loss), torch.from_numpy(result.gradient) if with_gradient else None


def _run_on_gpu(
    tensors: Tensors, options: SoftmaxOptions, reduction: str, with_gradient: bool
) -> tuple[Tensor, Any]:
    logits, target, ratios, *by_class = tensors
    parts = gpu_parts(logits, options.check_values)
    # The divisor is on the device, so it reaches the gradient as each row's weight.
    weights = None
    if reduction == "mean":
        weights = _divisor(tensors, options).reciprocal().expand(logits[:, 0].shape)
    result = evaluate_softmax(
        (logits, target, ratios, weights, *by_class),
        options,
        TORCH,
        losses=reduction == "none",
        gradient=with_gradient,
        parts=parts,
    )
    loss = result.losses if reduction == "none" else gpu_total(logits, result.total, parts, 1)
    return loss.detach(), result.gradient.detach() if with_gradient else None


def _divisor(tensors: Tensors, options: SoftmaxOptions) -> Tensor:
    """That of `CrossEntropyLoss`'s mean, but 1 in place of 0."""
    logits, target, _, _, class_weight = tensors
    total: Tensor
    if target.is_floating_point():
        total = logits.new_full((), logits[:, 0].numel())
    elif class_weight is None:
        total = (target != options.ignore_index).sum().to(logits.dtype)
    else:
        weights = class_weight[target.clamp(0, len(class_weight) - 1)]
        total = (weights * (target != options.ignore_index)).sum()
    return torch.masked_fill(total, total == 0, 1)


def plain_softmax(tensors: Tensors, options: SoftmaxOptions, reduction: str) -> Tensor:
    """Return the reduced loss, differentiable to any order. Invalid rows give NaN."""
    logits, target, ratios, class_ratios, class_weight = tensors
    logits, classes = logits.movedim(1, -1), logits.shape[1]
    if target.is_floating_point():
        shares = target.movedim(1, -1).to(logits.dtype)
        is_read = torch.ones_like(shares[..., 0], dtype=torch.bool)
        is_valid = is_read
    else:
        shares = (target[..., None] == torch.arange(classes, device=target.device)).to(logits.dtype)
        is_read, is_valid = target != options.ignore_index, (target >= 0) & (target < classes)
        logits = logits.masked_fill(~is_read[..., None], 0)
    shares = ((1 - options.smoothing) * shares + options.smoothing / classes) * is_read[..., None]
    total = shares.sum(-1)
    is_valid = (
        is_valid & (shares >= 0).all(-1) & (((total - 1).abs() <= _SHARES_LEEWAY) | (total == 0))
    )

    if ratios is None:
        strength = options.xi * (shares * class_ratios.log()).sum(-1)
    else:
        strength = options.xi * ratios.to(logits.dtype).masked_fill(~is_read, 1).log()
    is_valid = ~is_read | (is_valid & (strength.abs() <= LARGEST_STRENGTH[logits.dtype]))
    strength = strength.masked_fill(~is_valid, torch.nan)

    logs = logits.log_softmax(-1)
    weighted = shares if class_weight is None else shares * class_weight
    entropy = -(weighted * logs.masked_fill(logs.isinf() & (weighted == 0), 0)).sum(-1)
    losses = (strength * (logs.exp() - shares).relu().sum(-1)).exp() * entropy
    if reduction == "mean":
        return reduce(losses / _divisor(tensors, options), "sum")
    return reduce(losses, reduction)


def _times_upstream(tensors: Tensors, options: Any, reduction: str, upstream: Tensor) -> Tensor:
    loss = plain_softmax(tensors, options, reduction)
    return torch.autograd.grad(loss, tensors[0], upstream, create_graph=True)[0]


SOFTMAX = Kernel(run_softmax, _times_upstream)
