"""Keeps kernel models' support vectors packed for prediction, outside their saved state."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from fairmargin._backend import core
from fairmargin._backend.execution import Execution
from fairmargin._backend.records import Kernel

#: So many of the support vectors' entries are compared at each call, to notice an edit in place.
_SAMPLED_ENTRIES = 64

#: For each model: its support vectors, what else the predictors were made from, and those.
_kept: WeakKeyDictionary[Any, tuple[Any, Any, dict[tuple[bool, bool], object]]] = (
    WeakKeyDictionary()
)


def as_support(support: Any) -> Any:
    return support if sparse.issparse(support) else np.require(support, np.float64, ["ALIGNED"])


def predictor_of(
    model: Any, kernel: Kernel, support: Any, only_signs: bool, where: Execution
) -> object:
    """Return the core's KernelPredictor, which lives until the model is dropped or changed."""
    entries = np.asarray(support.data if sparse.issparse(support) else support)
    state = kernel, entries.flat[:: 1 + entries.size // _SAMPLED_ENTRIES].tobytes()
    kept = _kept.get(model)
    if kept is None or kept[0] is not support or kept[1] != state:
        kept = _kept[model] = (support, state, {})
    if (key := (only_signs, where.accelerator is None)) not in kept[2]:
        kept[2][key] = core.kernel_predictor(kernel, as_support(support), only_signs, where)
    return kept[2][key]
