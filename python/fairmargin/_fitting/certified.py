"""The base of the estimators that one of the core's solvers fits, and certifies."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import NotFittedError

from fairmargin._backend import core
from fairmargin._backend.execution import execution
from fairmargin._backend.records import Certificate
from fairmargin._base.arrays import FloatArray
from fairmargin._base.estimator import Estimator
from fairmargin._fitting.diagnosis import warn_if_unconverged
from fairmargin._fitting.progress import print_certificate

_WORST_FIRST = ("indefinite_kernel", "iteration_limit", "precision_limit", "searched", "optimal")


class Certified(Estimator):
    tol: float
    max_iter: int
    verbose: bool | int
    n_jobs: int | None
    intercept_: Any
    n_iter_: NDArray[np.int_]

    def _require_fit(self) -> None:
        if not hasattr(self, "intercept_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")

    def _quiet_copy(self) -> Self:
        quiet = copy.copy(self)
        quiet.verbose = False
        return quiet

    def _linear_scores(self, X: Any, weights: ArrayLike) -> FloatArray:
        """`weights` has a row for each output. A single output comes flat."""
        rows, where = np.require(weights, np.float64, ["C", "ALIGNED"]), execution(self.n_jobs)
        scores = [
            core.linear_scores(X, row, float(intercept), where)
            for row, intercept in zip(rows, np.atleast_1d(self.intercept_), strict=True)
        ]
        return scores[0] if len(scores) == 1 else np.column_stack(scores)

    def _record_certificate(self, certificate: Certificate) -> None:
        self.status_ = certificate["status"]
        self.n_iter_ = np.array([certificate["iterations"]])
        self.objective_ = certificate["objective"]
        self.duality_gap_ = certificate["duality_gap"]
        self.constraint_residual_ = certificate["constraint_residual"]
        if self.verbose:
            print_certificate(self, certificate)
        warn_if_unconverged(type(self).__name__, certificate)


def joint_certificate(parts: Sequence[Certificate]) -> Certificate:
    """That of a model whose objective is the sum of its parts'."""
    return Certificate(
        status=min((part["status"] for part in parts), key=_WORST_FIRST.index),
        iterations=sum(part["iterations"] for part in parts),
        objective=sum(part["objective"] for part in parts),
        duality_gap=sum(part["duality_gap"] for part in parts),
        constraint_residual=max(part["constraint_residual"] for part in parts),
    )
