"""Fits the free model and the responses, and scores every row without its own fold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax
from sklearn import config_context, get_config
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing, get_tags

from fairmargin._any_learner.libraries import is_xgboost, with_leaves_within
from fairmargin._any_learner.outputs import STAGES, Output, gives_scores
from fairmargin._base.arrays import Codes, FloatArray, Mask
from fairmargin._criteria.bands import Band
from fairmargin._fitting.progress import bar_of_fits
from fairmargin._warnings import Notice, collect_warnings
from fairmargin.selection._jobs import in_parallel, warn_once_each
from fairmargin.selection._metadata import fit_whole
from fairmargin.selection._rows import WEIGHTS, Rows
from fairmargin.selection._structure import final_step

#: A group needs this many rows outside every fold, and as many of other groups, to be learnt.
_FEWEST_TO_LEARN = 3
#: On so many rows, the scale of a fold's scores is compared with the refit's.
_COMPARED_ROWS = 2000
#: Between these ratios it is left alone. With fewer rows a fold overfits more, which spreads its
#: scores on those rows, but not on new ones.
_LIKE_SCALES = (0.8, 1.05)
#: The arguments of `fit` that describe X, and so hold for the responses too.
_ABOUT_X = ("categorical_feature", "feature_name", "cat_features", "text_features")


@dataclass(frozen=True, eq=False)
class Lesson:
    """A learner, and what it is to learn from which rows."""

    learner: Any
    data: Rows
    rows: Mask
    #: From 0 to 1, or for many classes a row with a 1 among zeros. `data.y` is this in the
    #: learner's own terms.
    target: FloatArray
    #: What a mistake on each row costs.
    costs: FloatArray
    is_score: bool

    def run(
        self, train: Codes, test: Codes, config: dict[str, Any]
    ) -> tuple[Output, FloatArray, list[Notice]]:
        """Return the model of the `train` rows, and its stages' outputs on the `test` rows."""
        with config_context(**config), collect_warnings() as notices:
            classes = self.target.shape[1] if self.target.ndim > 1 else 0
            output = Output(self.learner, self.is_score, classes=classes)
            if not isinstance(self.learner, FrozenEstimator):
                rows = train[self.rows[train]]
                columns = rows if get_tags(self.learner).input_tags.pairwise else None
                is_all = len(rows) == len(self.target) and columns is None
                model = fit_whole(
                    clone(self.learner), self.data if is_all else self.data.take(rows, columns)
                )
                output = Output(model, self.is_score, columns, classes=classes)
            values = np.empty((0, len(STAGES), *output.shape))
            if len(test):
                values = output.at_stages(_safe_indexing(self.data.X, test), STAGES)
        return output, values, notices

    def best_stage(self, values: FloatArray) -> int:
        """Boosters overfit small tables, and a rule magnifies the noise. So fewer rounds may do."""
        chances = values[self.rows]
        if self.is_score:
            chances = expit(chances) if self.target.ndim == 1 else softmax(chances, axis=2)
        errors = np.atleast_3d(np.square(chances - self.target[self.rows, np.newaxis])).sum(axis=2)
        return int(np.argmin(self.costs[self.rows] @ errors))


class CrossFit(NamedTuple):
    #: The free model; unless it is frozen, the same at its best stage; and the responses.
    #: Each is a mean of outputs.
    outputs: list[list[Output]]
    #: A column for each, or for each of its classes: its value on each row, out of fold.
    columns: FloatArray
    #: The column that a search starts from. Those before it take no part.
    start: int


def label_lesson(learner: Any, data: Rows, costs: FloatArray) -> Lesson:
    if is_xgboost(final_step(learner)[1]):  # It takes no other labels than 0 and 1.
        data = replace(data, y=data.sample.labels)
    sample = data.sample
    target = (
        np.eye(len(sample.classes))[sample.labels] if sample.has_many_classes else sample.labels
    )
    return Lesson(learner, data, sample.is_present, target.astype(float), costs, is_score=True)


