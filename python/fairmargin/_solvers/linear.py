"""Linear models, on rows in memory or on Dask's workers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fairmargin._backend import core
from fairmargin._backend.records import Convergence, LinearResult, LinearSettings, Problem
from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._dask._folds import N_FOLDS
from fairmargin._dask._passes import PassRunner, prediction_moments, selected_shares
from fairmargin._dask._training import DistributedRows
from fairmargin._data.sample import Sample
from fairmargin._solvers.agreement import COMPARED_ROWS, Agreement
from fairmargin._solvers.class_order import ClassOrder
from fairmargin._solvers.combine import combined
from fairmargin._solvers.folds import FoldFit, Folds
from fairmargin._solvers.models import LinearModel, decisions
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
    without_objective,
)
from fairmargin._stats.constraints import NO_CONSTRAINTS, Constraints
from fairmargin._stats.effective_rows import class_rows, mean_noise

_ROUNDING = 1e-6
#: The relative duality gap of a fold's fit, which needs only the signs of its scores. It is fine
#: enough that the fit forgets what its warm start knew of the held-out rows.
_FOLD_TOLERANCE = 1e-3
# A convex fit does not bend to its training rows if it has so many for each weight: in each class,
# and in each group whose mean it is constrained on.
_CLASS_ROWS_PER_WEIGHT = 30
_GROUP_ROWS_PER_WEIGHT = 6
#: A search on the training rows stands if the core's estimate of its optimism is within this. The
#: bias is up to twice the estimate: see `bench/new_rows.py optimism`.
_MOST_OPTIMISM = 0.004
#: Without that estimate, a search needs this many times the rows that a convex fit does.
_SEARCH_FACTOR = 50
#: Among the settings' signs: the weight must be zero.
_ZERO = 2


def _model_of(results: Sequence[Any]) -> LinearModel:
    return LinearModel(*(np.array([r[key] for r in results]) for key in ("weights", "intercept")))


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearSolver(Solver):
    settings: LinearSettings
    #: For each of Dask's tasks.
    n_jobs: int | None

    def solve(self, constraints: Constraints) -> Solution:
        if constraints.limits is None:
            if not self.is_measured or not constraints.gap_bands:
                return self._fit(constraints, is_once=True)[0]
            return self._measured(constraints)
        if self._may_search_training_rows(constraints):
            solution, optimism = self._fit(constraints)
            if optimism <= _MOST_OPTIMISM:
                return solution
        start = self._unconstrained
        bound = start.convergence["objective"] - start.convergence["duality_gap"]
        return self._search(start, constraints, bound)

    def solve_from(self, start: Solution, constraints: Constraints) -> Solution:
        if not start.fold_fits:
            return self.solve(constraints)
        return self._search(start, constraints, lower_bound=np.nan)

    def solve_path(
        self, parameter: str, values: Sequence[float]
    ) -> Iterator[tuple[Self, Solution]]:
        """A sparse model starts from the last one, on rows that are read once."""
        if not self.settings.is_sparse:
            yield from super().solve_path(parameter, values)
            return
        settings = self.settings._replace(prepared=self._prepared)
        for value in values:
            solver = replace(self._at(parameter, value), settings=settings)
            yield solver, (solution := solver.solve_best())
            settings = settings._replace(warm_start=solution.model.matrix[0])

    @property
    def advice(self) -> Advice:
        if self.settings.signs is not None:
            remedy = "Check that monotonic_cst has the signs for classes_[1], try a larger C"
            return Advice(remedy, self.n_columns)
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

    def scored_rows(
        self, solution: Solution, sample: Sample
    ) -> tuple[FloatArray, Codes, FloatArray]:
        if not self._is_distributed:
            return super().scored_rows(solution, sample)
        gathered, cells, shares = self._folds.held_out(self.problem, self._in_all_folds(solution))
        assert cells is not None
        assert shares is not None
        # Scores out of fold were gathered from the same rows.
        scores = solution.scores if solution.measured_on == OUT_OF_FOLD else gathered.X
        return np.asarray(scores), sample.labels[cells], sample.weights[cells] * shares

    @property
    def _is_distributed(self) -> bool:
        return isinstance(self.problem.X, DistributedRows)

    @cached_property
    def _prepared(self) -> object:
        """The core's copy of the rows, for all fits of them."""
        given = self.settings.prepared
        return given or core.prepare_rows(self.problem, self.settings, self.execution)

    @cached_property
    def _units(self) -> Codes | None:
        """The caller's, or else the sets of resampled copies."""
        if self._is_distributed or self.sample.units is not None:
            return self.sample.units
        copies = core.prepared_copies(self._prepared, self.execution)
        return copies if len(copies) else None

    @cached_property
    def _class_rows(self) -> FloatArray:
        return class_rows(self.sample, self._units)

    @cached_property
    def _folds(self) -> Folds:
        return Folds(self.problem._replace(units=self._units), self.sample, self.execution, False)

    @cached_property
    def _typical_rows(self) -> Any:
        return self.problem.X.typical_rows()

    @cached_property
    def _unconstrained(self) -> Solution:
        solution = self._measured(NO_CONSTRAINTS, needs_folds=True)
        return solution._replace(fold_fits=solution.fold_fits or self._in_all_folds(solution))

    def _in_all_folds(self, solution: Solution) -> tuple[FoldFit, ...]:
        """Let a model that has not bent to its rows stand for each fold's."""
        scores = np.zeros(0) if solution.scores is None else solution.scores
        return tuple(FoldFit(solution.model, scores[rows]) for rows in self._folds.rows)

    def _n_weights(self, model: LinearModel) -> float:
        """Choosing k weights among p is as free as fitting about k (1 + ln(p / k))."""
        kept = np.count_nonzero(model.coef) + 1 if self.settings.is_sparse else self.n_columns + 1
        return float(kept * (1 + np.log((self.n_columns + 1) / kept)))

    def rows_suffice(self, constraints: Constraints, n_weights: float | None = None) -> bool:
        """Whether a convex fit's rates on its training rows are as good as those on new ones."""
        weights = n_weights or self.n_columns + 1
        noise = mean_noise(constraints, self.sample, self._units).max(initial=0)
        return bool(
            self._class_rows.min() >= _CLASS_ROWS_PER_WEIGHT * weights
            and noise * _GROUP_ROWS_PER_WEIGHT * weights <= 1
        )

    def _may_search_training_rows(self, constraints: Constraints) -> bool:
        """Of two classes the core then estimates the optimism. Of more, the counts must show it."""
        if self.problem.classes:
            return self.rows_suffice(constraints, _SEARCH_FACTOR * (self.n_columns + 1))
        if self.settings.is_sparse:
            return self._unconstrained.measured_on != OUT_OF_FOLD
        return self.rows_suffice(NO_CONSTRAINTS)

    def _fit(self, constraints: Constraints, is_once: bool = False) -> tuple[Solution, float]:
        """Solve on the training rows alone. Also return the optimism of a search."""
        order = ClassOrder(self.problem._replace(constraints=constraints), self.sample)
        own, settings = order.problem.constraints, self.settings
        if own.limits is not None:
            noise = mean_noise(own, self.sample, self._units)
            settings = settings._replace(rate_limits=own.limits, mean_noise=noise)
            if settings.is_sparse and not self.problem.classes:
                settings = settings._replace(warm_start=self._unconstrained.model.matrix[0])
        if order.is_swapped and settings.is_sparse:  # So are the weights' signs.
            signs, start = settings.signs, settings.warm_start
            settings = settings._replace(
                signs=None if signs is None else -signs,
                warm_start=None if start is None else -start,
            )
        with showing_progress(self.progress_title, settings) as settings:
            results = order.restore(self._run(order.problem, settings, is_once))
        if self.scale:
            return self._regression(self.scale.restore(results[0])), 0.0
        scores, convergence = columns_of(results, "scores"), joint_convergence(results)
        return self._classification(_model_of(results), scores, convergence), results[0]["optimism"]

    def _measured(self, constraints: Constraints, needs_folds: bool = False) -> Solution:
        """Solve a convex problem on all rows and, unless they suffice, again without each fold."""
        solution = self._fit(constraints)[0]
        if self.rows_suffice(constraints, self._n_weights(solution.model)):
            return solution
        problem = self.problem._replace(constraints=constraints)
        if not needs_folds and len(own_parts := self._own_parts(problem, solution.model)):
            own = solution.predictions if solution.scores is None else solution.scores
            scores = own - own_parts
            judged = scores if self.scale else decisions(scores)
            return solution._replace(out_of_fold=judged, scores=scores, measured_on=LEFT_OUT)
        settings = self.settings._replace(tol=max(self.settings.tol, _FOLD_TOLERANCE))
        # Only a regulariser makes a fit forget the rows that its start has separated.
        is_warm = settings.is_penalised and not problem.classes and not self.scale
        settings = settings._replace(warm_start=solution.model.matrix[0] if is_warm else None)
        fits = self._fold_fits(problem, [settings] * N_FOLDS)
        held_out = self._folds.held_out(problem, fits)
        scores = held_out.problem.X
        return solution._replace(
            out_of_fold=held_out.by_entry(scores if self.scale else decisions(scores)),
            scores=scores,
            measured_on=OUT_OF_FOLD,
            fold_fits=fits,
        )

    def _own_parts(self, problem: Problem, model: LinearModel) -> FloatArray:
        """Return what a sparse model's scores owe to their own rows, or else nothing."""
        if not self.settings.is_sparse or self.sample.units is not None:
            return np.zeros(0)
        centre, unit = self.scale[:2] if self.scale else (0.0, 1.0)
        start = np.append(model.coef, model.intercept - centre) / unit
        settings = self.settings._replace(warm_start=start, prepared=self._prepared)
        return unit * core.sparse_own_parts(problem, settings, self.execution)

    def _fold_fits(self, problem: Problem, settings: list[LinearSettings]) -> tuple[FoldFit, ...]:
        jobs = list(zip(self._folds.outside(problem), settings, strict=True))
        if self._is_distributed:
            runs = [self._run(*job) for job in jobs]
        else:
            runs = core.prepared_fits(self._prepared, jobs, self.execution)
        runs = [[self.scale.restore(run[0])] if self.scale else run for run in runs]
        return tuple(
            FoldFit(_model_of(run), columns_of(run, "scores")[rows])
            for run, rows in zip(runs, self._folds.rows, strict=True)
        )

    def _search(self, start: Solution, constraints: Constraints, lower_bound: float) -> Solution:
        """Weigh the start's scores and the group models' until the rules hold out of fold. The
        same sum of the models of all rows is one linear model."""
        problem, outputs = self.problem._replace(constraints=constraints), len(start.model.coef)
        if (strengths := self.settings.strengths) is not None:
            # The FBI-loss weighs a row on the boundary, where q = 1/2, by this much more.
            problem = problem._replace(costs=problem.costs * np.exp(strengths / 2))
        ordered = ClassOrder(problem, self.sample).problem
        whole, *fits = self._with_group_models(ordered, start)
        held_out = self._folds.held_out(problem, fits)
        columns, limits = held_out.problem.X, [constraints.band_limits()]
        agreement = self._agreement(whole.model, [fit.model for fit in fits])

        def search(first: int) -> FloatArray:
            used = slice(first, columns.shape[1])
            found = agreement.search(held_out.problem, self.sample, limits, used, self.execution)
            return np.asarray(found[0])

        weights = search(0)
        # A constant model's scores differ less between rows than between folds. The first group
        # model, which is of the labels, takes their place.
        is_constant = outputs == 1 and np.ptp(start.predictions[self.sample.is_present] * 1.0) == 0
        if is_constant and not np.array_equal(weights, np.eye(len(weights))[0]):
            weights = search(1)
        scores, weights = combined(columns, weights), weights.reshape(len(weights), -1)
        if not np.array_equal(weights, np.eye(*weights.shape)):
            matrix = combined(whole.model.matrix.T, np.vstack([weights[:-1], np.zeros(outputs)])).T
            matrix[:, -1] += weights[-1]
            if outputs > 1 and "hinge" not in self.settings.loss:
                matrix -= matrix.mean(axis=0)
            if (signs := self.settings.signs) is not None and (matrix[0, :-1] * signs < 0).any():
                sums = [matrix[0, :-1], *(weights[:-1, 0] @ fit.model.coef for fit in fits)]
                start = self._without([each * signs < 0 for each in sums], start, lower_bound)
                return self._search(start, constraints, lower_bound)
            start = self._searched(matrix, start.convergence, lower_bound)
        out_of_fold = held_out.by_entry(decisions(scores))
        return start._replace(out_of_fold=out_of_fold, scores=scores, measured_on=OUT_OF_FOLD)

    def _agreement(self, whole: LinearModel, models: list[LinearModel]) -> Agreement:
        """Each fold's rows are scored by the whole model, and by another fold's."""
        others = [models[-1], *models[:-1]]
        if self._is_distributed:
            pairs = (np.vstack([whole.matrix, other.matrix]) for other in others)
            fits = [FoldFit(LinearModel.of_matrix(pair), np.zeros(0)) for pair in pairs]
            return Agreement(*np.hsplit(self._folds.held_out(self.problem, fits).problem.X, 2))
        count, scores = COMPARED_ROWS + len(whole.coef), []
        for rows, other in zip(self._folds.rows, others, strict=True):
            X = self.problem.X[rows[:: 1 + len(rows) // count]]
            scores.append([X @ model.coef.T + model.intercept for model in (whole, other)])
        return Agreement(*np.concatenate(scores, axis=1))

    def _without(self, turned: list[NDArray[Any]], start: Solution, lower_bound: float) -> Solution:
        """Fit again without the columns whose signs the search has turned, in the whole model and
        in each fold's.

        The whole model's were chosen with the held-out rows, so a fold follows it only in dropping
        a few. One of those may be what the rules hinge on, and then all fits must agree on it.
        """
        if self.rows_suffice(NO_CONSTRAINTS, turned[0].sum()):
            turned = turned[:1] * len(turned)

        def settings_without(dropped: NDArray[Any], model: LinearModel) -> LinearSettings:
            is_zero = dropped | (model.coef[0] == 0)
            signs = np.where(is_zero, np.int8(_ZERO), np.asarray(self.settings.signs))
            return self.settings._replace(signs=signs, warm_start=model.matrix[0])

        problem = self.problem._replace(constraints=NO_CONSTRAINTS)
        whole = self._run(problem, settings_without(turned[0], start.model))
        convergence = joint_convergence([{"certificate": start.convergence}, *whole])
        solution = self._searched(_model_of(whole).matrix, convergence, lower_bound)
        fits = self._in_all_folds(solution)
        if start.measured_on == OUT_OF_FOLD:
            models = (fit.model for fit in start.fold_fits)
            fits = self._fold_fits(problem, list(map(settings_without, turned[1:], models)))
        return solution._replace(fold_fits=fits, measured_on=start.measured_on)

    def _searched(self, matrix: FloatArray, start: Convergence, lower_bound: float) -> Solution:
        model = LinearModel.of_matrix(matrix)
        status = "searched" if start["status"] == "optimal" else start["status"]
        convergence = without_objective(status, start["iterations"])
        if len(matrix) > 1:
            scores = model.scores(self.problem.X, self.execution)
            return self._classification(model, scores, convergence)
        settings = self.settings._replace(warm_start=matrix[0], max_iter=0)
        (result,) = self._run(self.problem._replace(constraints=NO_CONSTRAINTS), settings)
        objective = result["certificate"]["objective"]
        convergence["objective"], convergence["constraint_residual"] = objective, 0.0
        convergence["duality_gap"] = objective - lower_bound
        return self._classification(model, result["scores"], convergence)

    def _with_group_models(self, problem: Problem, start: Solution) -> list[FoldFit]:
        """Return the whole model and each fold's, beside group models that have their zeros."""
        own = [FoldFit(start.model, np.zeros((0, len(start.model.coef)))), *start.fold_fits]
        parts, count = [problem, *self._folds.outside(problem)], float(self._class_rows.sum())
        if self._is_distributed:
            runners = (PassRunner(part.X, part, None, self.n_jobs) for part in parts)
            runs = [
                core.group_models_in_blocks(self._cells(part), run, count, self.execution)
                for part, run in zip(parts, runners, strict=True)
            ]
        else:
            zeros = (fit.model.matrix[0] if self.settings.is_sparse else None for fit in own)
            jobs = list(zip(parts, zeros, [np.zeros(0, np.intp), *self._folds.rows], strict=True))
            runs = core.prepared_group_models(self._prepared, jobs, count, self.execution)
        return [
            FoldFit(
                LinearModel.of_matrix(np.vstack([fit.model.matrix, _model_of(run).matrix])),
                np.column_stack([fit.scores, columns_of(run, "scores")]),
            )
            for fit, run in zip(own, runs, strict=True)
        ]

    def _cells(self, problem: Problem) -> Problem:
        return problem._replace(X=self._typical_rows)

    def _run(
        self, problem: Problem, settings: LinearSettings, is_once: bool = False
    ) -> list[LinearResult]:
        if self._is_distributed:
            target_scale = self.scale[:2] if self.scale else (0.0, 1.0)
            run = PassRunner(problem.X, problem, settings.strengths, self.n_jobs, target_scale)
            return [core.fit_linear_in_blocks(self._cells(problem), run, settings, self.execution)]
        prepared = settings.prepared if is_once else self._prepared
        return core.fit_linear(problem, settings._replace(prepared=prepared), self.execution)

    def _classification(
        self, model: LinearModel, scores: Any, convergence: Convergence
    ) -> Solution:
        if self._is_distributed:
            predictions = self._selected_shares(model)
        elif scores.ndim > 1:
            predictions = settled_decisions(scores, _ROUNDING, lambda k: self._scores(model, k))
        else:
            predictions = scores > 0
        return Solution(model, convergence, predictions, scores=scores)

    def _selected_shares(self, model: LinearModel) -> NDArray[Any]:
        return selected_shares(self.problem.X, model.coef[0], float(model.intercept[0]))

    def _regression(self, result: LinearResult) -> Solution:
        model, predictions = LinearModel(result["weights"], result["intercept"]), result["scores"]
        if self._is_distributed:
            predictions, errors = prediction_moments(self.problem.X, *model)
        else:
            errors = np.square(self.sample.residuals(predictions))
        return Solution(model, result["certificate"], predictions, squared_errors=errors)
