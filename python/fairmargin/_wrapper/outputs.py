"""One number for each row, or for each class, from a fitted learner or its first trees."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logit
from sklearn.base import is_classifier
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier

from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._base.state import record
from fairmargin._delegate.structure import final_step
from fairmargin._solvers.models import decisions, probabilities_of
from fairmargin._wrapper.libraries import (
    is_booster,
    is_lightgbm,
    is_xgboost,
    lightgbm_link,
    predicting_steps,
)

#: The shares of a booster's rounds among which one is chosen out of fold.
STAGES = (1.0, 0.5, 0.25, 0.1)
# A forest's votes are often 0 or 1.
_LEAST_PROBABILITY = 1e-3
#: Scores this near a tie may round either way, and probabilities this near agree.
_TIE, _ALIKE = 1e-5, 0.05


@record("output")
class Output(NamedTuple):
    #: Fitted transformers, and then the learner.
    steps: list[Any]
    #: Whether it is a score, as log-odds are, or else a probability of a group.
    is_score: bool
    #: For a precomputed kernel, the rows that it was fitted on.
    kernel_columns: Codes | None = None
    stage: float = 1.0
    #: For the scores of more than two classes, their number. Each value is then a row of them.
    classes: int = 0
    #: LightGBM's raw output is not yet times its sigmoid's slope, nor a forest's mean.
    sigmoid: float = 1.0
    is_average: bool = False

    @classmethod
    def of_fitted(
        cls, model: Any, is_score: bool, kernel_columns: Codes | None, classes: int = 0
    ) -> "Output":
        steps = list(predicting_steps(model))
        link = lightgbm_link(steps[-1]) if is_lightgbm(steps[-1]) else (1.0, False)
        return cls(steps, is_score, kernel_columns, 1.0, classes, *link)

    @property
    def learner(self) -> Any:
        return self.steps[-1]

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one row's value."""
        return (self.classes,) if self.classes else ()

    def of(self, X: Any) -> FloatArray:
        return self.at_stages(X, [self.stage])[:, 0]

    def features(self, X: Any) -> Any:
        """Return what the last step reads."""
        if self.kernel_columns is not None:
            X = (X if sparse.issparse(X) else np.asarray(X))[:, self.kernel_columns]
        for step in self.steps[:-1]:
            X = step.transform(X)
        return X

    def at_stages(self, X: Any, stages: Sequence[float]) -> FloatArray:
        """Return a column for each stage. A learner that has no rounds gives the same in all."""
        wanted = [self.rounds(stage) for stage in stages]
        found = self._after_rounds(self.features(X), set(wanted))
        pairs = zip(wanted, stages, strict=True)
        values = np.stack(
            [np.asarray(found[n], np.float64) * self.gain(at) for n, at in pairs], axis=1
        )
        if values.ndim == 3 and values.shape[2] == 1:
            values = values[:, :, 0]
        if values.shape[2:] != self.shape or not np.isfinite(values).all():
            each = " for each class" if self.classes else ""
            raise ValueError(
                f"{type(self.learner).__name__} must give one finite score a row{each}."
            )
        return values

    def gain(self, stage: float) -> float:
        """Return the factor on the learner's raw output."""
        return self.sigmoid / (self.rounds(stage) if self.is_average else 1)

    def rounds(self, stage: float) -> int:
        """Return how many rounds a stage has, or 0 for a learner that has none."""
        learner, total = self.learner, 0
        if is_lightgbm(learner):
            total = learner.best_iteration_ or learner.booster_.current_iteration()
        elif is_xgboost(learner) and learner.booster != "gblinear":
            last = learner.get_booster().num_boosted_rounds() - 1
            total = getattr(learner, "best_iteration", last) + 1
        elif isinstance(learner, HistGradientBoostingClassifier):
            total = learner.n_iter_
        elif isinstance(learner, GradientBoostingClassifier):
            total = learner.n_estimators_
        return math.ceil(stage * total)

    def _after_rounds(self, X: Any, wanted: set[int]) -> dict[int, Any]:
        learner = self.learner
        if is_lightgbm(learner):
            return {n: learner.predict(X, raw_score=True, num_iteration=n) for n in wanted}
        if is_xgboost(learner):
            return {
                n: learner.predict(X, output_margin=True, iteration_range=(0, n)) for n in wanted
            }
        if wanted == {self.rounds(1.0)}:
            return dict.fromkeys(wanted, self._whole(X))
        staged = learner.staged_decision_function if self.is_score else learner.staged_predict_proba
        return {
            n: values if self.classes else values.reshape(len(values), -1)[:, -1]
            for n, values in zip(range(1, max(wanted) + 1), staged(X), strict=False)
            if n in wanted
        }

    def _whole(self, X: Any) -> Any:
        learner = self.learner
        if self.is_score and hasattr(learner, "decision_function"):
            return learner.decision_function(X)
        if not hasattr(learner, "predict_proba"):
            return learner.predict(X)
        chances = np.asarray(learner.predict_proba(X), dtype=np.float64)
        if self.classes:
            return np.log(chances + _LEAST_PROBABILITY)
        chances = chances[:, 1]
        # Drawn in and not clipped, which keeps their order.
        return (
            logit(0.5 + (chances - 0.5) * (1 - 2 * _LEAST_PROBABILITY))
            if self.is_score
            else chances
        )


def mean_of(outputs: Sequence[Output], X: Any) -> FloatArray:
    mean: FloatArray = np.mean([output.of(X) for output in outputs], axis=0)
    return mean


def gives_scores(response_learner: Any) -> bool:
    """Whether a learner of the groups has to be read by its scores, and not its probabilities."""
    last = final_step(response_learner)[1]
    return bool(is_classifier(last) and (is_booster(last) or not hasattr(last, "predict_proba")))


def check_decisions(model: Any, output: Output, X: Any) -> bool:
    """Refuse a model that does not decide by its scores. Return whether those are log-odds."""
    scores = output.of(X)
    if output.kernel_columns is not None:
        X = (X if sparse.issparse(X) else np.asarray(X))[:, output.kernel_columns]
    chances = np.asarray(model.predict_proba(X)) if hasattr(model, "predict_proba") else None
    if chances is not None and chances.shape != (len(scores), output.classes or 2):
        chances = None  # Under a custom objective, LightGBM gives scores for these and for labels.
    elif hasattr(model, "predict") and hasattr(model, "classes_"):
        is_predicted = np.reshape(model.predict(X), (-1, 1)) == np.asarray(model.classes_)
        _check_agreement(is_predicted.argmax(axis=1), scores, chances)
    return chances is not None and np.abs(probabilities_of(scores) - chances).mean() < _ALIKE


def _check_agreement(predicted: Codes, scores: FloatArray, chances: FloatArray | None) -> None:
    agrees = predicted == decisions(scores)
    if scores.ndim > 1:
        # An SVM breaks tied votes otherwise than its scores do, so a few rows may differ.
        if np.mean([agrees[predicted == k].mean() for k in np.unique(predicted)]) <= 0.5:
            raise ValueError(
                "The estimator does not predict the class with the highest score. If "
                "decision_function_shape='ovo' makes it score pairs of classes, set that to 'ovr'."
            )
    # A bag decides by its mean probability, which is close to its mean score.
    elif not (agrees | (np.abs(scores) < _TIE)).all() and (
        chances is None or (predicted != chances.argmax(axis=1)).any()
    ):
        raise ValueError(
            "The estimator does not decide at a score of 0, and FairClassifierCV chooses its own "
            "threshold. So pass the classifier without one. Say what mistakes cost with its "
            "class_weight, or set a rate with rules."
        )