def group_lessons(
    learner: Any,
    data: Rows,
    bands: tuple[Band, ...],
    folds: list[tuple[Codes, Codes]],
    is_derived: bool,
) -> Iterator[Lesson]:
    """Learn membership within each band's stratum, of all its groups but the largest."""
    sample, is_labelled = data.sample, is_classifier(learner)
    data = replace(
        data,
        metadata={name: each for name, each in data.metadata.items() if name == WEIGHTS},
        fit_params={name: each for name, each in data.fit_params.items() if name in _ABOUT_X},
    )
    for band in bands:
        if (groups := band.groups) is None:
            continue
        rows = band.stratum.contains(sample.is_positive) & sample.is_present
        rows &= groups.codes < len(groups.names)
        found = []
        for code, size in zip(band.codes, band.sizes, strict=True):
            # A proxy's expectation is an affine function of the true membership's, which will do.
            target = (
                groups.codes == code
                if groups.proxy is None
                else groups.proxy.probabilities[:, code]
            )
            is_member = target > np.average(target[rows], weights=sample.weights[rows])
            # Ties go by first row, so that the groups' names make no difference.
            found.append((-size, int((is_member & rows).argmax()), target * 1.0, is_member))
        is_whole = not len(band.too_small)
        for _, _, target, is_member in sorted(found, key=lambda each: each[:2])[is_whole:]:
            counts = (np.bincount(is_member[t[rows[t]]], minlength=2) for t, _ in folds)
            if (fewest := int(min(each.min() for each in counts))) >= _FEWEST_TO_LEARN:
                y = is_member.astype(np.intp) if is_labelled else target
                yield Lesson(
                    with_leaves_within(learner, fewest) if is_derived else learner,
                    replace(data, y=y),
                    rows,
                    y.astype(float),
                    sample.weights,
                    gives_scores(learner),
                )


def cross_fit(
    lessons: list[Lesson], folds: list[tuple[Codes, Codes]], n_jobs: int | None, verbose: int
) -> CrossFit:
    """The first lesson is the labels'. Without folds, its column is of its own training rows.

    A response is the mean of its folds' models. A refit can tell a small group apart far better
    than they did, and would then overshoot at the weight that suited them.
    """
    present = np.flatnonzero(lessons[0].rows)
    is_frozen = isinstance(lessons[0].learner, FrozenEstimator)
    is_once = is_frozen or not folds
    jobs = [(0, present, present if is_once else present[:0])]
    jobs += [(number, *fold) for number in range(is_once, len(lessons)) for fold in folds]
    calls = [(lessons[number].run, train, test, get_config()) for number, train, test in jobs]
    values = [np.zeros((len(each.rows), len(STAGES), *each.target.shape[1:])) for each in lessons]
    models: list[list[Output]] = [[] for _ in lessons]
    notices = []
    with bar_of_fits("FairClassifierCV", len(jobs), verbose) as bar:
        for job, (output, part, raised) in enumerate(in_parallel(calls, n_jobs)):
            number, _, test = jobs[job]
            models[number].append(output)
            values[number][test] = part
            notices += [(job, notice) for notice in raised]
            bar.update()
    warn_once_each(notices, f"the {len(jobs)} fits")

    outputs, columns = [models[0][:1]], [values[0][:, 0]]
    for number, lesson in list(enumerate(lessons))[is_once:]:
        stage = lesson.best_stage(values[number])
        staged = [each._replace(stage=STAGES[stage]) for each in models[number]]
        column = values[number][:, stage].copy()
        if number == 0:
            staged, by_fold = staged[:1], staged[1:]
            for output, (train, test) in zip(by_fold, folds, strict=True):
                column[test] = _on_scale_of(staged[0], output, lesson.data.X, train, column[test])
        outputs.append(staged)
        columns.append(column)
    return CrossFit(
        outputs, np.column_stack(columns), start=0 if is_once else max(1, models[0][0].classes)
    )


def _on_scale_of(
    refit: Output, fold: Output, X: Any, train: Codes, scores: FloatArray
) -> FloatArray:
    """Map a fold's scores to the refit's mean and spread, as on rows that both were fitted on.

    A regularised model's scores grow with its rows. Weights that suited the fold's own scale would
    leave the refit far outside the rules.
    """
    rows = _safe_indexing(X, train[:: 1 + len(train) // _COMPARED_ROWS])
    own, wanted = fold.of(rows), refit.of(rows)
    spreads = [float(np.sqrt(np.mean(each.var(axis=0)))) for each in (own, wanted)]
    slope = spreads[1] / spreads[0] if np.ptp(own, axis=0).any() else 1.0
    if _LIKE_SCALES[0] < slope < _LIKE_SCALES[1]:
        return scores
    return np.asarray(slope * (scores - own.mean(axis=0)) + wanted.mean(axis=0))
