"""The path that every classifier takes from `fit`'s arguments to its fitted attributes."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags

from fairmargin import _core
from fairmargin._backend.execution import execution
from fairmargin._backend.records import Certificate, FloatArray, Problem
from fairmargin._base.parameters import check_flag, check_max_gap, check_number
from fairmargin._criteria.constraints import Constraints, build_constraints
from fairmargin._dask._lazy import map_rows
from fairmargin._data.containers import is_dask
from fairmargin._data.features import TrainingSet, validate_features, validate_training_set
from fairmargin._fitting import diagnosis
from fairmargin._fitting.progress import print_certificate
from fairmargin._fitting.scoring import Classifier
from fairmargin._warnings import collect_warnings, warn_caller

_LIKELY_CAUSES = {
    "iteration_limit": "it ran out of iterations. The likely cause is a low max_iter, features on "
    "very different scales or a very large C",
    "precision_limit": "rounding errors are larger than tol. The likely cause is features on very "
    "different scales, a very large C or a very small tol",
}


class Solution(NamedTuple):
    certificate: Certificate
    #: Whether each training row is put in `classes_[1]`; for a Dask cell, the share of its rows.
    predictions: NDArray[Any]
    #: The same out of fold, where `gap_` is measured so.
    held_out: NDArray[np.bool_] | None = None


class FairClassifier(Classifier, ABC):
    __metadata_request__fit: ClassVar = {"sensitive_features": True}

    C: float
    constraint: str | None
    epsilon: float
    max_gap: float | None
    intersect: bool
    pos_label: Any
    class_weight: Any
    tol: float
    max_iter: int
    verbose: bool | int
    n_jobs: int | None
    classes_: NDArray[Any]
    intercept_: FloatArray
    n_iter_: NDArray[np.int_]

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        sensitive_features: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. If this raises or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. For a linear model, all arguments may be Dask collections.
        y : array-like of shape (n_samples,)
            Labels of two classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, which act as if the rows were repeated that often.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            Each row's group. Without it, the fit warns and is unconstrained.

        Returns
        -------
        self
        """
        with self._draft() as draft:
            data, problem = draft._prepare(X, y, sample_weight, sensitive_features)
            solution = draft._solve(data, problem)
            draft._record(solution, problem)
            draft._warn_if_hollow(solution, data, problem)
        return self

    def decision_function(self, X: ArrayLike) -> FloatArray:
        """Return each row's score. A positive one predicts `classes_[1]`."""
        self._require_fit()
        if is_dask(X):
            return map_rows(self, "decision_function", X)
        return self._scores(validate_features(self, X))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return each row's class. This is deterministic, and needs no groups."""
        self._require_fit()
        if is_dask(X):
            return map_rows(self, "predict", X, dtype=np.asarray(self.classes_).dtype)
        is_second_class = self.decision_function(X) > 0
        return np.asarray(self.classes_).take(is_second_class)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _solve(self, data: TrainingSet, problem: Problem) -> Solution:
        """Solve the problem, and set the attributes that make up the model."""

    @abstractmethod
    def _dimensions(self) -> tuple[int, str] | None:
        """Return how many weights the model has and how to get more, unless they are countless."""

    @abstractmethod
    def _scores(self, X: Any) -> FloatArray:
        """Return the scores of validated rows."""

    def _require_fit(self) -> None:
        if not hasattr(self, "classes_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")

    def _linear_scores(self, X: Any, weights: ArrayLike) -> FloatArray:
        weights = np.require(weights, np.float64, ["C", "ALIGNED"])
        return _core.linear_scores(X, weights, float(self.intercept_[0]), execution(self.n_jobs))

    def _fit_path(
        self,
        parameter: str,
        values: Sequence[float],
        X: Any,
        y: Any,
        sample_weight: Any = None,
        sensitive_features: Any = None,
    ) -> Iterator[Self]:
        """Yield a fitted copy for each value of "C" or "epsilon", checking the data only once.

        Hollow models pass unremarked: a grid is bound to have some, and a search judges its choice.
        """
        for value in values:
            check_number(parameter, value, **{"above" if parameter == "C" else "at_least": 0})
        template = clone(self)
        setattr(template, parameter, 1.0)
        data, problem = template._prepare(X, y, sample_weight, sensitive_features)
        yield from template._solve_path(parameter, values, data, problem)

    def _solve_path(
        self, parameter: str, values: Sequence[float], data: TrainingSet, problem: Problem
    ) -> Iterator[Self]:
        """Fit each of `_path_steps` afresh. A solver that can share work overrides this."""
        for model, step in self._path_steps(parameter, values, problem):
            model._record(model._solve(data, step), step)
            yield model

    def _path_steps(
        self, parameter: str, values: Sequence[float], problem: Problem
    ) -> Iterator[tuple[Self, Problem]]:
        """Yield a copy and its problem for each value, given the problem for a value of 1."""
        for value in values:
            model = copy.copy(self)
            setattr(model, parameter, value)
            if parameter == "epsilon":
                yield model, problem._replace(epsilon=float(value))
                continue
            with np.errstate(over="ignore"):  # The core refuses what overflows.
                costs = problem.costs * float(value)
            yield model, problem._replace(costs=costs)

    def _validate(self, X: Any, y: Any, sample_weight: Any, sensitive_features: Any) -> TrainingSet:
        return validate_training_set(
            self,
            X,
            y,
            sample_weight,
            sensitive_features,
            pos_label=self.pos_label,
            class_weight=self.class_weight,
        )

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, sensitive_features: Any
    ) -> tuple[TrainingSet, Problem]:
        C = check_number("C", self.C, above=0)
        epsilon = check_number("epsilon", self.epsilon, at_least=0)
        intersect = check_flag("intersect", self.intersect)
        data = self._validate(X, y, sample_weight, sensitive_features)
        self.classes_ = data.classes
        self.class_weight_ = data.class_weight
        constraints = build_constraints(
            self.constraint,
            data.is_positive,
            data.sample_weight,
            data.groups,
            intersect=intersect,
            row_counts=data.row_counts,
        )
        with np.errstate(over="ignore", invalid="ignore"):  # The core refuses what overflows.
            costs = data.sample_weight * (C * data.class_weight).take(data.signs > 0)
        return data, Problem(data.X, data.signs, costs, constraints, epsilon)

    def _record(self, solution: Solution, problem: Problem) -> None:
        """Set the attributes that say how good the fit is, and warn if it is not."""
        certificate, predictions, held_out = solution
        self.n_iter_ = np.array([certificate["iterations"]])
        self.status_ = certificate["status"]
        self.objective_ = certificate["objective"]
        self.duality_gap_ = certificate["duality_gap"]
        self.constraint_residual_ = certificate["constraint_residual"]
        self.gap_ = problem.constraints.widest_band(predictions if held_out is None else held_out)
        if self.verbose:
            print_certificate(self, certificate)
        if self.status_ in _LIKELY_CAUSES:
            warn_caller(
                f"{type(self).__name__} stopped with a duality gap of {self.duality_gap_:.3g} on "
                f"an objective of {self.objective_:.6g}, because {_LIKELY_CAUSES[self.status_]}. "
                "Scale the features, for example with StandardScaler, or lower C.",
                ConvergenceWarning,
            )
        elif self.status_ == "indefinite_kernel":
            warn_caller(
                "The kernel is not positive semi-definite, so the problem is not convex and the "
                "fit may not be the optimum. Use a valid kernel, or coef0 >= 0.",
                ConvergenceWarning,
            )
        if self.max_gap is not None:
            self._check_bound(self.max_gap, predictions, problem.constraints)

    def _check_bound(
        self, max_gap: float, predictions: NDArray[Any], constraints: Constraints
    ) -> None:
        if self.gap_ > max_gap + 1e-12:
            # The core judged scores that may round otherwise than those of `predict`.
            self.status_ = "searched" if self.status_ == "optimal" else self.status_
            warn_caller(diagnosis.missed_bound(self.gap_, max_gap, constraints))
        own_gap = constraints.widest_band(predictions)
        if diagnosis.is_far_above(own_gap, max(self.gap_, max_gap), constraints):
            warn_caller(diagnosis.unlike_its_folds(own_gap, self.gap_))

    def _remedy(self) -> str:
        """Say what to try where even the unconstrained model is hollow."""
        return "Try a larger C"

    def _is_restricted(self, problem: Problem) -> bool:
        """Whether anything of ours could have made the model hollow."""
        return bool(problem.constraints.bands)

    def _warn_if_hollow(self, solution: Solution, data: TrainingSet, problem: Problem) -> None:
        if not self._is_restricted(problem):
            return

        def merit_of(predictions: NDArray[Any]) -> diagnosis.Merit:
            return diagnosis.Merit.of(
                data.signs > 0, predictions, data.sample_weight, data.class_weight
            )

        merit, rows = merit_of(solution.predictions), "the training rows"
        if not merit.is_hollow and solution.held_out is not None:
            merit, rows = merit_of(solution.held_out), "held-out rows"
        if not merit.is_hollow:
            return
        if self.status_ == "iteration_limit":
            cause = "The fit stopped early, which may be the cause."
        elif not problem.constraints.bands:
            cause = diagnosis.improve_the_learner(merit, self._remedy(), self.class_weight)
        elif (free := merit_of(self._free_predictions(solution, data, problem))).is_hollow:
            cause = diagnosis.blame_the_learner(free, self._remedy(), self.class_weight)
        else:
            cause = diagnosis.blame_the_constraint(
                free, problem.constraints, self.max_gap, self._dimensions()
            )
        warn_caller(f"{diagnosis.hollow_model(merit, data.classes.tolist(), rows)} {cause}")

    def _free_predictions(
        self, solution: Solution, data: TrainingSet, problem: Problem
    ) -> NDArray[Any]:
        """Fit once more with nothing binding, to learn whether the constraint is to blame."""
        free = copy.copy(self)
        free.verbose = False
        if solution.held_out is None:
            unconstrained = build_constraints(None, data.is_positive, data.sample_weight, None)
            problem = problem._replace(constraints=unconstrained)
        else:
            free.max_gap = 1.0
        with collect_warnings():
            _, predictions, held_out = free._solve(data, problem)
        return predictions if held_out is None else held_out

    def _checked_max_gap(self) -> float | None:
        if self.max_gap is None:
            return None
        if self.constraint is None:
            raise ValueError("max_gap needs a constraint, to say which rate it bounds.")
        return check_max_gap(self.max_gap)
