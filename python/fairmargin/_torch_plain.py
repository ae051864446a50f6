"""The FBI-loss in plain tensor operations, for wherever the fused kernel cannot go."""

import torch
from torch import Tensor

# As kLargestStrength in the core.
_LARGEST_STRENGTH = {torch.float32: 80.0, torch.float64: 690.0}
# Beyond this margin the sigmoid is 0 or 1 in every precision.
_SATURATED = 1000.0


def plain_losses(
    logits: Tensor,
    target: Tensor,
    ratios: Tensor | None,
    weight: Tensor | None,
    xi: float,
    class_ratios: tuple[float, float],
) -> Tensor:
    """Return each element's weighted loss, differentiable to any order.

    An element with invalid input gets NaN, in its gradient too: raising would need the values,
    which a compiler or `vmap` does not have.
    """
    is_positive = target == 1
    if ratios is None:
        ratios = torch.full_like(logits, class_ratios[0]).masked_fill(is_positive, class_ratios[1])
    strength = xi * ratios.to(logits.dtype).log()
    is_valid = (is_positive | (target == 0)) & (strength.abs() <= _LARGEST_STRENGTH[logits.dtype])
    margin = torch.where(is_positive, logits, -logits)
    if weight is not None:
        weight = weight.to(logits.dtype)
        is_absent = weight == 0
        is_valid = is_absent | (is_valid & (weight > 0) & weight.isfinite())
        margin = margin.masked_fill(is_absent, 0.0)
        strength = strength.masked_fill(is_absent, 0.0)
    strength = strength.masked_fill(~is_valid, torch.nan)

    # The loss is linear below -_SATURATED. Splitting that part off, with a constant slope, keeps
    # autograd from forming 0 * inf at an infinite logit.
    bounded = margin.clamp(-_SATURATED, _SATURATED)
    overshoot = torch.where(margin < -_SATURATED, -_SATURATED - margin, 0.0)
    log_right = torch.nn.functional.logsigmoid(bounded)
    # The derivative of sigmoid itself is q (1 - q), which loses its digits as q nears 1.
    wrong = torch.where(bounded < 0, 1 - log_right.exp(), torch.sigmoid(-bounded))
    losses = strength.exp() * overshoot - (strength * wrong).exp() * log_right
    return losses if weight is None else losses * weight
