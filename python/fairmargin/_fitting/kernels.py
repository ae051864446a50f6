"""What the kernel classifier and regressor share: their settings, their support and its scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import Tags, assert_all_finite

from fairmargin._backend import core
from fairmargin._backend.execution import Execution, execution
from fairmargin._backend.gpu import NoGpuError, open_gpu
from fairmargin._backend.prepared import as_support, predictor_of
from fairmargin._backend.records import Kernel, KernelSvmResult, KernelSvmSettings, Problem
from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._base.parameters import check_choice, check_integer, check_number
from fairmargin._data.sample import Sample
from fairmargin._fitting.certified import Certified
from fairmargin._warnings import warn_caller

_KERNELS = ("rbf", "linear", "poly", "precomputed")
#: About how many cold fits the warm-started search out of fold is worth.
_FITS_UNDER_RULES = 3


class KernelModel(Certified):
    kernel: str
    degree: int
    gamma: str | float
    coef0: float
    n_components: int | None = None  # for saved models that lack it
    cache_size: float
    device: str

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def _settings(self, sample: Sample, problem: Problem) -> KernelSvmSettings:
        X, limits = problem.X, problem.constraints.limits
        kind = check_choice("kernel", self.kernel, _KERNELS)
        if kind == "precomputed":
            _check_square(X)
        tol = check_number("tol", self.tol, above=0)
        landmarks = self._checked_landmarks(kind)
        if landmarks and self.device == "cuda":
            raise ValueError("device='cuda' fits exact models only: set n_components=None.")
        if (width := min(landmarks, X.shape[0])) > 10_000:
            warn_caller(
                f"n_components={landmarks} can take hours, and needs about "
                f"{64e-9 * width**2:,.0f} GB. Lower it, or set it to None for the exact fit.",
                UserWarning,
            )
        return KernelSvmSettings(
            kernel=Kernel(
                kind=kind,
                gamma=self._resolve_gamma(X, sample.weights) if kind in ("rbf", "poly") else 1.0,
                coef0=check_number("coef0", self.coef0),
                degree=check_integer("degree", self.degree, at_least=0, at_most=2**31 - 1),
            ),
            tol=tol,
            cache_size=check_number("cache_size", self.cache_size, at_least=0),
            max_iter=check_integer("max_iter", self.max_iter, at_least=-1),
            rate_limits=limits,
            landmarks=landmarks,
            landmark_strata=sample.cells.astype(np.int64) if landmarks else None,
            forecast=_LongFitWarner(1 if limits is None else _FITS_UNDER_RULES),
        )

    def _execution(self, kernel: Kernel) -> Execution:
        on_cpu = execution(self.n_jobs)
        if check_choice("device", self.device, ["cpu", "cuda"]) == "cpu":
            return on_cpu
        if kernel.kind not in ("rbf", "poly"):
            raise ValueError(
                f"device='cuda' takes the 'rbf' and 'poly' kernels, not {kernel.kind!r}. "
                "Set device='cpu'."
            )
        return on_cpu._replace(accelerator=open_gpu())

    def _prediction_execution(self, kernel: Kernel) -> Execution:
        """A saved model must predict anywhere, and its float64 scores agree on either device."""
        try:
            return self._execution(kernel)
        except NoGpuError as error:
            warn_caller(
                f"Predicting on the CPU, although device='cuda'. {error} "
                "set_params(device='cpu') makes this choice without a warning.",
                RuntimeWarning,
            )
            return execution(self.n_jobs)

    def _checked_landmarks(self, kind: str) -> int:
        if self.n_components is None:
            return 0
        landmarks = check_integer("n_components", self.n_components, at_least=1)
        return landmarks if kind in ("rbf", "poly") else 0

    def _resolve_gamma(self, X: Any, weights: FloatArray) -> float:
        if not isinstance(self.gamma, str):
            return check_number("gamma", self.gamma, at_least=0)
        n_features: int = X.shape[1]
        if check_choice("gamma", self.gamma, ["scale", "auto"]) == "auto":
            return 1 / n_features
        variance = core.entry_variance(X, np.ascontiguousarray(weights), execution(self.n_jobs))
        return 1 / (n_features * variance) if variance else 1.0

    def _store_model(
        self,
        kernel: Kernel,
        results: Sequence[KernelSvmResult],
        X: Any,
        labels: Codes,
        n_labels: int,
    ) -> None:
        """There is a result for each output."""
        self.intercept_ = np.array([result["intercept"] for result in results])
        self.gamma_ = kernel.gamma
        # Prediction uses the kernel of the fit, whatever set_params has done since.
        self._kernel_ = tuple(kernel)
        if kernel.kind == "linear":
            self.coef_ = np.array([result["weights"] for result in results])
        self._store_support(
            np.array([result["coefficients"] for result in results]), X, labels, n_labels
        )

    def _store_support(
        self, coefficients: FloatArray, X: Any, labels: Codes, n_labels: int
    ) -> None:
        is_support = coefficients.any(axis=0)
        by_label = [np.flatnonzero(is_support & (labels == label)) for label in range(n_labels)]
        self.support_ = np.concatenate(by_label)
        self.n_support_ = np.array([len(rows) for rows in by_label])
        self.dual_coef_ = coefficients.take(self.support_, axis=1)
        if self._kernel_[0] == "precomputed":
            self.support_vectors_: Any = np.empty((0, 0))
        else:
            self.support_vectors_ = X[self.support_].astype(np.float64, copy=False)

    def _precomputed_weights(self, n_training_rows: int) -> FloatArray:
        """A precomputed kernel's model is linear in its columns. Return a row for each output."""
        weights = np.zeros((len(self.dual_coef_), n_training_rows))
        weights[:, self.support_] = self.dual_coef_
        return weights

    def _scores(self, X: Any, *, only_signs: bool = False, is_once: bool = False) -> FloatArray:
        kernel = Kernel(*self._kernel_)  # type: ignore[arg-type]
        coefficients = np.require(self.dual_coef_, np.float64, ["C", "ALIGNED"])
        where = self._prediction_execution(kernel)
        if kernel.kind == "linear":
            return self._linear_scores(X, self.coef_)
        if kernel.kind == "precomputed":
            return self._linear_scores(X, self._precomputed_weights(X.shape[1]))
        support = self.support_vectors_
        intercepts = np.array([check_number("intercept_", each) for each in self.intercept_])
        if len(intercepts) == 1 and is_once:
            sums = core.kernel_scores(kernel, as_support(support), coefficients[0], X, where)
            return np.asarray(sums + intercepts)
        predictor = predictor_of(self, kernel, support, only_signs, where)
        scores = core.predictor_scores(predictor, coefficients.ravel(), intercepts, X, where)
        return scores if len(intercepts) == 1 else scores.reshape(-1, len(intercepts))


def warn_of_narrow_kernel() -> None:
    warn_caller(
        "The fitted model is constant, or nearly so, on new rows: the kernel is so narrow that "
        "it hardly reaches from one training row to the next. So gap_ says nothing. Lower "
        "gamma, or scale the features."
    )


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
