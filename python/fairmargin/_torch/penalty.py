"""Rules on rates, as a term of a network's loss. Pickles name this module."""

from typing import Any

import torch
from torch import Tensor

from fairmargin._base.parameters import check_integer, check_number
from fairmargin._base.state import public
from fairmargin._data.groups import MAX_GROUPS
from fairmargin._stats.rule_sets import check_rules
from fairmargin._torch.buffers import KeepsBuffers
from fairmargin._torch.fused import is_traced
from fairmargin._torch.multipliers import band_table, moved_multipliers
from fairmargin._warnings import warn_caller

# These and the default step were tuned on `bench/rule_penalty.py`.
#: What a group keeps of its counts in a batch that has it. So a rare one remembers for longer.
_MEMORY = 0.9
_STEPS_AHEAD = 60.0
#: A new network's logits may lie from 0 to 1 for a while, but not for so many batches.
_CALLS_THAT_SHOW_PROBABILITIES = 200


@public("fairmargin.torch")
class RulePenalty(KeepsBuffers):
    """A term to add to a network's loss, so that its predictions keep rules on their rates.

    A row is predicted positive where its logit is above 0. In training mode, each call moves the
    rules' multipliers by the true rates of recent batches, and the gradient goes through the
    sigmoid of the logits. So the value is no measure of fairness: test the trained network with
    `fairmargin.metrics.fairness_report`.

    Add it to a loss that is a mean over the batch. A call without gradients moves nothing.

    Parameters
    ----------
    rules : rule or list of rules from `fairmargin.rules`
        What the predictions must keep on the training rows.
    n_groups : int
        The groups' codes run from 0 up to this. A batch may lack any of them.
    step_size : float, default=0.15
        How fast the multipliers move. Lower it if the rates swing, as they do where the network
        learns slowly. Raise it if training ends before they reach their limits.
    process_group : torch.distributed.ProcessGroup, default=None
        Where `torch.distributed` is initialised, these processes pool their counts, so that the
        mean of their gradients is that of one process with all their rows. All must make each call
        that trains or carries a gradient, even with an empty batch. None means all processes.

    Attributes
    ----------
    multipliers : Tensor of shape (n_rates, n_groups)
        Positive where a group's rate is being pushed down. They are in the `state_dict`.

    Examples
    --------
    >>> from fairmargin.rules import MaxGap
    >>> penalty = RulePenalty([MaxGap("selection_rate", 0.05)], n_groups=2)
    >>> logits, target, groups = torch.tensor([2.0, -2.0]), torch.ones(2), torch.tensor([0, 1])
    >>> _ = penalty(logits, target, groups)
    >>> penalty.multipliers.sign()
    tensor([[ 1., -1.]])
    """

    multipliers: Tensor
    counts: Tensor
    bands: Tensor
    step: Tensor
    _calls_without_logits = 0

    def __init__(
        self, rules: Any, n_groups: int, *, step_size: float = 0.15, process_group: Any = None
    ) -> None:
        super().__init__()
        self.rules = check_rules(rules)
        if not self.rules:
            raise ValueError("RulePenalty needs at least one rule, from fairmargin.rules.")
        self.n_groups = check_integer("n_groups", n_groups, at_least=1, at_most=MAX_GROUPS)
        if self.n_groups == 1 and any(rule._compares for rule in self.rules):
            raise ValueError("A gap or a ratio needs n_groups of at least 2.")
        self.process_group = process_group
        step = check_number("step_size", step_size, above=0)
        self._initial = {"step": step, "bands": band_table(self.rules)}
        for name, values in self._initial.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)
        self.register_buffer("multipliers", self.step.new_zeros(len(self.bands), self.n_groups))
        # Of recent batches, fading: each rate's rows, those of them selected, and all rows.
        self.register_buffer("counts", self.step.new_zeros(3, len(self.bands), self.n_groups))
        self.register_load_state_dict_post_hook(self._complete_state)  # type: ignore[no-untyped-call]

    def reset_parameters(self) -> None:
        """Forget all batches, as a new penalty has seen none."""
        super().reset_parameters()
        self.multipliers.zero_()
        self.counts.zero_()
        self._calls_without_logits = 0

    def forward(self, logits: Tensor, target: Tensor, groups: Tensor) -> Tensor:
        """Return the term, given each row's logit, label from 0 to 1, and integer group code.

        A label of 0.5 or more is positive, so that smoothing does not change the rates.

        Bad values raise `ValueError` on the CPU in eager mode. Elsewhere they give NaN. A batch
        with bad values, or with NaN among its logits, moves nothing.
        """
        logits, target, groups = self._flat(logits, target, groups)
        is_known = (target >= 0) & (target <= 1) & (groups >= 0) & (groups < self.n_groups)
        negative, positive, is_grouped = self.bands[:, :3, None].long().unbind(1)
        members = torch.where(target >= 0.5, positive, negative)
        codes = groups.clamp(0, self.n_groups - 1) * is_grouped

        # In integers, since a float32 sum of ones stops at 2^24.
        zeros = members.new_zeros(self.multipliers.shape)
        counts = torch.stack(
            [
                zeros.scatter_add(1, codes, members),
                zeros.scatter_add(1, codes, members * (logits > 0)),
                zeros + len(logits),
                zeros + (~is_known).any(),
                zeros + logits.isnan().any(),
            ]
        )
        processes = 1
        if torch.is_grad_enabled() and (self.training or logits.requires_grad):
            processes = self._pool(counts)
        is_valid, has_nan = counts[3, 0, 0] == 0, counts[4, 0, 0] > 0
        if logits.is_cpu and not is_traced(logits):
            if not is_valid:
                raise ValueError(
                    "target must be from 0 to 1, and groups be codes from 0 to "
                    f"{self.n_groups - 1}."
                )
            self._warn_of_probabilities(logits)

        forces = self.multipliers
        if self.training and torch.is_grad_enabled():
            forces = self._move(torch.where(is_valid & ~has_nan, counts[:3], 0).float())
        # Each process holds a part of a sum, and DistributedDataParallel takes their mean.
        pushes = members * (processes * forces / counts[0].clamp(min=1)).gather(1, codes)
        term = (pushes.sum(0) * logits.sigmoid()).sum()
        return term * term.new_ones(()).masked_fill(~is_valid, torch.nan)

    def extra_repr(self) -> str:
        return f"rules={list(self.rules)}, n_groups={self.n_groups}"

    @staticmethod
    @public("fairmargin.torch")
    def _complete_state(penalty: "RulePenalty", _: Any) -> None:
        """No `state_dict` has the step or the limits, so they may be empty or on another device."""
        # With assign=True the state comes in the checkpoint's dtype.
        penalty.multipliers, penalty.counts = penalty.multipliers.float(), penalty.counts.float()
        for name in ("step", "bands"):
            held, values = (
                getattr(penalty, name),
                penalty.multipliers.new_tensor(penalty._initial[name]),
            )
            # A captured CUDA graph reads the old memory.
            setattr(penalty, name, held.copy_(values) if held.device == values.device else values)

    def _flat(self, logits: Tensor, target: Tensor, groups: Tensor) -> tuple[Tensor, ...]:
        tensors = {"logits": logits, "target": target, "groups": groups}
        for name, tensor in tensors.items():
            if not isinstance(tensor, Tensor):
                raise ValueError(f"{name} must be a tensor.")
            if tensor.device != self.multipliers.device:
                raise ValueError(
                    f"{name} is on {tensor.device}, but the penalty is on "
                    f"{self.multipliers.device}. Move it with the model, by .to(device)."
                )
        if not logits.squeeze().shape == target.squeeze().shape == groups.squeeze().shape:
            raise ValueError(
                f"logits, target and groups need one value a row, but have the shapes "
                f"{[tuple(each.shape) for each in tensors.values()]}. For a softmax of two, "
                "pass logits[:, 1] - logits[:, 0]."
            )
        if not logits.is_floating_point() or groups.is_floating_point():
            raise ValueError("logits must be floating-point, and groups must be integer codes.")
        logits = logits if logits.dtype == torch.float64 else logits.float()
        return logits.flatten(), target.detach().flatten().float(), groups.flatten().long()

    def _warn_of_probabilities(self, logits: Tensor) -> None:
        if not len(logits):
            return
        is_within = bool(((logits >= 0) & (logits <= 1)).all())
        self._calls_without_logits = (self._calls_without_logits + 1) * is_within
        if self._calls_without_logits == _CALLS_THAT_SHOW_PROBABILITIES:
            warn_caller(
                "All of RulePenalty's recent logits lie from 0 to 1, so it counts every row as "
                "selected and sees no gap. If they are probabilities, pass the values before the "
                "sigmoid."
            )

    def _pool(self, counts: Tensor) -> int:
        """Add the other processes' counts, and return the number of processes."""
        if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            return 1
        torch.distributed.all_reduce(counts, group=self.process_group)
        return max(torch.distributed.get_world_size(self.process_group), 1)  # -1 outside the group

    def _move(self, counts: Tensor) -> Tensor:
        """Return the multipliers as they would be some steps on, which damps their swings."""
        has_rows = counts[2] > 0
        self.counts.copy_(torch.where(counts[0] > 0, _MEMORY * self.counts, self.counts) + counts)
        rows, selected, all_rows = self.counts
        rates = selected / rows.clamp(min=1e-30)
        moved = moved_multipliers(
            self.multipliers, rates, rows, all_rows, self.bands[:, 3:], self.step
        )
        change = torch.where(has_rows, moved - self.multipliers, 0)
        self.multipliers.add_(change)
        return self.multipliers + _STEPS_AHEAD * change
