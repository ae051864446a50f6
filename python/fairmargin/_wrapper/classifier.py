"""Makes any classifier keep rules on rates."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from fairmargin._backend.execution import execution
from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._base.rule import Rule
from fairmargin._base.state import public
from fairmargin._data.sample import Sample
from fairmargin._delegate.rows import Rows, take_rows
from fairmargin._solvers.models import probabilities_of
from fairmargin._solvers.solver import classification_problem
from fairmargin._stats.bands import group_bands
from fairmargin._stats.constraints import Constraints
from fairmargin._stats.strata import ALL_ROWS
from fairmargin._wrapper.base import FrontierClassifier
from fairmargin._wrapper.combination import Combination
from fairmargin._wrapper.costs import cheaper_shift
from fairmargin._wrapper.crossfit import cross_fit
from fairmargin._wrapper.export import merge_boosters
from fairmargin._wrapper.export_check import categories_of, check_export
from fairmargin._wrapper.frontier import FrontierSolver
from fairmargin._wrapper.libraries import is_booster
from fairmargin._wrapper.outputs import mean_of
from fairmargin._wrapper.ties import settle_ties


def _has_probabilities(model: "FairClassifierCV") -> bool:
    return hasattr(model.estimator, "predict_proba")


@public("fairmargin")
class FairClassifierCV(FrontierClassifier):
    """Move any classifier's score until its predictions keep rules on the groups' rates.

    Beside the classifier, it fits *group models*, which tell the groups apart from `X`. Its score
    is the combination of them all that errs least within the rules, out of fold. It predicts
    deterministically, and without the groups.

    Parameters
    ----------
    estimator : classifier, Pipeline or FrozenEstimator
        It needs `decision_function` or `predict_proba`. A frozen one is not refitted, so give
        `fit` rows that it has not seen. A `random_state` of None is taken as 0. What mistakes cost
        to it, by class weights or resampling, is read from its decisions. Monotone constraints are
        refused if groups are compared: `FairLGBMClassifier` and `FairXGBClassifier` keep them.
    response_estimator : regressor, classifier or Pipeline, default=None
        Learns membership of each group. By default it reads what the last step of `estimator`
        reads. It is of that step's kind if that is a common one, and else an additive model.
    constraint : str or None, default="equal_opportunity"
        Or "predictive_equality", "equalized_odds" or "demographic_parity": the rates that
        `max_gap` bounds.
    max_gap : float, default=None
        Short for a `MaxGap` on each rate of `constraint`, in addition to `rules`. Without
        `rules`, None means 0.02.
    rules : list of rules from `fairmargin.rules`, default=None
        Limits on the rates of `predict`, measured out of fold.
    confidence : float, default=None
        If given, as 0.95, half of the rows are held out from all learners to show that the rules
        hold on the population. `meets_rules_` is then falsely True with a chance of at most
        1 - `confidence`, provided that the rows are independent.
    min_group_size : int or float, default=0
        A group with fewer compared rows, or below 1 a smaller share, is left out with a warning.
    intersect : bool, default=True
        With several sensitive columns: constrain their intersections, or each column on its own.
    pos_label : label, default=None
        The positive class of the rules; by default `classes_[1]`. With more than two classes, they
        speak of this class against the rest, or by default of every class.
    cv : int, splitter or iterable of splits, default=3
        It must validate on each row once. An int shuffles, and stratifies by label and group.
    n_jobs : int, default=None
        How many of the learners' fits run at once, through joblib.
    verbose : int, default=0
        1 shows a progress bar, and 2 redraws it after every fit.

    Attributes
    ----------
    estimator_ : classifier
        The unconstrained model.
    frontier_ : dict of arrays
        The trade-off out of fold, with an entry for each model in rising order of "gap". Its keys
        are "gap", its 95% interval "gap_low" and "gap_high", "ratio", "accuracy",
        "balanced_accuracy", "selection_rate", "meets_rules", "is_hollow" and "is_free". The gap
        and the ratio are the worst among the rates that the rules compare. "is_free" marks the
        classifier's own score, at the threshold that keeps any quota beside those rules. With
        `error_cost`, "cost" is what the mistakes come to for each row.
    best_index_ : int
        This model's place in `frontier_`.
    gap_ : float
        The gap of `frontier_`, out of fold or, under `confidence`, on the held-out rows.
    meets_rules_ : bool or None
        Whether the rules hold out of fold or, under `confidence`, were shown to hold.
    rule_results_ : dict
        A `RuleResult` for each rule, with its value and its interval. `select` keeps it only for
        the fitted model.
    calibration_, cutoff_probability_
        After a fit with rules: the scores and the probabilities between which
        `predict_calibrated_proba` interpolates, and its value where `predict` turns.
    measured_on_ : {"out of fold", "held-out rows"}
        Where `gap_` is measured.
    status_ : {"optimal", "searched"}
        "optimal" if this is the unconstrained model.
    classes_, class_weight_ : ndarray
        The sorted labels, and what a mistake costs in each, as the classifier's decisions show it.
        With `error_cost`, that alone counts.
    n_features_in_, feature_names_in_
        The number of columns of `X`, and their names if it had any.

    Examples
    --------
    >>> from sklearn.ensemble import HistGradientBoostingClassifier
    >>> from fairmargin.datasets import make_fair_classification
    >>> X, y, groups = make_fair_classification(random_state=0)
    >>> fair = FairClassifierCV(HistGradientBoostingClassifier(max_iter=30), max_gap=0.05)
    >>> fair.fit(X, y, sensitive_features=groups).gap_ <= 0.05
    True
    >>> fair.select(max_gap=0.2).gap_ <= 0.2
    True
    """

    _model_: Combination

    def __init__(
        self,
        estimator: Any,
        *,
        response_estimator: Any = None,
        constraint: str | None = "equal_opportunity",
        max_gap: float | None = None,
        rules: Sequence[Rule] | None = None,
        confidence: float | None = None,
        min_group_size: float = 0,
        intersect: bool = True,
        pos_label: Any = None,
        cv: Any = 3,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.response_estimator = response_estimator
        self.constraint = constraint
        self.max_gap = max_gap
        self.rules = rules
        self.confidence = confidence
        self.min_group_size = min_group_size
        self.intersect = intersect
        self.pos_label = pos_label
        self.cv = cv
        self.n_jobs = n_jobs
        self.verbose = verbose

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> FloatArray:
        """Return the scores' logistic function or softmax. It turns at 0.5, uncalibrated."""
        return probabilities_of(self.decision_function(X))

    def to_booster(self) -> Any:
        """Return one native booster whose raw score is `decision_function`.

        It is a `lightgbm.Booster` or an `xgboost.Booster`, and needs no fairmargin. Its `predict`
        gives the second column of `predict_proba`. It is saved, loaded and compared with this
        model before it is returned. A difference raises a `ValueError`, as do other learners,
        pipelines and more than two classes.
        """
        self._require_fit("classes_")
        if len(self.classes_) > 2:
            raise ValueError("to_booster is not supported with more than two classes.")
        booster = merge_boosters(*(model := self._model_))
        check_export(booster, model.outputs[0][0].learner, self._categories_, model.scores)
        return booster

    def _group_leak(self) -> str | None:
        learners = (
            [mean[0].learner for mean in self._model_.outputs] if hasattr(self, "_model_") else []
        )
        if not any(each is not learners[0] and hasattr(each, "dual_coef_") for each in learners):
            return None
        return (
            "This FairClassifierCV has group models that hold training rows, and the signs of "
            "their coefficients give each row's group. Pass a response_estimator that holds no "
            "rows, such as FairLogisticRegression(constraint=None)"
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        with suppress(AttributeError):  # A duck-typed classifier has no tags.
            tags.input_tags = copy.copy(get_tags(self.estimator).input_tags)
            tags.classifier_tags.multi_class = get_tags(self.estimator).classifier_tags.multi_class
        return tags

    def _check_estimator(self) -> None:
        if not any(
            hasattr(self.estimator, name) for name in ("decision_function", "predict_proba")
        ):
            raise ValueError(
                "estimator must be a classifier with decision_function or predict_proba; got "
                f"{self.estimator!r}."
            )

    def _cross_fit(
        self, split_groups: Any, whole: Rows, sample: Sample, constraints: Constraints
    ) -> FrontierSolver:
        data = replace(whole, sample=sample)
        folds = (
            self._folds(data, split_groups) if constraints.bands or constraints.gap_bands else []
        )
        # Those of the commoner class come last, so that the labels' names make no difference.
        commoner = (int(sample.class_ranks[sample.positive] == 0),)
        bands = sorted(constraints.bands, key=lambda band: band.stratum.labels == commoner)
        # Rules on the same groups' rates share their group models.
        bands = list({(band.stratum, band.groups): band for band in bands}.values())
        if sample.has_many_classes and any(band.groups for band in bands):
            # One model of each group serves all classes.
            bands = group_bands([ALL_ROWS], sample, self.intersect, self.min_group_size)
        self.estimator_, outputs, columns, start, class_weight, agreement = cross_fit(
            self.estimator, self.response_estimator, data, bands, folds, self.n_jobs, self.verbose
        )
        self._categories_ = categories_of(data.X) if is_booster(outputs[0][0].steps[0]) else None

        def final_columns(rows: Codes) -> FloatArray:
            X = take_rows(data.X, rows)
            return np.column_stack([mean_of(each, X) for each in outputs])

        if folds:
            settle_ties(columns, sample, final_columns)
        if len(held := np.flatnonzero(whole.sample.is_present & ~sample.is_present)):
            columns[held] = final_columns(held)
        shift = 0.0
        # A learner may be frozen, take no weights, or undo the costs by its class weights.
        if sample.costs is not None and not sample.has_many_classes:
            shift = cheaper_shift(columns[:, 0], sample.loss_weights, sample.labels)
        return FrontierSolver(
            problem=classification_problem(columns, sample, constraints, class_weight, 0.0),
            sample=sample,
            execution=execution(self.n_jobs),
            class_weight=class_weight,
            outputs=outputs,
            start=start,
            shift=shift,
            agreement=agreement,
        )
