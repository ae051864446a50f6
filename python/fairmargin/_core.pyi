from collections.abc import Callable
from typing import Any

from fairmargin._backend.execution import Execution
from fairmargin._backend.records import (
    Kernel,
    KernelSvmResult,
    KernelSvmSettings,
    LinearResult,
    LinearSettings,
    Problem,
)
from fairmargin._base.arrays import Codes, FloatArray

__version__: str

def runs_instruction_set(position: int) -> bool: ...
def entry_variance(X: Any, weights: FloatArray, execution: Execution, /) -> float: ...
def fit_kernel_svm(
    problem: Problem, settings: KernelSvmSettings, execution: Execution, /
) -> list[KernelSvmResult]: ...  # one, or one for each of problem.classes
def fit_kernel_svm_path(
    problem: Problem, cost_scales: FloatArray, settings: KernelSvmSettings, execution: Execution, /
) -> list[KernelSvmResult]: ...
def kernel_scores(
    kernel: Kernel, support: Any, coefficients: FloatArray, X: Any, execution: Execution, /
) -> FloatArray: ...
def kernel_predictor(
    kernel: Kernel, support: Any, for_signs: FloatArray | None, execution: Execution, /
) -> object: ...
def predictor_scores(
    predictor: object,
    coefficients: FloatArray,
    intercepts: FloatArray,
    X: Any,
    execution: Execution,
    /,
) -> FloatArray: ...
def fit_linear(
    problem: Problem, settings: LinearSettings, execution: Execution, /
) -> list[LinearResult]: ...  # one, or one for each of problem.classes
def fit_linear_in_blocks(
    cells: Problem,  # whose X is a sample of the rows
    run: Callable[[FloatArray, bool, bool], tuple[FloatArray, FloatArray]],
    settings: LinearSettings,
    execution: Execution,
    /,
) -> LinearResult: ...
def run_block_pass(
    block: Problem,
    strengths: FloatArray | None,
    program: FloatArray,
    state: FloatArray | None,
    execution: Execution,
    /,
) -> tuple[FloatArray, FloatArray, FloatArray]: ...  # totals, maxima and state
def deal_folds(problem: Problem, has_features: bool, execution: Execution, /) -> Codes: ...
def prepare_rows(problem: Problem, settings: LinearSettings, execution: Execution, /) -> object: ...
def prepared_copies(rows: object, execution: Execution, /) -> Codes: ...
def sparse_own_parts(
    problem: Problem, settings: LinearSettings, execution: Execution, /
) -> FloatArray: ...  # of the settings' warm start, on their prepared rows. It may be empty.
def prepared_fits(
    rows: object, jobs: list[tuple[Problem, LinearSettings]], execution: Execution, /
) -> list[list[LinearResult]]: ...
def prepared_group_models(
    rows: object,
    jobs: list[tuple[Problem, FloatArray | None, Codes]],  # a sparse model, and the rows to score
    count: float,
    execution: Execution,
    /,
) -> list[list[LinearResult]]: ...
def group_models_in_blocks(
    cells: Problem,
    run: Callable[[FloatArray, bool, bool], tuple[FloatArray, FloatArray]],
    count: float,
    execution: Execution,
    /,
) -> list[LinearResult]: ...
def row_coefficients(
    problem: Problem, weights: FloatArray, scores: FloatArray, execution: Execution, /
) -> FloatArray: ...
def combine_scores(problem: Problem, limits: FloatArray, execution: Execution, /) -> FloatArray: ...
def linear_scores(
    X: Any, weights: FloatArray, intercept: float, execution: Execution, /
) -> FloatArray: ...
def ruled_objective(
    problem: Problem, limits: FloatArray, folds: Codes, ratios: FloatArray | None, xi: float, /
) -> object: ...
def ruled_derivatives(
    objective: object, fold: int, scores: Any, gradient: Any, hessian: Any, execution: Execution, /
) -> None: ...
def steer_objective(
    objective: object, learning_rate: float, execution: Execution, /
) -> FloatArray: ...  # the multipliers, and then the boundary

class LabelError(ValueError): ...

def evaluate_loss(
    columns: tuple[Any, ...],  # logits, labels, ratios or None, weights or None
    options: Any,  # a _backend.loss_kernel.LossOptions
    derivative_scale: float,
    outputs: tuple[Any, ...],  # losses, gradient, Hessian and parts, each an array or None
    execution: Any,
    /,
) -> float: ...
def evaluate_softmax(
    arrays: tuple[Any, ...], options: tuple[Any, ...], execution: Any, /
) -> float: ...
