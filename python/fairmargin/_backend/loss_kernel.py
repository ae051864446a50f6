"""The one way into the core's loss kernels, for arrays of any shape and layout."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairmargin._backend import core
from fairmargin._backend.array_libraries import NUMPY, NumpyArrays

# In the order of the core's LossKind.
FBI, CROSS_ENTROPY, FOCAL = range(3)

Array = NDArray[Any]


class LossOptions(NamedTuple):
    kind: int
    exponent: float
    #: Of labels 0 and 1, for rows that have no ratios of their own.
    class_ratios: tuple[float, float] = (1.0, 1.0)
    #: None, "exact" or "safe".
    hessian: str | None = None
    #: Whether to wait for a GPU, so as to raise on bad values.
    check_values: bool = True


class LossResult(NamedTuple):
    """The arrays have the shape and type of the logits; those not asked for are None."""

    total: float
    losses: Any
    gradient: Any
    hessian: Any


def check_exponent(value: Any, name: str) -> float:
    # A tuple, because PyTorch 2.4 cannot compile a union of types.
    is_number = isinstance(value, (int, float, np.integer, np.floating))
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
    inputs: tuple[Any, Any, Any, Any],
    options: LossOptions,
    *,
    scale: float = 1.0,
    losses: bool = False,
    gradient: bool = True,
    parts: Any = None,
    n_jobs: int | None = None,
    library: NumpyArrays = NUMPY,
) -> LossResult:
    """Run the kernel on logits (float32 or float64), labels, ratios and weights of one shape.

    `scale` multiplies the derivatives only. The core checks the values as it reads them.
    `parts` is as in cpp/src/api/losses.hpp.
    """
    logits = inputs[0]
    # Walking the axes in the logits' order in memory makes any dense layout a flat view.
    axes = None
    if logits.ndim > 1:
        strides = library.strides(logits)
        axes = sorted(range(logits.ndim), key=lambda axis: -abs(strides[axis]))
    columns: list[Any] = [
        None if array is None else _as_column(library, array, axes) for array in inputs
    ]
    outputs = [
        library.empty(logits, len(columns[0])) if is_wanted else None
        for is_wanted in (losses, gradient, options.hessian is not None)
    ]
    arrays = [*columns, *outputs, parts]
    exported = tuple([None if flat is None else library.export(flat) for flat in arrays])
    where = library.execution(logits, n_jobs)
    total = core.evaluate_loss(exported[:4], options, scale, exported[4:], where)
    if logits.ndim != 1:
        shape = logits.shape
        outputs = [
            flat if flat is None else _restore(library, flat, shape, axes) for flat in outputs
        ]
    return LossResult(total, *outputs)


def _as_column(library: NumpyArrays, array: Any, axes: list[int] | None) -> Any:
    if array.ndim != 1:
        array = (array if axes is None else library.permute(array, axes)).reshape(-1)
    return library.readable(array)


def _restore(library: NumpyArrays, flat: Any, shape: Any, axes: list[int] | None) -> Any:
    if axes is None:
        return flat.reshape(shape)
    inverse = sorted(range(len(axes)), key=axes.__getitem__)
    return library.permute(flat.reshape([shape[axis] for axis in axes]), inverse)
