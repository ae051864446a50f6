"""The FBI-loss and its siblings on arrays, each with its derivatives from one pass.

Below, H is the cross-entropy of a row and q its error: the probability that it gives to the wrong
class, or for a soft label |label - probability|.
"""

import math
from contextlib import nullcontext
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fairmargin._backend import core
from fairmargin._backend.array_libraries import NUMPY, GpuArrays, NumpyArrays, gpu_library
from fairmargin._backend.loss_kernel import (
    CROSS_ENTROPY,
    FBI,
    FOCAL,
    LossOptions,
    LossResult,
    check_exponent,
    check_reduction,
    check_shapes,
    evaluate,
)
from fairmargin._backend.softmax_kernel import (
    SoftmaxOptions,
    check_class_shapes,
    check_smoothing,
    evaluate_softmax,
)
from fairmargin._data.containers import check_same_index
from fairmargin._data.labels import encode_labels
from fairmargin._data.weights import as_numbers, validate_sample_weight
from fairmargin._ratios import unbalance_ratios

__all__ = [
    "cost_corrected_loss",
    "cross_entropy_loss",
    "fbi_cross_entropy",
    "fbi_loss",
    "focal_loss",
    "unbalance_ratios",
]

_Hessian = Literal["exact", "safe"] | None


def fbi_loss(
    logits: Any,
    y: Any,
    ratios: Any,
    xi: float = 1.0,
    reduction: str = "mean",
    *,
    sample_weight: Any = None,
    hessian: _Hessian = None,
    n_jobs: int | None = None,
) -> tuple[Any, ...]:
    """Return the FBI-loss, `ratios ** (xi * q) * H`, and its gradient.

    Parameters
    ----------
    logits : array-like of any shape
        Scores for the positive class. They may be infinite. If they are a PyTorch or CuPy array on
        a GPU, all arrays must be, the labels must be from 0 to 1, and the results stay there.
    y : array-like, shaped as `logits`
        Labels from 0 to 1, or booleans. Another coding of two classes works if both occur; the
        greater one is positive.
    ratios : array-like, shaped as `logits`
        Positive numbers, as `unbalance_ratios` computes them on the training set.
    xi : float, default=1.0
        The strength of the correction; 0 gives cross-entropy.
    reduction : {"mean", "sum", "none"}, default="mean"
        "mean" divides by the total weight, and is 0 for an empty batch.
    sample_weight : array-like, shaped as `logits`, default=None
        Multiplies each row's loss. Rows of weight 0 are not read.
    hessian : {None, "exact", "safe"}, default=None
        Also return second derivatives. The exact ones are negative on badly misclassified rows.
        The safe ones, `abs(gradient) * (1 - q)`, never are, and are exact at `xi=0`.
    n_jobs : int, default=None
        The most threads to use; None means the usable cores. The result does not depend on it.

    Returns
    -------
    loss : float, or an array like `logits` if `reduction="none"`
        Sums are taken in float64.
    gradient : ndarray
        Of the reduced loss with respect to the logits, in their shape and dtype.
    hessian : ndarray
        The diagonal of the Hessian, likewise; only if it was asked for.

    Examples
    --------
    >>> loss, gradient = fbi_loss([0.0, 0.0], [0, 1], [1.0, 4.0], reduction="none")
    >>> loss / np.log(2)
    array([1., 2.])
    """
    options = LossOptions(FBI, check_exponent(xi, "xi"), hessian=hessian)
    return _loss(options, logits, y, _required(ratios), sample_weight, reduction, n_jobs)


