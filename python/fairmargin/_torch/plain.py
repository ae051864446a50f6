"""The FBI-loss in plain tensor operations, for wherever the fused kernel cannot go."""

import torch
from torch import Tensor

# As kLargestStrength in the core.
LARGEST_STRENGTH = {torch.float32: 80.0, torch.float64: 690.0}
# Beyond this margin the sigmoid is 0 or 1 in every precision.
_SATURATED = 1000.0


def plain_losses(
    logits: Tensor,
    target: Tensor,
    ratios: Tensor | None,
    weight: Tensor | None,
    xi: float,
    class_ratios: tuple[float, float],
    *,
    slopes: bool = False,
    only_logits: bool = False,
) -> Tensor:
    """Return each element's weighted loss or, with `slopes`, its derivative in the logit.

    Either is differentiable to any order, and in every tensor: a traced graph cannot refuse a
    derivative that is asked of it later. `only_logits` saves the work that this takes.

    An element with invalid input gets NaN, in its gradient too: raising would need the values,
    which a compiler or `vmap` does not have.
    """
    is_positive = target >= 0.5
    # How far the target is from the nearer class. At 0 it still carries the derivative.
    slack = None
    if target.is_floating_point():
        slack = torch.where(is_positive, 1 - target, target).to(logits.dtype)
    if ratios is None:
        share = target.detach().to(logits.dtype).clamp(0, 1)
        ratios = class_ratios[0] ** (1 - share) * class_ratios[1] ** share
    ratios = ratios.to(logits.dtype)
    strength = xi * ratios.log()
    is_valid = (target >= 0) & (target <= 1) & (strength.abs() <= LARGEST_STRENGTH[logits.dtype])
    margin = torch.where(is_positive, logits, -logits)
    if weight is not None:
        weight = weight.to(logits.dtype)
        is_unread = is_absent = weight == 0
        if not only_logits:
            # The derivative in a weight, even one of 0, is the element's loss, if that is finite.
            is_unread = is_absent & ~(is_valid & (strength.exp() * margin > -torch.inf))
            strength = xi * ratios.masked_fill(is_unread, 1.0).log()
        is_valid = is_absent | (is_valid & (weight > 0) & weight.isfinite())
        margin = margin.masked_fill(is_unread, _SATURATED)
        strength = strength.masked_fill(is_unread, 0.0)
        slack = None if slack is None else slack.masked_fill(is_unread, 0.0)
    strength = strength.masked_fill(~is_valid, torch.nan)

    bounded = margin.clamp(-_SATURATED, _SATURATED)
    log_right = torch.nn.functional.logsigmoid(bounded)
    right = log_right.exp()
    # The derivative of sigmoid itself is q (1 - q), which loses its digits as q nears 1.
    wrong = torch.where(bounded < 0, 1 - right, torch.sigmoid(-bounded))
    error, entropy = wrong, -log_right
    # The strength, with the sign of the error.
    signed = strength
    if slack is not None:
        error, entropy = error - slack, entropy + slack * bounded
        signed = strength * torch.where(slack > 0, error.detach().sign(), 1.0)
    factor = (signed * error).exp()
    if slopes:
        result = factor * (error + signed * wrong * right * entropy)
        result = torch.where(is_positive, -result, result)
    else:
        # The loss is linear beyond ±_SATURATED. Splitting that part off, with a slope that is
        # constant in the logit, keeps autograd from forming 0 * inf at an infinite logit.
        overshoot = torch.where(margin < -_SATURATED, -_SATURATED - margin, 0.0)
        result = factor * entropy
        if slack is None:
            result = result + strength.exp() * overshoot
        else:
            beyond = torch.where(margin > _SATURATED, margin - _SATURATED, 0.0)
            beyond = torch.where(slack > 0, beyond, beyond.nan_to_num(0.0, 0.0))
            result = result + _times(overshoot, (strength * (1 - slack)).exp() * (1 - slack))
            result = result + _times(
                beyond, (torch.where(slack > 0, strength, -strength) * slack).exp() * slack
            )
    return result if weight is None else result * weight


def _times(length: Tensor, slope: Tensor) -> Tensor:
    """The product, whose derivative in the slope leaves out infinite lengths."""
    return length * torch.where(length.isinf(), slope.detach(), slope)


def reduce(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    # Apple's GPUs have no float64.
    total = losses.sum(dtype=losses.dtype if losses.device.type == "mps" else torch.float64)
    return (total / max(losses.numel(), 1) if reduction == "mean" else total).to(losses.dtype)
