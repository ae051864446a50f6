"""Linear models, on rows in memory or on Dask's workers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairmargin._backend import core
from fairmargin._backend.records import LinearResult, LinearSettings, Problem
from fairmargin._base.arrays import Codes
from fairmargin._dask._passes import PassRunner, prediction_moments, selected_shares
from fairmargin._dask._training import DistributedRows
from fairmargin._solvers.class_order import ClassOrder
from fairmargin._solvers.models import LinearModel
from fairmargin._solvers.progress import showing_progress
from fairmargin._solvers.solver import (
    Advice,
    Solution,
    Solver,
    columns_of,
    joint_convergence,
    settled_decisions,
)
from fairmargin._stats.constraints import Constraints

_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearSolver(Solver):
    settings: LinearSettings
    #: For each of Dask's tasks.
    n_jobs: int | None

    def solve(self, constraints: Constraints) -> Solution:
        order = ClassOrder(self.problem._replace(constraints=constraints), self.sample)
        results = order.restore(self._run(order.problem))
        if self.scale:
            return self._regression(self.scale.restore(results[0]))
        model = LinearModel(
            *(np.array([r[key] for r in results]) for key in ("weights", "intercept"))
        )
        scores = columns_of(results, "scores")
        if self._is_distributed:
            predictions = self._selected_shares(model)
        elif len(results) > 1:
            predictions = settled_decisions(scores, _ROUNDING, lambda k: self._scores(model, k))
        else:
            predictions = scores > 0
        return Solution(model, joint_convergence(results), predictions, scores=scores)

    @property
    def advice(self) -> Advice:
        return Advice("Try a larger C", self.n_columns)

    @property
    def n_columns(self) -> int:
        return int(self.problem.X.header.shape[1]) if self._is_distributed else super().n_columns

    def blend_predictor(
        self, first: Solution, second: Solution, held_out: Codes
    ) -> Callable[[float], NDArray[Any]]:
        if not self._is_distributed:
            return super().blend_predictor(first, second, held_out)
        return cache(lambda share: self._selected_shares(first.model.blend(second.model, share)))

    @property
    def _is_distributed(self) -> bool:
        return isinstance(self.problem.X, DistributedRows)

    def _run(self, problem: Problem) -> list[LinearResult]:
        limited = self.settings._replace(rate_limits=problem.constraints.limits)
        with showing_progress(self.progress_title, limited) as settings:
            if not self._is_distributed:
                return core.fit_linear(problem, settings, self.execution)
            target_scale = self.scale[:2] if self.scale else (0.0, 1.0)
            run = PassRunner(problem.X, problem, settings.strengths, self.n_jobs, target_scale)
            cells = problem._replace(X=problem.X.typical_rows())
            return [core.fit_linear_in_blocks(cells, run, settings, self.execution)]

    def _selected_shares(self, model: LinearModel) -> NDArray[Any]:
        return selected_shares(self.problem.X, model.coef[0], float(model.intercept[0]))

    def _regression(self, result: LinearResult) -> Solution:
        model, predictions = LinearModel(result["weights"], result["intercept"]), result["scores"]
        if self._is_distributed:
            predictions, errors = prediction_moments(self.problem.X, *model)
        else:
            errors = np.square(self.sample.residuals(predictions))
        return Solution(model, result["certificate"], predictions, squared_errors=errors)