def fbi_cross_entropy(
    logits: Any,
    y: Any,
    ratios: Any,
    xi: float = 1.0,
    reduction: str = "mean",
    *,
    label_smoothing: float = 0.0,
    sample_weight: Any = None,
    n_jobs: int | None = None,
) -> tuple[Any, Any]:
    """Return the FBI-loss of a softmax, `ratios ** (xi * q) * H`, and its gradient.

    q is 1 less the true class's probability or, for soft targets, the total variation distance.

    Parameters
    ----------
    logits : array-like of shape (n_samples, n_classes) or (n_samples, n_classes, ...)
        If they are a PyTorch or CuPy array on a GPU, all arrays must be, and results stay there.
    y : array-like
        Integer classes from 0, shaped as `logits` without their class axis. Or probabilities,
        shaped as `logits`.
    ratios : array-like, shaped as the integer classes
        Positive numbers, as `unbalance_ratios` computes them on the training set.
    xi : float, default=1.0
        The strength of the correction; 0 gives cross-entropy.
    reduction : {"mean", "sum", "none"}, default="mean"
        "mean" divides by the total weight, and is 0 for an empty batch.
    label_smoothing : float, default=0.0
        The share of each target that is spread over all classes.
    sample_weight : array-like, shaped as `ratios`, default=None
        Multiplies each row's loss. Rows of weight 0 are not read.
    n_jobs : int, default=None
        The most threads to use; None means the usable cores. The result does not depend on it.

    Returns
    -------
    loss : float, or an array like `ratios` if `reduction="none"`
    gradient : ndarray, shaped as `logits`

    Examples
    --------
    >>> loss, gradient = fbi_cross_entropy([[0.0, 0.0, 0.0]], [2], [8.0])
    >>> round(loss / math.log(3), 6)
    4.0
    """
    check_reduction(reduction)
    # No class is ignored but by its weight.
    options = SoftmaxOptions(check_exponent(xi, "xi"), check_smoothing(label_smoothing), -(2**63))
    given = {"y": y, "ratios": _required(ratios), "sample_weight": sample_weight}
    gpu = _common_gpu(logits, given)
    if not gpu:
        check_same_index(logits=logits, **given)
        logits, y, ratios = map(as_numbers, (logits, y, ratios), ("logits", "y", "ratios"))
        if sample_weight is not None:
            sample_weight = as_numbers(sample_weight, "sample_weight")
    library = gpu or NUMPY
    if y.ndim < logits.ndim and library.kind(y) == "f" and math.prod(y.shape):
        raise ValueError("y must be integer classes, or probabilities of the logits' shape.")
    check_class_shapes(logits, y, y.ndim == logits.ndim, ratios=ratios, sample_weight=sample_weight)
    with gpu.on_device_of(logits) if gpu else nullcontext():
        working, result_type = _working_logits(library, logits)
        size = math.prod(ratios.shape)
        divisor = _total_weight(library, sample_weight, size) if reduction == "mean" else 1.0
        result = evaluate_softmax(
            (working, y, ratios, sample_weight, None, None),
            options,
            library,
            scale=1 / divisor,
            losses=reduction == "none",
            n_jobs=n_jobs,
        )
        return _returned(library, result, result_type, divisor)


def cost_corrected_loss(
    logits: Any,
    y: Any,
    ratios: Any,
    reduction: str = "mean",
    *,
    sample_weight: Any = None,
    hessian: _Hessian = None,
    n_jobs: int | None = None,
) -> tuple[Any, ...]:
    """Return the cost-corrected loss, `ratios * H`, and its gradient. See `fbi_loss`."""
    options = LossOptions(CROSS_ENTROPY, 0.0, hessian=hessian)
    return _loss(options, logits, y, _required(ratios), sample_weight, reduction, n_jobs)


def focal_loss(
    logits: Any,
    y: Any,
    ratios: Any = None,
    alpha: float = 2.0,
    reduction: str = "mean",
    *,
    sample_weight: Any = None,
    hessian: _Hessian = None,
    n_jobs: int | None = None,
) -> tuple[Any, ...]:
    """Return the focal loss, `ratios * q ** alpha * H`, and its gradient. See `fbi_loss`.

    `alpha` is the exponent, which is also widely called gamma. `ratios=None` means all 1. It
    takes no soft labels.
    """
    options = LossOptions(FOCAL, check_exponent(alpha, "alpha"), hessian=hessian)
    return _loss(options, logits, y, ratios, sample_weight, reduction, n_jobs)


def cross_entropy_loss(
    logits: Any,
    y: Any,
    reduction: str = "mean",
    *,
    sample_weight: Any = None,
    hessian: _Hessian = None,
    n_jobs: int | None = None,
) -> tuple[Any, ...]:
    """Return the cross-entropy, `H`, and its gradient. See `fbi_loss`."""
    options = LossOptions(CROSS_ENTROPY, 0.0, hessian=hessian)
    return _loss(options, logits, y, None, sample_weight, reduction, n_jobs)


def _required(ratios: Any) -> Any:
    if ratios is None:
        raise ValueError("ratios are required: compute them on the training set.")
    return ratios


