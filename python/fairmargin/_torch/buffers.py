"""The base of modules whose buffers must outlast a model's casts and the meta device."""

from typing import Any

import torch
from torch import Tensor

from fairmargin._base import format_1


def values_of(tensor: Tensor) -> Any:
    """A meta tensor has none. Infinity spoils any loss until a checkpoint replaces it."""
    return torch.inf if tensor.is_meta else tensor.tolist()


class KeepsBuffers(torch.nn.Module):
    #: The first values of buffers, as Python's numbers, which no move or cast reaches.
    _initial: dict[str, Any]

    def reset_parameters(self) -> None:
        """Give the buffers the values that they were made with."""
        for name, buffer in self.named_buffers(recurse=False):
            if name in self._initial:
                buffer.copy_(buffer.new_tensor(self._initial[name]))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        format_1.complete_module(self)

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        """Follow a model to its device, but not to another dtype. No public hook sees a cast."""
        is_empty = False
        for name, buffer in list(self.named_buffers(recurse=False)):
            changed = fn(buffer)
            is_same = changed.dtype == buffer.dtype
            setattr(self, name, changed if is_same else buffer.to(changed.device))
            is_empty |= buffer.is_meta and not changed.is_meta
        if is_empty:
            self.reset_parameters()
        return self
