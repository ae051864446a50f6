"""The way into the core's softmax loss, for logits of (rows, classes) or (rows, classes, ...)."""

import math
from numbers import Real
from typing import Any, NamedTuple

from fairmargin._backend import core
from fairmargin._backend.array_libraries import NumpyArrays
from fairmargin._backend.loss_kernel import LossResult


class SoftmaxOptions(NamedTuple):
    xi: float
    smoothing: float = 0.0
    ignore_index: int = -100
    #: Whether to wait for a GPU, so as to raise on bad values.
    check_values: bool = True


def check_smoothing(value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"label_smoothing must be a number from 0 to 1; got {value!r}.")
    return float(value)


def check_class_shapes(logits: Any, target: Any, has_shares: bool, **by_row: Any) -> None:
    shape = tuple(logits.shape)
    if len(shape) < 2 or shape[1] < 2:
        raise ValueError(
            f"The logits have shape {shape}, but need two or more classes along axis 1. For one "
            "logit a row, use the binary loss."
        )
    rows = shape[:1] + shape[2:]
    if target.shape != (shape if has_shares else rows):
        raise ValueError(
            f"The targets have shape {tuple(target.shape)}. For logits of {shape}, they must be "
            f"integer classes of {rows}, or floating-point probabilities of {shape}."
        )
    for name, array in by_row.items():
        if array is not None and array.shape != rows:
            raise ValueError(
                f"{name} has shape {tuple(array.shape)}, but needs a value for each row: {rows}."
            )


def evaluate_softmax(
    inputs: tuple[Any, ...],
    options: SoftmaxOptions,
    library: NumpyArrays,
    *,
    scale: float = 1.0,
    is_mean: bool = False,
    losses: bool = False,
    gradient: bool = True,
    parts: Any = None,
    n_jobs: int | None = None,
) -> LossResult:
    """Run the kernel on logits (float32 or float64), targets, ratios and weights of the rows, and
    ratios and weights of the classes. The last four may be None.

    `scale` multiplies the gradient only. `is_mean` and `parts` are as in cpp/src/api/losses.hpp.
    """
    logits, target, *numbers = inputs
    shape, dtype = logits.shape, logits.dtype
    has_shares = target.ndim == logits.ndim
    target = library.cast(target, dtype if has_shares else library.module.int64)
    if logits.ndim > 3:
        merged = (*shape[:2], math.prod(shape[2:]))
        logits, target = logits.reshape(merged), target.reshape(merged) if has_shares else target
    logits = library.readable(logits)
    slopes = library.module.empty_like(logits) if gradient else None
    values = library.empty(logits, shape[0] * math.prod(shape[2:])) if losses else None
    arrays = [
        logits,
        library.readable(target) if has_shares else None,
        None if has_shares else library.flat(target),
        *[None if each is None else library.flat(library.cast(each, dtype)) for each in numbers],
        values,
        slopes,
        parts,
    ]
    total = core.evaluate_softmax(
        tuple([None if array is None else library.export(array) for array in arrays]),
        (options.ignore_index, options.xi, options.smoothing, scale, is_mean),
        library.execution(logits, n_jobs),
    )
    if len(shape) > 2:
        values = None if values is None else values.reshape(shape[:1] + shape[2:])
        slopes = None if slopes is None else slopes.reshape(shape)
    return LossResult(total, values, slopes, None)
