"""One number for each row, or for each class, from a fitted learner or its first trees."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logit
from sklearn.base import is_classifier
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier

from fairmargin._any_learner.libraries import is_lightgbm, is_xgboost, thawed
from fairmargin._base.arrays import Codes, FloatArray
from fairmargin.selection._structure import final_step, transformers

#: The shares of a booster's rounds among which one is chosen out of fold.
STAGES = (1.0, 0.5, 0.25, 0.1)
# A forest's votes are often 0 or 1.
_LEAST_PROBABILITY = 1e-3


class Output(NamedTuple):
    model: Any
    #: Whether it is a score, as log-odds are, or else a probability of a group.
    is_score: bool
    #: For a precomputed kernel, the rows that it was fitted on.
    kernel_columns: Codes | None = None
    stage: float = 1.0
    #: For the scores of more than two classes, their number. Each value is then a row of them.
    classes: int = 0

    @property
    def learner(self) -> Any:
        """The last step."""
        return thawed(final_step(thawed(self.model))[1])

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one row's value."""
        return (self.classes,) if self.classes else ()

    def of(self, X: Any) -> FloatArray:
        return self.at_stages(X, [self.stage])[:, 0]

    def at_stages(self, X: Any, stages: Sequence[float]) -> FloatArray:
        """Return a column for each stage. A learner that has no rounds gives the same in all."""
        if self.kernel_columns is not None:
            X = (X if sparse.issparse(X) else np.asarray(X))[:, self.kernel_columns]
        for step in transformers(thawed(self.model)):
            X = step.transform(X)
        wanted = [self.rounds(stage) for stage in stages]
        found = self._after_rounds(X, set(wanted))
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
        """Return the factor on the learner's raw output. LightGBM's may not be log-odds."""
        if not is_lightgbm(self.learner):
            return 1.0
        settings = self.learner.get_params(deep=False)
        is_forest = settings.get("boosting", settings["boosting_type"]) in ("rf", "random_forest")
        sigmoid = float(settings.get("sigmoid", 1.0))
        return sigmoid / (self.rounds(stage) if is_forest else 1)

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
            if self.classes and _scores_pairs(learner):
                raise ValueError(
                    "decision_function_shape='ovo' scores pairs of classes. Set it to 'ovr'."
                )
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
    is_booster = is_lightgbm(last) or is_xgboost(last)
    return bool(is_classifier(last) and (is_booster or not hasattr(last, "predict_proba")))


def _scores_pairs(learner: Any) -> bool:
    """Three classes have three pairs, so the scores' shape does not tell."""
    settings = getattr(learner, "best_estimator_", learner).get_params()
    return any(
        name.endswith("decision_function_shape") and value == "ovo"
        for name, value in settings.items()
    )
