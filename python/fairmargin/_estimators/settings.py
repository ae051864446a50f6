"""Checks the parameters that classifiers and regressors share, and makes their solvers."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags, assert_all_finite

from fairmargin._backend import core
from fairmargin._backend.execution import Execution, execution
from fairmargin._backend.gpu import NoGpuError, open_gpu
from fairmargin._backend.records import Kernel, KernelSvmSettings, LinearSettings
from fairmargin._base.arrays import FloatArray
from fairmargin._base.parameters import check_choice, check_flag, check_integer, check_number
from fairmargin._solvers.folds import copies_among
from fairmargin._solvers.kernel import KernelSolver
from fairmargin._solvers.linear import LinearSolver
from fairmargin._solvers.models import KernelModel
from fairmargin._warnings import warn_caller

_KERNELS = ("rbf", "linear", "poly", "precomputed")
#: About how many cold fits the warm-started search out of fold is worth.
_FITS_UNDER_RULES = 3
_MOST_CENTRES = 256


def linear_solver(
    estimator: Any,
    loss: str,
    strengths: FloatArray | None,
    is_penalised: bool,
    l1_ratio: float = 0.0,
    **common: Any,
) -> LinearSolver:
    """`common` are the fields that all solvers have, apart from `execution`."""
    settings = LinearSettings(
        loss,
        strengths,
        tol=check_number("tol", estimator.tol, above=0),
        max_iter=check_integer("max_iter", estimator.max_iter, at_least=-1),
        rate_limits=None,
        has_intercept=check_flag("fit_intercept", estimator.fit_intercept),
        is_penalised=is_penalised,
        l1_ratio=l1_ratio,
        signs=_weight_signs(estimator),
    )
    n_jobs = estimator.n_jobs
    return LinearSolver(settings=settings, execution=execution(n_jobs), n_jobs=n_jobs, **common)


def kernel_solver(estimator: Any, mean_gap: float | None, **common: Any) -> KernelSolver:
    """Without a `mean_gap`, the model is one that keeps nobody's group."""
    problem, sample = common["problem"], common["sample"]
    kind = check_choice("kernel", estimator.kernel, _KERNELS)
    on_cpu = execution(estimator.n_jobs)

    def row_keys() -> FloatArray:
        mix = np.random.default_rng(0).normal(size=problem.X.shape[1])
        return np.asarray(core.linear_scores(problem.X, mix, 0.0, on_cpu))

    if kind == "precomputed":
        _check_square(problem.X)
        if problem.units is None and (problem.constraints.gap_bands or problem.constraints.bands):
            # The core finds copies by their features. Here they have equal kernel values.
            weights = np.ascontiguousarray(sample.weights)
            labels = sample.labels if sample.targets is None else np.nan_to_num(sample.targets)
            units = copies_among(row_keys(), labels, weights / weights.max(), on_cpu)
            common["problem"] = problem._replace(units=units)
    tol, landmarks = check_number("tol", estimator.tol, above=0), 0
    if estimator.n_components is not None:
        landmarks = check_integer("n_components", estimator.n_components, at_least=1)
    has_gamma = kind in ("rbf", "poly")
    if (landmarks := landmarks * has_gamma) and estimator.device == "cuda":
        raise ValueError("device='cuda' fits exact models only: set n_components=None.")
    if sample.has_many_classes and estimator.device == "cuda":
        raise ValueError("More than two classes are not supported on a GPU. Set device='cpu'.")
    if (width := min(landmarks, problem.X.shape[0])) > 10_000:
        warn_caller(
            f"n_components={landmarks} can take hours, and needs about "
            f"{64e-9 * width**2:,.0f} GB. Lower it, or set it to None for the exact fit.",
            UserWarning,
        )
    # So many landmarks nearly span the exact model, and then have its coefficients.
    is_nearly_exact = not landmarks or 2 * landmarks > len(np.unique(row_keys()[sample.is_present]))
    if mean_gap is None and is_nearly_exact:
        landmarks = 0
    settings = KernelSvmSettings(
        kernel=Kernel(
            kind=kind,
            gamma=_gamma(estimator, problem.X, sample.weights) if has_gamma else 1.0,
            coef0=check_number("coef0", estimator.coef0),
            degree=check_integer("degree", estimator.degree, at_least=0, at_most=2**31 - 1),
        ),
        tol=tol,
        cache_size=check_number("cache_size", estimator.cache_size, at_least=0),
        max_iter=check_integer("max_iter", estimator.max_iter, at_least=-1),
        landmarks=landmarks,
        landmark_strata=sample.cells.astype(np.int64) if landmarks else None,
        forecast=_LongFitWarner(1 if problem.constraints.limits is None else _FITS_UNDER_RULES),
        centres=_MOST_CENTRES if mean_gap is None else 0,
    )
    return KernelSolver(
        settings=settings,
        execution=_on_device(estimator, kind),
        reveals_groups=mean_gap is not None and is_nearly_exact,
        **common,
    )


