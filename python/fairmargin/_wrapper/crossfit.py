"""Fits the learner and the group models, and scores every row without its own fold."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._data.sample import Sample
from fairmargin._delegate.folds import Fold
from fairmargin._delegate.metadata import fit_whole
from fairmargin._delegate.rows import Rows, take_rows
from fairmargin._delegate.structure import final_step
from fairmargin._solvers.agreement import COMPARED_ROWS, Agreement
from fairmargin._stats.bands import Band
from fairmargin._wrapper.costs import implied_costs
from fairmargin._wrapper.fold_fits import FoldFit, Runner, best_stage, gathered, scored, thinned
from fairmargin._wrapper.group_learners import is_monotone, refuse_lost_constraints
from fairmargin._wrapper.group_models import GroupModels, groups_to_learn
from fairmargin._wrapper.libraries import (
    in_own_labels,
    seeded,
)
from fairmargin._wrapper.outputs import STAGES, Output, check_decisions

#: Between these ratios a fold's scale is left alone. With fewer rows a fold overfits more, which
#: spreads its scores on those rows, but not on new ones.
_LIKE_SCALES = (0.8, 1.05)


class CrossFit(NamedTuple):
    #: The learner, fitted on all rows.
    estimator: Any
    #: That learner; unless it is frozen, the same at its best stage; and the group models.
    #: Each is a mean of outputs.
    outputs: list[list[Output]]
    #: A column for each, or for each of its classes: its value on each row, out of fold.
    columns: FloatArray
    #: The column that a search starts from. Those before it take no part.
    start: int
    class_weight: FloatArray
    agreement: Agreement | None


def cross_fit(
    learner: Any,
    response_learner: Any,
    data: Rows,
    bands: Sequence[Band],
    folds: list[Fold],
    n_jobs: int | None,
    verbose: int,
) -> CrossFit:
    """Without folds, the learner's column is of its own training rows.

    A group model is the mean of its folds' models. A refit can tell a small group apart far better
    than they did, and would then overshoot at the weight that suited them.
    """
    sample, present = data.sample, np.flatnonzero(data.sample.is_present)
    groups = list(groups_to_learn(sample, bands, folds))
    is_once = isinstance(learner, FrozenEstimator) or not folds
    jobs = [(present, present)] if is_once else [(present, present[:0]), *folds]
    if groups:  # Before any fit, so that the refusal is quick.
        refuse_lost_constraints(learner, learner)
    with Runner(len(jobs) + len(groups) * len(folds), n_jobs, verbose) as runner:
        labelled = in_own_labels(learner := seeded(learner), data)
        refit, *by_fold = runner.run([(_fit_learner, learner, labelled, *job) for job in jobs])
        values = gathered([refit, *by_fold], jobs, len(sample.labels))
        probe = take_rows(data.X, thinned(present))
        are_log_odds = check_decisions(refit.model, refit.output, probe)
        costs_of = partial(
            implied_costs,
            sample=sample,
            learner=refit.output.learner,
            are_log_odds=are_log_odds,
            is_frozen=isinstance(final_step(learner)[1], FrozenEstimator),
        )
        class_weight = costs_of(values[:, 0])
        outputs, columns, own_learners = [[refit.output]], [values[:, 0]], []
        if not is_once:
            stage, class_weight = _learner_stage(refit, values, sample, class_weight, costs_of)
            outputs.append([staged := refit.output._replace(stage=STAGES[stage])])
            columns.append(column := values[:, stage].copy())
            for fit, (train, test) in zip(by_fold, folds, strict=True):
                own_learners.append(own := fit.output._replace(stage=STAGES[stage]))
                column[test] = _on_scale_of(
                    staged, own, take_rows(data.X, thinned(train)), column[test]
                )
        if groups:
            learners = [fit.output for fit in by_fold] or [refit.output] * len(folds)
            trainer = GroupModels(runner, data, folds, learners, response_learner)
            for mean, column in trainer.learn(groups, values[:, 0], [learner, refit.output.steps]):
                outputs.append(mean)
                columns.append(column)
    start = 0 if is_once else max(1, refit.output.classes)
    agreement = _agreement(outputs, own_learners, data.X, folds) if groups else None
    return CrossFit(refit.model, outputs, np.column_stack(columns), start, class_weight, agreement)


def _agreement(
    outputs: list[list[Output]], learners: list[Output], X: Any, folds: list[Fold]
) -> Agreement:
    """`learners` are the folds', if they have their own."""
    parts = [train[:: 1 + len(train) // (COMPARED_ROWS + len(outputs))] for train, _ in folds]
    rows = take_rows(X, np.concatenate(parts))
    owners = np.repeat(np.arange(len(folds)), list(map(len, parts)))
    values = [np.array([output.of(rows) for output in mean]) for mean in outputs]
    by_folds = [each[owners % len(each), np.arange(len(owners))] for each in values]
    for fold, (own, part) in enumerate(zip(learners, parts, strict=False)):
        seen = take_rows(X, part)
        by_folds[1][owners == fold] = _on_scale_of(outputs[1][0], own, seen, own.of(seen))
    final = np.column_stack([each.mean(axis=0) for each in values])
    return Agreement(final, np.column_stack(by_folds))


def _fit_learner(learner: Any, data: Rows, train: Codes, test: Codes) -> FoldFit:
    model, columns = learner, None
    if not isinstance(learner, FrozenEstimator):
        columns = train if get_tags(learner).input_tags.pairwise else None
        is_all = len(train) == len(data.y) and columns is None
        model = fit_whole(clone(learner), data if is_all else data.take(train, columns))
    wanted = np.unique(data.y).tolist()
    if (own := np.asarray(getattr(model, "classes_", wanted)).tolist()) != wanted:
        raise ValueError(f"The fitted estimator's classes are {own}, but y has {wanted}.")
    classes = len(wanted) if data.sample.has_many_classes else 0
    return scored(model, Output.of_fitted(model, True, columns, classes), data, test)


def _learner_stage(
    refit: FoldFit,
    values: FloatArray,
    sample: Sample,
    class_weight: FloatArray,
    costs_of: Callable[[FloatArray], FloatArray],
) -> tuple[int, FloatArray]:
    """Return the best stage, and the costs as read there, since overfitting hides them."""
    if is_monotone(refit.output.steps):  # A blend could take one stage from another.
        return 0, class_weight
    target = np.eye(len(sample.classes))[sample.labels] if values.ndim > 2 else sample.labels
    best = partial(best_stage, values, True, target)
    if stage := best(sample.loss_weights * class_weight[sample.labels]):
        class_weight = costs_of(values[:, stage])
        stage = best(sample.loss_weights * class_weight[sample.labels])
    return stage, class_weight


def _on_scale_of(refit: Output, fold: Output, rows: Any, scores: FloatArray) -> FloatArray:
    """Map a fold's scores to the refit's mean and spread, as on rows that both were fitted on.

    A regularised model's scores grow with its rows. Weights that suited the fold's own scale would
    leave the refit far outside the rules.
    """
    own, wanted = fold.of(rows), refit.of(rows)
    spreads = [float(np.sqrt(np.mean(each.var(axis=0)))) for each in (own, wanted)]
    slope = spreads[1] / spreads[0] if np.ptp(own, axis=0).any() else 1.0
    if _LIKE_SCALES[0] < slope < _LIKE_SCALES[1]:
        return scores
    return np.asarray(slope * (scores - own.mean(axis=0)) + wanted.mean(axis=0))
