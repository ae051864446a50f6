"""The wrapper's model, a weighted sum of learners' outputs, and the solver that weighs them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from fairmargin._backend.execution import Execution
from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._base.limits import Limits
from fairmargin._base.state import record
from fairmargin._solvers.agreement import Agreement
from fairmargin._solvers.combine import combined, search_weights
from fairmargin._solvers.models import between, decisions
from fairmargin._solvers.solver import OUT_OF_FOLD, Advice, Solution, Solver, without_objective
from fairmargin._stats.constraints import Constraints
from fairmargin._wrapper.outputs import Output, mean_of


@record("combination")
class Combination(NamedTuple):
    #: The learner; unless it is frozen, the same at its best stage; and the group models. Each is
    #: a mean of outputs, and gives a column, or for many classes the learner one for each.
    outputs: list[list[Output]]
    #: One for each column and then the intercept. For many classes, a row of them each.
    weights: FloatArray

    @property
    def is_unconstrained(self) -> bool:
        """Whether it is the learner as it is."""
        by_class = self.weights.reshape(len(self.weights), -1)
        return np.array_equal(by_class, np.eye(*by_class.shape))

    @property
    def n_weights(self) -> int:
        return 1 + sum(mean[0].classes or 1 for mean in self.outputs)

    def attributes(self) -> dict[str, Any]:
        return {"_model_": self}

    def scores(self, X: Any, execution: Execution | None = None) -> FloatArray:
        if self.weights.ndim > 1:
            columns = np.column_stack([mean_of(outputs, X) for outputs in self.outputs])
            return combined(columns, self.weights)
        # A constant model too must have its rows checked and counted.
        used = np.flatnonzero(self.weights[:-1]).tolist() or [0]
        columns = np.column_stack([mean_of(self.outputs[k], X) for k in used])
        return combined(columns, self.weights[[*used, -1]])

    def blend(self, other: Self, share: float) -> Self:
        return self._replace(weights=between(self.weights, other.weights, share))


@dataclass(frozen=True, eq=False, kw_only=True)
class CombinationSolver(Solver):
    """The problem's columns are the outputs on rows that are new to them."""

    outputs: list[list[Output]]
    #: The column that a search starts from. Those before it take no part.
    start: int = 0
    #: Added to the learner's score, where its own threshold does not suit the costs.
    shift: float = 0.0
    #: Where there are group models.
    agreement: Agreement | None = None

    def solve(self, constraints: Constraints) -> Solution:
        solution = self.solution_of(self.unconstrained_weights)
        if not constraints.bands:
            return solution
        # The learner stays whole if it keeps the rules as it is.
        limits = constraints.band_limits()
        if np.array_equal(self.by_threshold(constraints, limits), solution.model.weights):
            return solution
        return self.solution_of(self.search(constraints, [limits])[0])

    @property
    def advice(self) -> Advice:
        return Advice("Try another estimator")

    @property
    def unconstrained_weights(self) -> FloatArray:
        weights = np.eye(self.n_columns + 1, self.problem.classes or 1)
        return weights if self.problem.classes else np.append(weights[:-1], self.shift)

    def solution_of(self, weights: FloatArray) -> Solution:
        model, scores = self._model_of(weights), combined(self.problem.X, weights)
        convergence = without_objective("optimal" if model.is_unconstrained else "searched")
        return Solution(
            model,
            convergence,
            decisions(scores),
            decisions(scores),
            scores,
            measured_on=OUT_OF_FOLD,
        )

    def search(self, constraints: Constraints, limits: Sequence[Sequence[Limits]]) -> FloatArray:
        """Return the weights for each set of limits on the constraints' bands."""
        return self._search(constraints, limits, slice(self.start, self.n_columns))

    def by_threshold(self, constraints: Constraints, limits: Sequence[Limits]) -> FloatArray:
        """Return the weights of the learner's own score, with its threshold within the limits."""
        return np.asarray(
            self._search(constraints, [limits], slice(0, self.problem.classes or 1))[0]
        )

    def _model_of(self, weights: FloatArray) -> Any:
        return Combination(self.outputs, weights)

    def _scores(self, model: Any, rows: Codes) -> FloatArray:
        return combined(self.problem.X[rows], model.weights)

    def _search(
        self, constraints: Constraints, limits: Sequence[Sequence[Limits]], used: slice
    ) -> FloatArray:
        problem, agreement = self.problem._replace(constraints=constraints), self.agreement
        if self.shift:
            shifts = self.shift * (np.arange(self.n_columns) == used.start)
            problem = problem._replace(X=problem.X + shifts)
            agreement = agreement and Agreement(*(each + shifts for each in agreement))
        search = agreement.search if agreement else search_weights
        found = search(problem, self.sample, limits, used, self.execution)
        found[:, -1] += self.shift * found[:, used.start]
        return found
