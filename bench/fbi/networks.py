"""Many independent networks in one module: one for each setting and seed.

A network this small spends its time in PyTorch's overhead, which a stack pays once. The members
share no parameter, and Adam treats each parameter alone, so minimising the sum of their losses
trains each as if it were by itself.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn


class StackedLinear(nn.Module):
    """Maps (settings or 1, seeds, rows, inputs) to (settings, seeds, rows, outputs)."""

    def __init__(self, settings: int, seeds: int, inputs: int, outputs: int) -> None:
        super().__init__()

        def initial(rows: int) -> nn.Parameter:
            # As nn.Linear draws them. All settings of a seed start from the same values.
            values = (2 * torch.rand(seeds, rows, outputs) - 1) / inputs**0.5
            return nn.Parameter(values.repeat(settings, 1, 1, 1))

        self.weight, self.bias = initial(inputs), initial(1)

    def forward(self, x: Tensor) -> Tensor:
        return (x @ self.weight).add_(self.bias)


class StackedPenalties:
    """Runs penalties of one shape at once, each with a state of its own, for settings x seeds."""

    def __init__(self, penalties: list[list[nn.Module]]) -> None:
        self.first = penalties[0][0]
        buffers = torch.func.stack_module_state([each for row in penalties for each in row])[1]
        self.state = {
            name: each.unflatten(0, (len(penalties), -1)) for name, each in buffers.items()
        }

    def __call__(self, logits: Tensor, y: Tensor, groups: Tensor) -> Tensor:
        """From logits of (settings, seeds, rows), and the others of (seeds, rows)."""

        def one(state: dict[str, Tensor], *batch: Tensor) -> Tensor:
            return torch.func.functional_call(self.first, state, batch)

        return torch.vmap(torch.vmap(one), (0, 0, None, None))(self.state, logits, y, groups)


def activation() -> nn.Module:
    # With plain ReLUs, the units that vote for a rare class often die in the first steps. That
    # leaves cross-entropy with a constant prediction, and flatters every other method.
    return nn.LeakyReLU(0.1, inplace=True)


def stacked_perceptron(settings: int, seeds: int, *widths: int) -> nn.Sequential:
    """Linear layers of these widths, with an activation between each two."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [StackedLinear(settings, seeds, inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])