def _loss(
    options: LossOptions,
    logits: Any,
    y: Any,
    ratios: Any,
    sample_weight: Any,
    reduction: str,
    n_jobs: int | None,
) -> tuple[Any, ...]:
    check_reduction(reduction)
    if options.hessian not in (None, "exact", "safe"):
        raise ValueError(f"hessian must be None, 'exact' or 'safe'; got {options.hessian!r}.")
    others = {"y": y, "ratios": ratios, "sample_weight": sample_weight}
    library = _common_gpu(logits, others)
    if library:
        with library.on_device_of(logits):
            return _loss_on_gpu(library, options, logits, others, reduction)
    check_same_index(logits=logits, y=y, ratios=ratios, sample_weight=sample_weight)
    logits = as_numbers(logits, "logits")
    labels = _as_labels(y)
    ratios = None if ratios is None else as_numbers(ratios, "ratios")
    weights = None if sample_weight is None else as_numbers(sample_weight, "sample_weight")
    check_shapes(logits, y=labels, ratios=ratios, sample_weight=weights)

    logits, result_type = _working_logits(NUMPY, logits)
    divisor = _total_weight(NUMPY, weights, logits.size) if reduction == "mean" else 1.0

    def run(codes: NDArray[Any]) -> Any:
        inputs = (logits, codes, ratios, weights)
        return evaluate(
            inputs, options, scale=1 / divisor, losses=reduction == "none", n_jobs=n_jobs
        )

    # The kernel reports other codings as it goes, so 0/1 labels cost no pass of their own.
    try:
        result = run(labels) if labels.dtype.kind in "biuf" else None
    except core.LabelError:
        result = None
    if result is None:
        result = run(_recode(labels, weights))
    return _returned(NUMPY, result, result_type, divisor)


def _loss_on_gpu(
    library: GpuArrays, options: LossOptions, logits: Any, others: dict[str, Any], reduction: str
) -> tuple[Any, ...]:
    labels, ratios, weights = others.values()
    check_shapes(logits, **others)
    logits, result_type = _working_logits(library, logits)
    size = math.prod(logits.shape)
    divisor = _total_weight(library, weights, size) if reduction == "mean" else 1.0
    inputs = (logits, labels, ratios, weights)
    result = evaluate(
        inputs, options, scale=1 / divisor, losses=reduction == "none", library=library
    )
    return _returned(library, result, result_type, divisor)


def _common_gpu(logits: Any, others: dict[str, Any]) -> GpuArrays | None:
    library = gpu_library(logits)
    for name, array in others.items():
        if array is not None and (
            gpu_library(array) is not library or (library and array.device != logits.device)
        ):
            raise ValueError(f"{name} and the logits must be on one device, and of one library.")
    given = [array for array in (logits, *others.values()) if array is not None]
    if library and (others["y"] is None or any(library.kind(each) not in "if" for each in given)):
        raise ValueError("The logits, labels, ratios and weights must be real numbers.")
    return library


def _working_logits(library: NumpyArrays, logits: Any) -> tuple[Any, Any]:
    """Return them as float32 or float64, and the type of the results."""
    types, is_float = library.module, library.kind(logits) == "f"
    working = types.float32 if is_float and logits.itemsize <= 4 else types.float64
    return library.cast(logits, working), logits.dtype if is_float else types.float64


def _returned(
    library: NumpyArrays, result: LossResult, dtype: Any, divisor: float
) -> tuple[Any, ...]:
    arrays = [library.cast(array, dtype) for array in result[1:] if array is not None]
    return (result.total / divisor, *arrays) if result.losses is None else tuple(arrays)


def _as_labels(y: Any) -> NDArray[Any]:
    if np.ma.is_masked(y):
        raise ValueError("y contains masked values.")
    labels = np.asarray(y)
    if labels.dtype.kind in "US" and isinstance(y, list | tuple):
        return np.array(y, dtype=object)  # NumPy has turned any 1 or NaN among them into text.
    return labels


def _total_weight(library: NumpyArrays, weights: Any, size: int) -> float:
    if weights is None or size == 0:
        return max(size, 1)
    with np.errstate(over="ignore", invalid="ignore"):
        total = float(weights.sum(dtype=library.module.float64))
    if not 0 < total < math.inf:
        if library is NUMPY:
            validate_sample_weight(weights.ravel(), size)  # Raises, naming the cause.
        raise ValueError("sample_weight must be finite, not negative, and not all zero.")
    return total


def _recode(labels: NDArray[Any], weights: NDArray[Any] | None) -> NDArray[Any]:
    """Turn any two classes into 0 and 1, unless another batch could be read differently."""
    present = None if weights is None else weights.ravel() != 0
    flat = labels.ravel() if present is None else labels.ravel()[present]
    if labels.dtype == object and all(_is_zero_or_one(label) for label in flat):
        codes = np.zeros(labels.size, dtype=np.bool_)
        codes[slice(None) if present is None else present] = flat
        return codes.reshape(labels.shape)
    hint = "Pass the labels as 0 and 1, for example as `y == positive_class`."
    try:
        recoded, classes = encode_labels(labels.ravel(), labels.size, present=present)
    except ValueError as error:
        raise ValueError(f"{error} {hint}") from None
    # A batch that held only this 1 or 0 would be taken to be of the other class.
    if classes[0] == 1 or classes[1] == 0:
        raise ValueError(f"The classes {classes.tolist()} are ambiguous in a batch. {hint}")
    return recoded.reshape(labels.shape)


def _is_zero_or_one(label: object) -> bool:
    return isinstance(label, int | float | np.number | np.bool_) and label in (0, 1)
