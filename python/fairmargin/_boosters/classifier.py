"""What `FairLGBMClassifier` and `FairXGBClassifier` share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags

from fairmargin._backend import core
from fairmargin._backend.execution import Execution, execution
from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._base.rule import Rule
from fairmargin._boosters.spans import ScaledBooster, SpanSolver, quota_of
from fairmargin._boosters.steering import Steering
from fairmargin._data.features import check_features
from fairmargin._data.sample import Sample
from fairmargin._delegate.rows import COSTS, WEIGHTS, Rows, take_rows
from fairmargin._estimators.boosting import BoostedClassifier, Steered, check_matrix
from fairmargin._solvers.models import probabilities_of
from fairmargin._solvers.progress import bar_of_fits
from fairmargin._solvers.solver import classification_problem
from fairmargin._stats.constraints import Constraints
from fairmargin._wrapper.base import FrontierClassifier
from fairmargin._wrapper.export import merge_boosters
from fairmargin._wrapper.export_check import categories_of, check_export
from fairmargin._wrapper.fold_fits import thinned
from fairmargin._wrapper.outputs import Output
from fairmargin._wrapper.ties import settle_ties

#: XGBoost sums in float32.
_SAME_SCORE = 1e-3
_EVALUATED = ("eval_set", "eval_X")


def _rounds_of(booster: Any) -> int:
    return Output([booster], True).rounds(1)


class FairBooster(FrontierClassifier):
    #: It has the library's own ways with weights, starts and evaluation sets.
    _PLAIN: ClassVar[type[BoostedClassifier]]
    _model_: ScaledBooster

    def __init__(
        self,
        estimator: Any = None,
        *,
        xi: float = 0.0,
        constraint: str | None = "equal_opportunity",
        max_gap: float | None = None,
        rules: Sequence[Rule] | None = None,
        confidence: float | None = None,
        min_group_size: float = 0,
        intersect: bool = True,
        pos_label: Any = None,
        cv: Any = 3,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.xi = xi
        self.constraint = constraint
        self.max_gap = max_gap
        self.rules = rules
        self.confidence = confidence
        self.min_group_size = min_group_size
        self.intersect = intersect
        self.pos_label = pos_label
        self.cv = cv
        self.verbose = verbose

    def decision_function(self, X: Any) -> FloatArray:
        """Return each row's raw score. A positive one predicts `classes_[1]`."""
        self._require_fit("classes_")
        check_matrix(X)
        check_features(self, X)
        return self._model_.scores(X)

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the scores' logistic function. It turns at 0.5, and is not calibrated."""
        return probabilities_of(self.decision_function(X))

    def to_booster(self) -> Any:
        """Return the library's own booster, whose raw score is `decision_function`.

        It needs no fairmargin, and has no more trees than `estimator` asks for. It is saved,
        loaded and compared with this model before it is returned.
        """
        self._require_fit("classes_")
        booster = merge_boosters(*self._model_.as_outputs())
        check_export(booster, self.estimator_, self._categories_, self._model_.scores)
        return booster

    @property
    def feature_importances_(self) -> FloatArray:
        """The booster's importance of each feature, of its `importance_type`."""
        self._require_fit("classes_")
        return np.asarray(self.estimator_.feature_importances_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _attach(self, booster: Any, X: Any, fit_params: dict[str, Any], steering: Steering) -> None:
        """Make the booster's `fit` call the steering in each round, and stop only when told to."""

    def _cross_fit(
        self, split_groups: Any, whole: Rows, sample: Sample, constraints: Constraints
    ) -> SpanSolver:
        self._check_arguments(whole)
        data, rows = replace(whole, sample=sample), np.flatnonzero(sample.is_present)
        places = np.zeros(len(sample.labels), dtype=np.intp)
        is_measured = bool(constraints.bands or constraints.gap_bands)
        for fold, (_, test) in enumerate(self._folds(data, split_groups) if is_measured else ()):
            places[test] = fold
        data = data if len(rows) == len(places) else data.take(rows)
        on_cpu = execution(getattr(self.estimator, "n_jobs", None) or None)
        positions = np.cumsum(sample.is_present) - 1
        steered = replace(constraints, rows=positions[constraints.rows])
        steering, class_weight, factors = self._train(data, steered, places[rows], on_cpu)
        self._categories_ = categories_of(data.X)

        def spread(columns: FloatArray) -> FloatArray:
            every = np.zeros((len(places), columns.shape[1]), order="F")
            every[rows] = columns
            return every

        def spans(stages: list[FloatArray]) -> FloatArray:
            parts = np.diff(stages if is_steered else stages[-1:], axis=0, prepend=0)
            return spread(np.vstack([parts, np.zeros(len(rows))]).T)

        is_steered = steering is not None and steering.is_steered
        ends = steering.ends if steering and is_steered else [_rounds_of(self.estimator_)]
        model = ScaledBooster(
            self.estimator_, ends, np.append(np.ones(len(ends)), [0, 0]), is_steered
        )
        columns = spans(steering.out_of_fold) if steering else spread(model.columns(data.X))
        has_quota = steering is not None and quota_of(constraints).has_range
        in_fold = spans(steering.in_fold) if steering and has_quota else None
        if steering:
            tied = settle_ties(columns, sample, lambda own: model.columns(take_rows(whole.X, own)))
            if in_fold is not None:
                in_fold[tied] = columns[tied]
        if len(held := np.flatnonzero(whole.sample.is_present & ~sample.is_present)):
            columns[held] = model.columns(take_rows(whole.X, held))
        problem = classification_problem(columns, sample, constraints, class_weight, 0.0)
        problem.costs[rows] *= factors
        return SpanSolver(
            problem=problem,
            sample=sample,
            execution=on_cpu,
            class_weight=class_weight,
            outputs=[],
            model=model,
            in_fold=in_fold,
            in_sample=spread(model.columns(data.X)) if has_quota else None,
        )

    def _train(
        self, data: Rows, constraints: Constraints, folds: Codes, on_cpu: Execution
    ) -> tuple[Steering | None, FloatArray, Any]:
        """Fit `estimator_`. Return its steering, the classes' costs, and the FBI-loss's factor on
        each row's cost at the boundary."""
        plain, sample = self._PLAIN(self.estimator, xi=self.xi), data.sample
        given = data.X, sample, bool(data.metadata.keys() & {WEIGHTS, COSTS})
        if not folds.any():
            self.estimator_ = plain._fit_booster(*given, data.fit_params)
            return None, np.ones(2), 1.0
        best_rounds, found = None, []
        if any(data.fit_params.get(name) is not None for name in _EVALUATED):
            # The rules raise the validation loss, so early stopping goes by a fit without them.
            best_rounds = _rounds_of(plain._fit_booster(*given, data.fit_params))

        @contextmanager
        def steer(
            booster: Any, arguments: dict[str, Any], class_costs: FloatArray, ratios: FloatArray
        ) -> Iterator[Steered]:
            problem = classification_problem(np.empty((0, 0)), sample, constraints, class_costs, 0)
            limits = np.ravel([[*own, sample.positive == 0] for own in constraints.band_limits()])
            objective = core.ruled_objective(
                problem, limits, folds, ratios if self.xi else None, float(self.xi)
            )
            with bar_of_fits(type(self).__name__, 1, self.verbose, "round") as bar:
                steering = Steering(objective, folds, best_rounds, on_cpu, bar)
                found.append((steering, class_costs, ratios ** (self.xi / 2)))
                self._attach(booster, data.X, arguments, steering)
                # LightGBM copies its objective, and with a bound method would copy all this.
                yield lambda scores: steering.of_all_rows(scores)
                bar.total = bar.n

        self.estimator_ = plain._fit_booster(*given, data.fit_params, steer)
        (steering, *_), rows = found[0], thinned(np.arange(len(folds)))
        if (kept := _rounds_of(self.estimator_)) < max(steering.rounds, 1):
            raise ValueError(
                f"The booster kept {kept} rounds. It needs at least one, and may stop early only "
                "by the library's own setting or callback, or its folds would not match it."
            )
        if steering.first_scores is not None:
            first = ScaledBooster(self.estimator_, steering.ends[:1], np.empty(0), False)
            scores = first.columns(take_rows(data.X, rows))[:, 0]
            if not np.allclose(scores, steering.first_scores[rows], _SAME_SCORE, _SAME_SCORE):
                raise ValueError(
                    f"{type(self).__name__} needs a booster whose later rounds leave the earlier "
                    "ones as they are, which DART and linear boosters do not. Use plain trees, or "
                    "FairClassifierCV."
                )
        steering.end_span(kept)
        return found[0]

    def _check_arguments(self, data: Rows) -> None:
        check_matrix(data.X)
        if data.sample.has_many_classes:
            raise ValueError(
                f"Only binary classification is supported by {type(self).__name__}, but y has "
                f"{len(data.sample.classes)} classes. FairClassifierCV takes more."
            )
        for name in (self._PLAIN._EARLIER_MODEL, self._PLAIN._OFFSETS):
            if data.fit_params.get(name) is not None:
                raise ValueError(
                    f"{type(self).__name__} takes no {name}: the rules are on its own score, and "
                    "its folds need a start that has not seen their rows."
                )