def kernel_scores(estimator: Any, X: Any, only_signs: bool = False) -> FloatArray:
    """A saved model must predict anywhere, and its float64 scores agree on either device."""
    model = KernelModel.of(estimator)
    try:
        device = _on_device(estimator, model.kernel.kind)
    except NoGpuError as error:
        warn_caller(
            f"Predicting on the CPU, although device='cuda'. {error} "
            "set_params(device='cpu') makes this choice without a warning.",
            RuntimeWarning,
        )
        device = execution(estimator.n_jobs)
    return model.scores(X, device, only_signs=only_signs)


def with_kernel_tags(tags: Tags, kernel: str) -> Tags:
    tags.input_tags.pairwise = kernel == "precomputed"
    tags.input_tags.sparse = kernel != "precomputed"
    return tags


def _weight_signs(estimator: Any) -> NDArray[np.int8] | None:
    """Read `monotonic_cst` as scikit-learn does. Signs that are all 0 are none."""
    if (given := getattr(estimator, "monotonic_cst", None)) is None:
        return None
    if hasattr(given, "keys"):  # A dict, or a series by name.
        names = list(getattr(estimator, "feature_names_in_", []))
        if unknown := sorted(set(given.keys()).difference(names), key=str):
            raise ValueError(
                f"monotonic_cst names {unknown[:5]}, which are not among the names of X's columns. "
                "Fit on a data frame that has them as text, or give a list of each column's sign."
            )
        given = [given.get(name, 0) for name in names] or [0] * estimator.n_features_in_
    signs = np.asarray(given, dtype=object)
    is_sign = (isinstance(sign, Real | np.bool_) and sign in (-1, 0, 1) for sign in signs.flat)
    if signs.shape != (estimator.n_features_in_,) or not all(is_sign):
        raise ValueError(
            f"monotonic_cst needs -1, 0 or 1 for each of the {estimator.n_features_in_} columns, "
            "or a dict of them by column name."
        )
    return signs.astype(np.int8) if signs.any() else None


def _on_device(estimator: Any, kind: str) -> Execution:
    on_cpu = execution(estimator.n_jobs)
    if check_choice("device", estimator.device, ["cpu", "cuda"]) == "cpu":
        return on_cpu
    if kind not in ("rbf", "poly"):
        raise ValueError(
            f"device='cuda' takes the 'rbf' and 'poly' kernels, not {kind!r}. Set device='cpu'."
        )
    return on_cpu._replace(accelerator=open_gpu())


def _gamma(estimator: Any, X: Any, weights: FloatArray) -> float:
    if not isinstance(estimator.gamma, str):
        return check_number("gamma", estimator.gamma, at_least=0)
    n_features: int = X.shape[1]
    if check_choice("gamma", estimator.gamma, ["scale", "auto"]) == "auto":
        return 1 / n_features
    variance = core.entry_variance(X, np.ascontiguousarray(weights), execution(estimator.n_jobs))
    return 1 / (n_features * variance) if variance else 1.0


class _LongFitWarner:
    """Takes the core's forecasts of one solve's time, and warns at most once."""

    def __init__(self, solves: int) -> None:
        self._solves = solves

    def __call__(self, seconds: float) -> None:
        minutes = self._solves * seconds / 60
        if minutes >= 1:
            self._solves = 0
            warn_caller(
                f"An exact kernel fit on this many rows is long: very roughly {minutes:,.0f} min, "
                "and more at a large C. n_components=1000 fits an approximation in far less.",
                UserWarning,
            )


def _check_square(kernel: Any) -> None:
    if kernel.shape[0] != kernel.shape[1]:
        # scikit-learn reports NaN before the shape. Reading only a corner keeps the refusal quick.
        assert_all_finite(kernel[:100, :100], input_name="X")
        raise ValueError(f"A precomputed kernel matrix must be square; got shape {kernel.shape}.")
