"""The paper's Lasso table: FairLasso beside the pivot projection, on Arrhythmia."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import Lasso
from sklearn.pipeline import make_pipeline

from fairmargin import FairLasso, FairnessWarning, FairProjection
from ferm import paper
from ferm.outcomes import Outcome, mean, mean_and_error, measure, pair, short
from ferm.output import Output
from ferm.trials import Study, Trial
from ferm.validation import FAIR, cross_validate, most_accurate, nvp

#: Each one's constraint, its rule of selection, and whether FairLasso holds the constraint.
_METHODS = {
    "Naive": (None, most_accurate, False),
    "NVP": (None, nvp, False),
    "Projection": (FAIR, nvp, False),
    "Projection, most accurate": (FAIR, most_accurate, False),
    "FairLasso": (FAIR, nvp, True),
    "FairLasso, most accurate": (FAIR, most_accurate, True),
}
_PAPERS_NAMES = {"Projection": "Fair", "FairLasso": "Fair"}


class LassoClassifier(ClassifierMixin, BaseEstimator):
    """The sign of a Lasso that is fitted to labels of -1 and 1."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def fit(self, X: NDArray[np.float64], y: NDArray[np.int64]) -> Self:
        self.classes_ = np.array([0, 1])
        self.lasso_ = Lasso(self.alpha, max_iter=10_000).fit(X, 2 * y - 1)
        return self

    def predict(self, X: NDArray[np.float64]) -> NDArray[np.int64]:
        return (self.lasso_.predict(X) > 0).astype(np.int64)


class FairLassoClassifier(LassoClassifier):
    """Only the positive rows have a group, which makes equal means those of equal opportunity."""

    def fit(self, X: Any, y: Any, sensitive_features: Any = None) -> Self:
        self.classes_, groups = np.array([0, 1]), np.where(y == 1, sensitive_features, np.nan)
        self.lasso_ = FairLasso(self.alpha, n_jobs=1)
        with warnings.catch_warnings(action="ignore", category=FairnessWarning):
            self.lasso_.fit(X, 2 * y - 1, sensitive_features=groups)
        return self


def run(study: Study, output: Output) -> None:
    rows = []
    for share in (1.0, 0.5):
        trials = [_with_share_of_rows(trial, share) for trial in study.trials("Arrhythmia")]
        for method in _METHODS:
            outcomes = [_run_method(trial, method) for trial in trials]
            published = paper.LASSO.get((share, _PAPERS_NAMES.get(method, method)))
            rows.append(
                {
                    "Method": method,
                    "Training rows": len(trials[0].task.y),
                    "Accuracy": mean_and_error(outcomes, "accuracy"),
                    "DEO": mean_and_error(outcomes, "deo"),
                    "DEO by chance": short(mean(outcomes, "chance_deo"), 3),
                    "Features": f"{mean(outcomes, 'features'):.1f}",
                    "Paper": f"{pair(*published[:2])} / {published[2]}" if published else "",
                }
            )
    output.table("lasso", rows)


def _with_share_of_rows(trial: Trial, share: float) -> Trial:
    """The split has shuffled the training rows, so the first ones are a random sample."""
    task, kept = trial.task, slice(round(share * len(trial.task.y)))
    task = replace(task, X=task.X[kept], y=task.y[kept], groups=task.groups[kept])
    return replace(trial, task=task)


def _run_method(trial: Trial, method: str) -> Outcome:
    (constraint, rule, is_native), task = _METHODS[method], trial.task
    if is_native:
        model, name, groups = FairLassoClassifier(), "alpha", "sensitive_features"
    else:
        model = make_pipeline(FairProjection("pivot", constraint=constraint), LassoClassifier())
        name, groups = "lassoclassifier__alpha", "fairprojection__sensitive_features"
    grid = {name: np.geomspace(0.02, 0.5, max(3, len(trial.protocol.Cs) // 2)).tolist()}
    results = trial.stored(
        lambda: cross_validate(trial, model, grid, trial.protocol),
        search="lasso",
        constraint=constraint,
        grid=grid,
    )
    model.set_params(**rule(results)).fit(task.X, task.y, **{groups: task.groups})
    kept = np.count_nonzero((model if is_native else model[-1]).lasso_.coef_)
    # The projection's columns all hold the pivot, so the model reads that one too.
    kept += bool(kept and constraint and not is_native)
    return measure(task, model.predict(task.X_test)) | {"features": kept}
