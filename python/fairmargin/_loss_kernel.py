"""The one way into the core's loss kernels, for arrays of any shape and layout."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairmargin import _core
from fairmargin._execution import execution

# In the order of the core's LossKind.
FBI, CROSS_ENTROPY, FOCAL = range(3)

# The core converts these as it reads, with no copy.
_READABLE_TYPES = frozenset(map(np.dtype, ("f4", "f8", "?", "u1", "i1", "i4", "i8")))

Array = NDArray[Any]


class LossOptions(NamedTuple):
    kind: int
    exponent: float
    #: Of labels 0 and 1, for rows that have no ratios of their own.
    class_ratios: tuple[float, float] = (1.0, 1.0)
    #: None, "exact" or "safe".
    hessian: str | None = None


class LossResult(NamedTuple):
    """The arrays have the shape and type of the logits; those not asked for are None."""

    total: float
    losses: Any
    gradient: Any
    hessian: Any


def check_exponent(value: Any, name: str) -> float:
    is_number = isinstance(value, int | float | np.integer | np.floating)
    if not is_number or not 0 <= value < math.inf:
        raise ValueError(f"{name} must be a finite number, not negative; got {value!r}.")
    return float(value)


def check_reduction(reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none'; got {reduction!r}.")


def check_shapes(logits: Any, **others: Any) -> None:
    for name, other in others.items():
        if other is not None and other.shape != logits.shape:
            raise ValueError(
                f"{name} has shape {tuple(other.shape)}, but the logits have shape "
                f"{tuple(logits.shape)}. They must be equal: nothing is broadcast."
            )


def evaluate(
    inputs: tuple[Array, Array, Array | None, Array | None],
    options: LossOptions,
    *,
    scale: float = 1.0,
    losses: bool = False,
    gradient: bool = True,
    n_jobs: int | None = None,
) -> LossResult:
    """Run the kernel on logits (float32 or float64), labels, ratios and weights of one shape.

    `scale` multiplies the derivatives only. The core checks the values as it reads them.
    """
    logits = inputs[0]
    # Walking the axes in the logits' order in memory makes any dense layout a flat view.
    axes = None
    if logits.ndim > 1 and not logits.flags.c_contiguous:
        axes = sorted(range(logits.ndim), key=lambda axis: -abs(logits.strides[axis]))
    columns = [None if array is None else _as_column(array, axes) for array in inputs]
    outputs = [
        np.empty(logits.size, logits.dtype) if is_wanted else None
        for is_wanted in (losses, gradient, options.hessian is not None)
    ]
    total = _core.evaluate_loss(tuple(columns), options, scale, tuple(outputs), execution(n_jobs))
    if logits.ndim != 1:
        outputs = [None if flat is None else _restore(flat, logits.shape, axes) for flat in outputs]
    return LossResult(total, *outputs)


def _as_column(array: Array, axes: list[int] | None) -> Array:
    if array.ndim != 1:
        array = (array if axes is None else array.transpose(axes)).reshape(-1)
    if array.dtype not in _READABLE_TYPES:
        return array.astype(np.float64)
    return array if array.flags.aligned else array.copy()


def _restore(flat: Array, shape: tuple[int, ...], axes: list[int] | None) -> Array:
    if axes is None:
        return flat.reshape(shape)
    return flat.reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))
