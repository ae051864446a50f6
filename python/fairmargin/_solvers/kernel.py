"""Kernel SVMs, exact or on landmarks, for classes and for real targets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from fairmargin._backend import core
from fairmargin._backend.records import (
    KernelSvmResult,
    KernelSvmSettings,
    LinearSettings,
    Problem,
    SearchStart,
)
from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._solvers.class_order import ClassOrder
from fairmargin._solvers.folds import FoldFit, Folds
from fairmargin._solvers.linear import LinearSolver
from fairmargin._solvers.models import KernelModel, decisions
from fairmargin._solvers.progress import showing_progress
from fairmargin._solvers.solver import (
    LEFT_OUT,
    OUT_OF_FOLD,
    Advice,
    Solution,
    Solver,
    columns_of,
    joint_convergence,
    settled_decisions,
)
from fairmargin._stats.constraints import Constraints

#: A linear kernel under rules is fitted in the primal, to at least this relative duality gap.
_PRIMAL_TOLERANCE = 1e-6
#: Of the targets' spread. Where a regression's scores owe more to their own rows, on average, the
#: estimate of that is too rough for a gap in means.
_LARGEST_OWN_PART = 0.2
#: With fewer, the folds of a search take no time worth saving.
_MANY_ROWS = 10_000
#: Where a correction costs more, folds of the unconstrained model can find a better one. Its
#: leave-one-out scores do not: on the law school table they gain half as much.
_MOST_ADDED_ERRORS = 0.005
_CENTRES = ("centre_values", "centre_indices", "centre_starts")


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelSolver(Solver):
    settings: KernelSvmSettings
    #: Whether a model that holds the groups' means together names each row's group.
    reveals_groups: bool

    def solve(self, constraints: Constraints) -> Solution:
        if constraints.limits is not None and self.settings.kernel.kind == "linear":
            return self._expanded(self._primal.solve(constraints))
        return self._solve(constraints)

    def solve_from(self, start: Solution, constraints: Constraints) -> Solution:
        """Correct that model, on the scores by which it was measured, where that spares folds."""
        # A row that costs nothing is scored only while a constraint holds it.
        costs = self.problem.costs[self.sample.is_present]
        if not start.fold_fits or len(costs) < _MANY_ROWS or not costs.all():
            return self.solve(constraints)
        (result,) = start.fold_fits
        held_out = {"scores": start.scores, "fitted_scores": result["scores"]}
        corrected = self._solve(constraints, result | held_out)
        before, after = (
            np.average(each.out_of_fold != self.sample.labels, weights=self.problem.costs)
            for each in (start, corrected)
        )
        return corrected if after <= before + _MOST_ADDED_ERRORS else self.solve(constraints)

    def solve_path(
        self, parameter: str, values: Sequence[float]
    ) -> Iterator[tuple[Self, Solution]]:
        """The exact solver shares kernel values along C, and the last solution along epsilon."""
        problem, constraints = self.problem, self.problem.constraints
        settings = self._settings_for(constraints)
        if constraints.rules or problem.classes or not self._is_exact:
            yield from super().solve_path(parameter, values)
        elif parameter == "C":
            scales = np.array(values, dtype=np.float64)
            path = core.fit_kernel_svm_path(problem, scales, settings, self.execution)
            for value, result in zip(values, path, strict=True):
                yield (
                    (solver := self._at(parameter, value)),
                    solver._solution([result], constraints),
                )
        else:
            for value in values:
                solver = self._at(parameter, value)
                results = core.fit_kernel_svm(solver.problem, settings, self.execution)
                settings = settings._replace(warm_start=results[0]["alpha"])
                yield solver, solver._solution(results, constraints)

    @property
    def has_kernel(self) -> bool:
        return self.settings.kernel.kind != "linear"

    @property
    def advice(self) -> Advice:
        kind, landmarks = self.settings.kernel.kind, self.settings.landmarks
        if landmarks:
            remedy = "Raise n_components, try another C or gamma"
            return Advice(remedy, landmarks, "raise n_components", is_approximate=True)
        if kind in ("rbf", "poly"):
            return Advice("Try another C or gamma")
        return Advice("Try a larger C", self.n_columns if kind == "linear" else np.inf)

    @property
    def _is_exact(self) -> bool:
        """Whether the dual solver does the work, and not one on columns or landmarks."""
        return self.has_kernel and not self.settings.landmarks

    @cached_property
    def _primal(self) -> LinearSolver:
        tol = min(self.settings.tol, _PRIMAL_TOLERANCE)
        settings = LinearSettings(
            "squared" if self.scale else "hinge", None, tol, self.settings.max_iter, None
        )
        common = {field.name: getattr(self, field.name) for field in fields(Solver)}
        return LinearSolver(settings=settings, n_jobs=None, **common)

    def _solve(self, constraints: Constraints, start: Any = None) -> Solution:
        order = ClassOrder(self.problem._replace(constraints=constraints), self.sample)
        limits = order.problem.constraints.limits
        limited = self._settings_for(constraints)._replace(rate_limits=limits)
        if start:
            known = order.restore([start])[0] | start["certificate"]
            limited = limited._replace(start=SearchStart(*map(known.get, SearchStart._fields)))
        with showing_progress(self.progress_title, limited) as settings:
            results = order.restore(core.fit_kernel_svm(order.problem, settings, self.execution))
        if start:
            results[0].update({name: start[name] for name in _CENTRES})  # type: ignore[typeddict-item]
            results[0]["certificate"]["iterations"] += start["certificate"]["iterations"]
        return self._solution(results, constraints)

    def _needs_measuring(self, constraints: Constraints) -> bool:
        is_wanted = self.is_measured and constraints.limits is None and bool(constraints.gap_bands)
        if not is_wanted or self._is_exact:
            return is_wanted
        return not self._primal.rows_suffice(constraints, self.settings.landmarks)

    def _settings_for(self, constraints: Constraints) -> KernelSvmSettings:
        """Leaving out one row shows nothing while others of its unit stay in. And the estimate of
        it fails in few dimensions, where the free rows soon change their roles."""
        is_estimated = self._is_exact and self.problem.units is None
        return self.settings._replace(
            with_own_parts=is_estimated and self._needs_measuring(constraints)
        )

    def _scores(self, model: Any, rows: Codes) -> FloatArray:
        return np.asarray(model.scores(self.problem.X[rows], self.execution, is_once=True))

    def _model(self, results: Sequence[Any]) -> KernelModel:
        labels = np.zeros_like(self.sample.labels) if self.scale else self.sample.labels
        return KernelModel.of_results(self.settings.kernel, results, self.problem.X, labels)

    def _restored(self, results: list[KernelSvmResult]) -> list[KernelSvmResult]:
        return [self.scale.restore(results[0])] if self.scale else results

    def _solution(self, results: list[KernelSvmResult], constraints: Constraints) -> Solution:
        results = self._restored(results)
        model, judged, where = self._model(results), columns_of(results, "scores"), OUT_OF_FOLD
        own = columns_of(results, "fitted_scores") if constraints.limits is not None else judged
        if constraints.bands and constraints.limits is None:
            model = model._replace(reveals_groups=self.reveals_groups)
        if self.scale:
            errors = np.square(self.sample.residuals(own))
            solution = Solution(model, joint_convergence(results), own, squared_errors=errors)
        else:
            doubt = max(self.settings.tol, 1e-6)
            predictions = settled_decisions(own, doubt, lambda rows: self._scores(model, rows))
            solution = Solution(model, joint_convergence(results), predictions, scores=own)
        if all(self._is_trusted(each["own_parts"]) for each in results):
            judged, where = own - columns_of(results, "own_parts"), LEFT_OUT
        elif self._needs_measuring(constraints):
            judged = self._out_of_fold(self.problem._replace(constraints=constraints))
        elif constraints.limits is None:
            return solution
        if self._is_exact and len(results) == 1 and constraints.limits is None:
            solution = solution._replace(fold_fits=tuple(results))
        out_of_fold = judged if self.scale else decisions(judged)
        return solution._replace(out_of_fold=out_of_fold, scores=judged, measured_on=where)

    def _is_trusted(self, own_parts: FloatArray) -> bool:
        if not len(own_parts) or not self.scale:
            return bool(len(own_parts))
        typical = np.average(np.abs(np.nan_to_num(own_parts)), weights=self.sample.weights)
        return bool(typical < _LARGEST_OWN_PART * self.scale.unit)

    def _out_of_fold(self, problem: Problem) -> FloatArray:
        has_features = self.settings.kernel.kind != "precomputed"
        folds = Folds(problem, self.sample, self.execution, has_features)
        fits = []
        for part, rows in zip(folds.outside(problem), folds.rows, strict=True):
            results = core.fit_kernel_svm(part, self.settings, self.execution)
            model = self._model(self._restored(results))
            fits.append(FoldFit(model, self._scores(model, rows) if len(rows) else np.zeros(0)))
        return np.asarray(folds.held_out(problem, fits).problem.X)

    def _expanded(self, primal: Solution) -> Solution:
        """Find the rows' coefficients of a linear model."""
        problem, results = self.problem, []
        scores = primal.model.scores(problem.X, self.execution).reshape(len(problem.costs), -1)
        for k, (weights, intercept) in enumerate(zip(*primal.model, strict=True)):
            margins = np.where(self.sample.labels == k, 1, -1) if problem.classes else 1
            own = np.where(self.sample.is_present, margins * scores[:, k], np.nan)
            coefficients = core.row_coefficients(problem, weights, own, self.execution)
            results.append(
                {"coefficients": coefficients, "weights": weights, "intercept": intercept}
            )
        return primal._replace(model=self._model(results))
