"""The records that the compiled core reads and returns. They mirror its C++ structs."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from fairmargin._base.arrays import FloatArray
from fairmargin._stats.constraints import Constraints

Progress = Callable[[int, float], None]


class Problem(NamedTuple):
    X: Any
    signs: NDArray[np.int8]
    costs: FloatArray
    constraints: Constraints
    epsilon: float
    #: A regression's, or with many classes the rows' positions among them.
    targets: FloatArray | None = None
    tube: float = 0.0
    #: How many, if there are more than two.
    classes: int = 0
    #: Each row's person or case, if some have several rows.
    units: NDArray[np.int64] | None = None


class Convergence(TypedDict):
    status: str
    iterations: int
    objective: float
    duality_gap: float
    constraint_residual: float


class Kernel(NamedTuple):
    kind: str
    gamma: float
    coef0: float
    degree: int


class SearchStart(NamedTuple):
    coefficients: FloatArray
    centre_coefficients: FloatArray
    intercept: float
    scores: FloatArray
    fitted_scores: FloatArray
    objective: float
    duality_gap: float


class KernelSvmSettings(NamedTuple):
    kernel: Kernel
    tol: float
    cache_size: float
    max_iter: int
    rate_limits: FloatArray | None = None
    progress: Progress | None = None
    warm_start: FloatArray | None = None
    landmarks: int = 0
    landmark_strata: NDArray[np.int64] | None = None
    forecast: Callable[[float], None] | None = None
    with_own_parts: bool = False
    centres: int = 0
    start: SearchStart | None = None


class KernelSvmResult(TypedDict):
    certificate: Convergence
    coefficients: FloatArray
    intercept: float
    weights: FloatArray
    scores: FloatArray
    fitted_scores: FloatArray
    own_parts: FloatArray
    #: The further terms of a centred model, whose rows are a CSR matrix.
    centre_coefficients: FloatArray
    centre_values: FloatArray
    centre_indices: NDArray[np.int32]
    centre_starts: NDArray[np.int64]
    alpha: FloatArray
    kernel_evaluations: int
    used_float64: bool


class LinearSettings(NamedTuple):
    loss: str
    strengths: FloatArray | None
    tol: float
    max_iter: int
    rate_limits: FloatArray | None
    progress: Progress | None = None
    has_intercept: bool = True
    is_penalised: bool = True
    warm_start: FloatArray | None = None
    mean_noise: FloatArray | None = None
    l1_ratio: float = 0.0
    #: For each column: 1 or -1 for its weight's sign, 0 for either, and 2 for a weight of zero.
    signs: NDArray[np.int8] | None = None
    #: From `prepare_rows`, to spare reading them again.
    prepared: object = None

    @property
    def is_sparse(self) -> bool:
        return (self.is_penalised and self.l1_ratio > 0) or self.signs is not None


class LinearResult(TypedDict):
    certificate: Convergence
    weights: FloatArray
    intercept: float
    scores: FloatArray
    optimism: float
