"""Kernel SVMs, exact or on landmarks, for classes and for real targets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fairmargin._backend import core
from fairmargin._backend.records import KernelSvmResult, KernelSvmSettings
from fairmargin._base.arrays import FloatArray
from fairmargin._data.sample import Sample
from fairmargin._solvers.class_order import ClassOrder
from fairmargin._solvers.models import KernelModel, decisions
from fairmargin._solvers.progress import showing_progress
from fairmargin._solvers.solver import (
    Advice,
    Solution,
    Solver,
    columns_of,
    joint_convergence,
    settled_decisions,
)
from fairmargin._stats.confusion import ConfusionSummary
from fairmargin._stats.constraints import Constraints
from fairmargin._stats.means import NEGLIGIBLE_R2
from fairmargin._stats.rates import confusion_table
from fairmargin._warnings import FairnessWarning

#: Warn of memorising if fewer than this share of minority predictions survive leaving out the row's
#: own kernel term. Sound fits of six real data sets kept 0.68 or more.
_LEAST_SURVIVING_PREDICTIONS = 0.4
#: The same for the variance of a regression's predictions.
_LEAST_SURVIVING_VARIANCE = 0.15
_NARROW_KERNEL = (
    FairnessWarning,
    "The fitted model is constant, or nearly so, on new rows: the kernel is so narrow that it "
    "hardly reaches from one training row to the next. So gap_ says nothing. Lower gamma, or scale "
    "the features.",
)


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelSolver(Solver):
    settings: KernelSvmSettings

    def solve(self, constraints: Constraints) -> Solution:
        order = ClassOrder(self.problem._replace(constraints=constraints), self.sample)
        limited = self.settings._replace(rate_limits=order.problem.constraints.limits)
        with showing_progress(self.progress_title, limited) as settings:
            results = order.restore(core.fit_kernel_svm(order.problem, settings, self.execution))
        if self.scale:
            results = [self.scale.restore(results[0])]
        solution = self._solution(results)
        # Rows out of fold would show it themselves.
        is_in_doubt = settings.kernel.kind == "rbf" and solution.out_of_fold is None
        memorises = _memorises_targets if self.scale else _memorises_labels
        if constraints.bands and is_in_doubt and memorises(results, self.sample):
            return solution._replace(findings=(_NARROW_KERNEL,))
        return solution

    def solve_path(self, parameter: str, values: Sequence[float]) -> Iterator[Solution]:
        """The exact solver shares kernel values along C, and the last solution along epsilon."""
        problem, settings = self.problem, self.settings
        is_exact = not settings.landmarks and settings.kernel.kind != "linear"
        if problem.constraints.rules or problem.classes or not is_exact:
            yield from super().solve_path(parameter, values)
        elif parameter == "C":
            scales = np.array(values, dtype=np.float64)
            for result in core.fit_kernel_svm_path(problem, scales, settings, self.execution):
                yield self._solution([result])
        else:
            for value in values:
                step = self._at(parameter, value).problem
                results = core.fit_kernel_svm(step, settings, self.execution)
                settings = settings._replace(warm_start=results[0]["alpha"])
                yield self._solution(results)

    @property
    def advice(self) -> Advice:
        kind, landmarks = self.settings.kernel.kind, self.settings.landmarks
        if landmarks:
            remedy = "Raise n_components, try another C or gamma"
            return Advice(remedy, landmarks, "raise n_components", is_approximate=True)
        if kind in ("rbf", "poly"):
            return Advice("Try another C or gamma")
        return Advice("Try a larger C", self.n_columns if kind == "linear" else np.inf)

    def _solution(self, results: list[KernelSvmResult]) -> Solution:
        X, convergence = self.problem.X, joint_convergence(results)
        labels = np.zeros_like(self.sample.labels) if self.scale else self.sample.labels
        model = KernelModel.of_results(self.settings.kernel, results, X, labels)
        judged = columns_of(results, "scores")
        if self.scale:
            errors = np.square(self.sample.residuals(judged))
            return Solution(model, convergence, judged, squared_errors=errors)
        is_out_of_fold = bool(len(results[0]["fitted_scores"]))
        predictions = settled_decisions(
            columns_of(results, "fitted_scores") if is_out_of_fold else judged,
            max(self.settings.tol, 1e-6),
            lambda rows: model.scores(X[rows], self.execution, is_once=True),
        )
        out_of_fold = decisions(judged) if is_out_of_fold else None
        return Solution(model, convergence, predictions, out_of_fold, judged)


def _as_if_new(results: list[KernelSvmResult]) -> FloatArray:
    """An RBF model's own term in a row's score is its coefficient, and a new row has none."""
    return columns_of(results, "scores") - columns_of(results, "coefficients")


def _memorises_labels(results: list[KernelSvmResult], sample: Sample) -> bool:
    scores, intercepts = columns_of(results, "scores"), [each["intercept"] for each in results]
    by_intercept = decisions(np.reshape(intercepts, (1, *scores.shape[1:])))
    own, as_if_new = decisions(scores), decisions(_as_if_new(results))
    made, surviving = (sample.weights[each != by_intercept].sum() for each in (own, as_if_new))
    if surviving >= _LEAST_SURVIVING_PREDICTIONS * made:
        return False
    return ConfusionSummary(confusion_table(sample, as_if_new)).is_near_constant


def _memorises_targets(results: list[KernelSvmResult], sample: Sample) -> bool:
    as_if_new, rows = _as_if_new(results), sample.is_present
    columns = [sample.targets, results[0]["scores"], as_if_new, sample.residuals(as_if_new)]
    whole, own, surviving, missed = np.diag(
        np.cov(np.array(columns)[:, rows], aweights=sample.weights[rows], bias=True)
    )
    return bool(
        surviving < _LEAST_SURVIVING_VARIANCE * own and missed > (1 - NEGLIGIBLE_R2) * whole
    )
