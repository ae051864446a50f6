"""The base of modules whose buffers must not be rounded with a model's weights."""

from typing import Any

import torch


class KeepsPrecision(torch.nn.Module):
    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        """Follow a model to its device, but not to another dtype."""
        for name, buffer in self._buffers.items():
            if buffer is not None:
                changed = fn(buffer)
                is_same = changed.dtype == buffer.dtype
                self._buffers[name] = changed if is_same else buffer.to(changed.device)
        return self
