"""The fair kernel SVM."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags, assert_all_finite

from fairmargin._backend import core
from fairmargin._backend.execution import Execution, execution
from fairmargin._backend.gpu import NoGpuError, open_gpu
from fairmargin._backend.prepared import as_support, predictor_of
from fairmargin._backend.records import Kernel, KernelSvmResult, KernelSvmSettings, Problem
from fairmargin._base.arrays import FloatArray, Mask
from fairmargin._base.parameters import check_choice, check_integer, check_number
from fairmargin._criteria.merit import Merit
from fairmargin._criteria.rates import count_table
from fairmargin._criteria.rule_sets import Rule
from fairmargin._data.features import validate_features
from fairmargin._data.sample import Sample
from fairmargin._fitting.classifier import FairClassifier
from fairmargin._fitting.diagnosis import Advice
from fairmargin._fitting.outcome import Solution
from fairmargin._fitting.progress import ProgressPrinter
from fairmargin._warnings import warn_caller

_KERNELS = ("rbf", "linear", "poly", "precomputed")
#: About how many cold fits the warm-started search out of fold is worth.
_FITS_UNDER_RULES = 3
#: A model recites if, without their own terms, under this share of the rows that it takes from the
#: intercept's class would still be taken. Sound fits of six real data sets kept 0.68 or more.
_LEAST_REACHED = 0.4


class FairSVC(FairClassifier):
    """A support vector classifier whose groups have equal mean scores.

    It solves the fair SVM of Donini et al. (2018) to a certified optimum. With `constraint=None`
    it is scikit-learn's `SVC` for two classes.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss against the regulariser.
    kernel : {"rbf", "linear", "poly", "precomputed"}, default="rbf"
    degree : int, default=3
        Of the polynomial kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        As in `SVC`, except that the variance behind "scale" counts sample weights.
    coef0 : float, default=0.0
        The polynomial kernel's constant term.
    n_components : int, default=None
        If given, the model is the best one that this many training rows span (Nystroem's
        approximation). Fitting then takes time in proportion to the rows, and `support_` holds
        only those landmarks. The linear and precomputed kernels ignore it.
    constraint : str or None, default="equal_opportunity"
        Or "predictive_equality", "equalized_odds", "demographic_parity" or None.
    epsilon : float, default=0.0
        By how much the groups' mean scores may differ.
    max_gap : float, default=None
        Short for a `MaxGap` on each rate of `constraint`, in addition to `rules`.
    rules : list of rules from `fairmargin.rules`, default=None
        Limits on the rates of `predict`, which replace `epsilon`. They are measured out of fold or,
        with the linear kernel, on the training rows.
    confidence : float, default=None
        If given, as 0.95, half of the rows are held out to show that the rules hold on the
        population. `meets_rules_` is then untruly True with a chance of at most 1 - `confidence`,
        provided that the rows are independent. The model is not refitted on the held-out rows.
    min_group_size : int, default=0
        A group with fewer compared rows is left out, with a warning that names it. If all weights
        are whole numbers, they count as repeated rows.
    intersect : bool, default=True
        With several sensitive columns: constrain their intersections, or each column on its own.
    pos_label : label, default=None
        The positive class of the criterion; by default `classes_[1]`.
    class_weight : dict or "balanced", default=None
        Multiplies C for each class.
    tol : float, default=1e-3
        The largest violation of the optimality conditions, as in `SVC`. With `n_components`,
        the largest duality gap relative to the objective.
    cache_size : float, default=200
        Megabytes for kernel values. Kernels that are cheap to recompute use none of it.
    max_iter : int, default=-1
        The most pair steps, or with `n_components` Newton steps; -1 picks a finite
        budget that grows with the rows.
    verbose : bool, default=False
        Whether to print progress.
    n_jobs : int, default=None
        Threads; None uses all usable cores. The model does not depend on it.
    device : {"cpu", "cuda"}, default="cpu"
        "cuda" is experimental. It needs a CUDA build, and takes the RBF and polynomial kernels
        without `n_components`. With no GPU, `fit` raises, and prediction warns and uses the CPU.

    Attributes
    ----------
    classes_, class_weight_, n_features_in_, feature_names_in_, n_iter_, coef_, intercept_
        As in `SVC`.
    support_, support_vectors_, n_support_, dual_coef_
        As in `SVC`. They include every row that an active constraint averages over.
    gamma_ : float
        The value of gamma that was used.
    status_ : {"optimal", "searched", "iteration_limit", "precision_limit", "indefinite_kernel"}
        "searched" is the best model found under rules, which is not a convex problem: see
        `meets_rules_`. The last three come with a `ConvergenceWarning`.
    objective_, duality_gap_ : float
        The optimum lies at most `duality_gap_` below `objective_`. Under `confidence`, these and
        `constraint_residual_` are NaN if the model is a blend of two fits.
    constraint_residual_ : float
        By how much the groups' mean scores differ beyond `epsilon`.
    gap_ : float
        The largest minus the smallest of the groups' rates under `constraint`, on the rows on which
        `rules` would be measured, or without any on the training rows. NaN if there are none.
    meets_rules_ : bool or None
        Whether all of `rules` and `max_gap` hold: out of fold or, with the linear kernel, on the
        training rows. Under `confidence`, whether that was shown of the population, and `gap_` is
        of the held-out rows. None if there are none.
    rule_results_ : dict
        Only under `confidence`: a `RuleResult` for each rule, with its estimate and its bound.

    Examples
    --------
    >>> from fairmargin.datasets import make_fair_classification
    >>> X, y, groups = make_fair_classification(random_state=0)
    >>> model = FairSVC().fit(X, y, sensitive_features=groups)
    >>> model.status_, model.constraint_residual_ < 1e-4
    ('optimal', True)
    """

    n_components: int | None = None  # for saved models that lack it

    def __init__(
        self,
        C: float = 1.0,
        *,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        n_components: int | None = None,
        constraint: str | None = "equal_opportunity",
        epsilon: float = 0.0,
        max_gap: float | None = None,
        rules: Sequence[Rule] | None = None,
        confidence: float | None = None,
        min_group_size: int = 0,
        intersect: bool = True,
        pos_label: Any = None,
        class_weight: Any = None,
        tol: float = 1e-3,
        cache_size: float = 200,
        max_iter: int = -1,
        verbose: bool | int = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.n_components = n_components
        self.constraint = constraint
        self.epsilon = epsilon
        self.max_gap = max_gap
        self.rules = rules
        self.confidence = confidence
        self.min_group_size = min_group_size
        self.intersect = intersect
        self.pos_label = pos_label
        self.class_weight = class_weight
        self.tol = tol
        self.cache_size = cache_size
        self.max_iter = max_iter
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def _solve(self, sample: Sample, problem: Problem) -> Solution:
        settings = self._settings(sample, problem)
        result = core.fit_kernel_svm(problem, settings, self._execution(settings.kernel))
        if settings.kernel.kind == "rbf" and problem.constraints.bands:
            _warn_if_it_recites(result, sample)
        return self._store(problem, settings.kernel, result)

    def _path_solver(
        self, sample: Sample, problem: Problem, parameter: str, values: Sequence[float]
    ) -> Callable[[Self, Problem], Solution]:
        if problem.constraints.rules or self.n_components is not None or self.kernel == "linear":
            # These have solvers of their own.
            return super()._path_solver(sample, problem, parameter, values)
        settings = self._settings(sample, problem)
        where = self._execution(settings.kernel)
        if parameter == "C":
            scales = np.array(values, dtype=np.float64)
            results = iter(core.fit_kernel_svm_path(problem, scales, settings, where))
            return lambda model, step: model._store(step, settings.kernel, next(results))

        def solve_from_the_last(model: Self, step: Problem) -> Solution:
            nonlocal settings
            result = core.fit_kernel_svm(step, settings, where)
            settings = settings._replace(warm_start=result["alpha"])
            return model._store(step, settings.kernel, result)

        return solve_from_the_last

    def _settled(self, scores: FloatArray, X: Any) -> FloatArray:
        """Recompute, as `predict` would, the training scores whose sign rounding could decide."""
        doubtful = np.flatnonzero(np.abs(scores) < max(self.tol, 1e-6))
        if len(doubtful):
            scores[doubtful] = self._scores(X[doubtful], is_once=True)
        return scores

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
        remaining = "duality gap" if landmarks else "violation"
        progress = ProgressPrinter(self, remaining if limits is None else "distance")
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
            progress=progress if self.verbose else None,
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

    def _advice(self) -> Advice:
        if landmarks := self._checked_landmarks(self.kernel):
            remedy = "Raise n_components, try another C or gamma"
            return Advice(remedy, landmarks, "raise n_components", is_approximate=True)
        if self.kernel in ("rbf", "poly"):
            return Advice("Try another C or gamma")
        return Advice("Try a larger C", self.coef_.shape[1] if self.kernel == "linear" else np.inf)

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

    def _store(self, problem: Problem, kernel: Kernel, result: KernelSvmResult) -> Solution:
        self.intercept_ = np.array([result["intercept"]])
        self.gamma_ = kernel.gamma
        # Prediction uses the kernel of the fit, whatever set_params has done since.
        self._kernel_ = tuple(kernel)
        if kernel.kind == "linear":
            self.coef_ = result["weights"][np.newaxis]
        self._store_support(problem, result["coefficients"])
        predictions = self._settled(_fitted_scores(result), problem.X) > 0
        held_out = result["scores"] > 0 if len(result["fitted_scores"]) else None
        return Solution(result["certificate"], predictions, held_out, result["scores"])

    def _store_support(self, problem: Problem, coefficients: FloatArray) -> None:
        is_support = coefficients != 0
        by_class = [np.flatnonzero(is_support & (problem.signs == sign)) for sign in (-1, 1)]
        self.support_ = np.concatenate(by_class)
        self.n_support_ = np.array([len(rows) for rows in by_class])
        self.dual_coef_ = coefficients[np.newaxis, self.support_]
        if self._kernel_[0] == "precomputed":
            self.support_vectors_: Any = np.empty((0, 0))
        else:
            self.support_vectors_ = problem.X[self.support_].astype(np.float64, copy=False)

    def _blend(self, other: Self, share: float, problem: Problem) -> Self:
        coefficients = np.zeros(len(problem.signs))
        coefficients[self.support_] = (1 - share) * self.dual_coef_[0]
        coefficients[other.support_] += share * other.dual_coef_[0]
        blend = copy.copy(self)
        blend._store_support(problem, coefficients)
        blend.intercept_ = (1 - share) * self.intercept_ + share * other.intercept_
        if self._kernel_[0] == "linear":
            blend.coef_ = (1 - share) * self.coef_ + share * other.coef_
        return blend

    def _is_second_class(self, X: Any) -> Mask:
        """Work in float32, and again in float64 for the rows whose sign is then in doubt."""
        is_overridden = type(self).decision_function is not FairSVC.decision_function
        if self._kernel_[0] != "rbf" or self.device != "cpu" or is_overridden:
            return super()._is_second_class(X)
        X = validate_features(self, X)
        scores = self._scores(X, only_signs=True)
        if len(doubtful := np.flatnonzero(np.isnan(scores))):
            scores[doubtful] = self._scores(X if len(doubtful) == len(scores) else X[doubtful])
        return scores > 0

    def _scores(self, X: Any, *, only_signs: bool = False, is_once: bool = False) -> FloatArray:
        kernel = Kernel(*self._kernel_)  # type: ignore[arg-type]
        coefficients = np.require(self.dual_coef_[0], np.float64, ["C", "ALIGNED"])
        where = self._prediction_execution(kernel)
        if kernel.kind == "linear":
            return self._linear_scores(X, self.coef_[0])
        if kernel.kind == "precomputed":
            weights = np.zeros(X.shape[1])
            weights[self.support_] = coefficients
            return self._linear_scores(X, weights)
        support, intercept = self.support_vectors_, check_number("intercept_", self.intercept_[0])
        if is_once or where.accelerator:
            return (
                core.kernel_scores(kernel, as_support(support), coefficients, X, where) + intercept
            )
        predictor = predictor_of(self, kernel, support, only_signs, where)
        return core.predictor_scores(predictor, coefficients, intercept, X, where)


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


def _fitted_scores(result: KernelSvmResult) -> FloatArray:
    return result["fitted_scores"] if len(result["fitted_scores"]) else result["scores"]


def _warn_if_it_recites(result: KernelSvmResult, sample: Sample) -> None:
    """An RBF model's own term in a row's score is its coefficient, and a new row has none."""
    if len(result["fitted_scores"]):
        return  # The held-out rows show it.
    scores, default = result["scores"], result["intercept"] > 0
    own, as_if_new = scores > 0, scores > result["coefficients"]
    taken, reached = (sample.weights[each != default].sum() for each in (own, as_if_new))
    if reached >= _LEAST_REACHED * taken:
        return
    if Merit(count_table(sample, None, as_if_new == sample.positive)).is_hollow:
        warn_caller(
            "The fitted model is constant, or nearly so, on new rows: the kernel is so narrow that "
            "it hardly reaches from one training row to the next. So gap_ says nothing. Lower "
            "gamma, or scale the features."
        )


def _check_square(kernel: Any) -> None:
    if kernel.shape[0] != kernel.shape[1]:
        # scikit-learn reports NaN before the shape. Reading only a corner keeps the refusal quick.
        assert_all_finite(kernel[:100, :100], input_name="X")
        raise ValueError(f"A precomputed kernel matrix must be square; got shape {kernel.shape}.")
