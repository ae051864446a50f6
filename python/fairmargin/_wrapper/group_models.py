"""Fits the group models, which tell each group from the others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import get_tags

from fairmargin._base.arrays import Codes, FloatArray, Mask
from fairmargin._data.sample import Sample
from fairmargin._delegate.folds import Fold
from fairmargin._delegate.metadata import fit_classifier, fit_transformer
from fairmargin._delegate.rows import WEIGHTS, Rows, take_rows
from fairmargin._delegate.structure import final_step, transformers
from fairmargin._stats.bands import Band
from fairmargin._warnings import warn_caller
from fairmargin._wrapper.additive_model import additive_model
from fairmargin._wrapper.fold_fits import FoldFit, Runner, best_stage, gathered, scored, thinned
from fairmargin._wrapper.group_learners import (
    derive_group_learner,
    refuse_lost_constraints,
    with_leaves_within,
)
from fairmargin._wrapper.libraries import (
    chained,
    drop_later_rounds,
    is_booster,
    predicting_steps,
    seeded,
    settings_of,
    unwrap_frozen,
)
from fairmargin._wrapper.outputs import STAGES, Output, gives_scores

#: A group needs this many rows outside every fold, and as many of other groups, to be learnt.
_FEWEST_TO_LEARN = 3
#: The arguments of `fit` that describe X, and so hold for the group models too.
_ABOUT_X = ("categorical_feature", "feature_name", "cat_features", "text_features")
#: In standard errors: a score tells a group apart, and a group model has learnt nothing of it.
_CLEARLY, _HARDLY = 4.0, 1.0


@dataclass(frozen=True, eq=False)
class _Group:
    """One group to tell from the others, among the rows that a rule compares."""

    name: str
    rows: Mask
    #: A proxy's expectation is an affine function of the true membership's, which will do.
    membership: FloatArray
    is_member: Mask
    #: Of members or of others, outside any fold.
    fewest: int


def groups_to_learn(sample: Sample, bands: Sequence[Band], folds: list[Fold]) -> Iterator[_Group]:
    """Yield, within each band's stratum, all its groups but the largest."""
    for band in bands:
        if (groups := band.groups) is None or len(band.codes) + len(band.too_small) < 2:
            continue
        rows = band.stratum.contains(sample.is_positive) & sample.is_present
        rows &= groups.codes < len(groups.names)
        found = []
        for code, size in zip(band.codes, band.sizes, strict=True):
            proxy = groups.proxy
            target = 1.0 * (groups.codes == code if proxy is None else proxy.probabilities[:, code])
            is_member = target > np.average(target[rows], weights=sample.weights[rows])
            counts = (np.bincount(is_member[t[rows[t]]], minlength=2) for t, _ in folds)
            fewest = int(min(each.min() for each in counts))
            group = _Group(groups.describe([code]), rows, target, is_member, fewest)
            # Ties go by first row, so that the groups' names make no difference.
            found.append((-size, int((is_member & rows).argmax()), group))
        is_whole = not len(band.too_small)
        ordered = [group for *_, group in sorted(found, key=lambda each: each[:2])[is_whole:]]
        yield from (group for group in ordered if group.fewest >= _FEWEST_TO_LEARN)


class _Recipe(NamedTuple):
    """An unfitted group model, behind transformers that a fold's learner has fitted."""

    learner: Any
    steps: list[Any]
    kernel_columns: Codes | None
    is_default: bool = False


@dataclass(frozen=True, eq=False)
class GroupModels:
    runner: Runner
    data: Rows
    folds: list[Fold]
    #: Each fold's fitted learner.
    learners: list[Output]
    #: The user's `response_estimator`.
    given: Any

    def learn(
        self, groups: list[_Group], scores: FloatArray, constrained: Any
    ) -> Iterator[tuple[list[Output], FloatArray]]:
        """Yield each group's models and their column. `scores` are the learner's, out of fold."""
        recipes = [self._recipe(fold) for fold in range(len(self.folds))]
        for recipe in recipes:
            refuse_lost_constraints(constrained, recipe.learner)
        for group, (mean, column) in zip(groups, self._fit(groups, recipes), strict=True):
            if self._evidence(group, column) < _HARDLY < _CLEARLY < self._evidence(group, scores):
                # Another kind of model could not be exported, or might break a constraint.
                if self.given is None and not mean[0].rounds(1.0) and not recipes[0].is_default:
                    defaults = [self._default(fold, False) for fold in range(len(self.folds))]
                    ((mean, column),) = self._fit([group], defaults)
                if self._evidence(group, column) < _HARDLY:
                    warn_caller(
                        f"The group model learnt nothing of {group.name}, although the estimator's "
                        "own score tells it apart. So the rules cost more than they need: pass "
                        "a response_estimator that can learn."
                    )
            yield mean, column

    def _evidence(self, group: _Group, values: FloatArray) -> float:
        """Return how many standard errors the values' correlation with membership is from 0."""
        values = values.reshape(len(values), -1).copy()
        for _, test in self.folds:  # The folds' constants differ.
            values[test] -= values[test].mean(axis=0)
        target = group.membership[group.rows] - group.membership[group.rows].mean()
        values = values[group.rows] - values[group.rows].mean(axis=0)
        spreads = target.std() * np.sqrt(np.square(values).sum(axis=0))
        return float(np.abs(target @ values / (spreads + 1e-9)).max())

    def _recipe(self, fold: int) -> _Recipe:
        if self.given is not None:
            return _Recipe(seeded(unwrap_frozen(self.given)), [], None)
        output = self.learners[fold]
        derived = derive_group_learner(output.learner, output.rounds(1.0))
        if derived is None:
            return self._default(fold, True)
        return _Recipe(seeded(derived), output.steps[:-1], output.kernel_columns)

    def _default(self, fold: int, may_drop_columns: bool) -> _Recipe:
        output = self.learners[fold]
        rows = output.features(take_rows(self.data.X, thinned(self.folds[fold][0])))
        last = output._replace(steps=[output.learner], kernel_columns=None)
        learner = additive_model(rows, last.of if may_drop_columns else None)
        return _Recipe(learner, output.steps[:-1], output.kernel_columns, True)

    def _fit(
        self, groups: list[_Group], recipes: list[_Recipe]
    ) -> list[tuple[list[Output], FloatArray]]:
        def calls(group: _Group, recipes: list[_Recipe]) -> list[tuple[Any, ...]]:
            jobs = zip(recipes, self.folds, strict=True)
            return [(_fit_group_model, recipe, self.data, group, *fold) for recipe, fold in jobs]

        def sized(group: _Group) -> list[_Recipe]:
            within = partial(with_leaves_within, rows=group.fewest)
            is_given = self.given is not None
            return [r if is_given else r._replace(learner=within(r.learner)) for r in recipes]

        fits = iter(self.runner.run([call for each in groups for call in calls(each, sized(each))]))
        found = []
        for group in groups:
            own = [next(fits) for _ in self.folds]
            values = gathered(own, self.folds, len(group.rows))
            weights = self.data.sample.weights * group.rows
            target = _target(group, recipes[0].learner)
            # One inside a search or a frozen part stays whole.
            is_bare = type(final_step(recipes[0].learner)[1]) is type(own[0].output.learner)
            stage = best_stage(values, own[0].output.is_score, target, weights) if is_bare else 0
            # Later rounds memorise the rows' groups, so a saved model must not hold them.
            rounds = [fit.output.rounds(STAGES[stage]) for fit in own]
            if stage and all(is_booster(fit.output.learner) for fit in own):
                for fit, count in zip(own, rounds, strict=True):
                    if count:
                        drop_later_rounds(fit.output.learner, count)
            elif stage:
                shorter = list(map(_with_rounds, sized(group), rounds))
                own = self.runner.run(calls(group, shorter))
                values, stage = gathered(own, self.folds, len(group.rows)), 0
            found.append(([fit.output for fit in own], values[:, stage]))
        return found


def _target(group: _Group, learner: Any) -> Any:
    return group.is_member.astype(np.intp) if is_classifier(learner) else group.membership


def _with_rounds(recipe: _Recipe, rounds: int) -> _Recipe:
    """scikit-learn's boosters can't be cut, but a shorter fit gives the same first rounds."""
    prefix, last = final_step(recipe.learner)
    name = "n_estimators" if "n_estimators" in settings_of(last) else "max_iter"
    shorter = clone(recipe.learner).set_params(**{prefix + name: rounds} if rounds else {})
    return recipe._replace(learner=shorter)


def _fit_group_model(
    recipe: _Recipe, data: Rows, group: _Group, train: Codes, test: Codes
) -> FoldFit:
    """Transformers see all the fold's rows, since the group model must score them all."""
    learner, steps, columns = clone(recipe.learner), recipe.steps, recipe.kernel_columns
    own_steps, last = transformers(learner), final_step(learner)[1]
    rows = train if own_steps else train[group.rows[train]]
    if not steps and get_tags(learner).input_tags.pairwise:
        columns = rows
    about_X = () if recipe.is_default else _ABOUT_X
    task = replace(
        data,
        y=_target(group, learner),
        metadata={name: each for name, each in data.metadata.items() if name == WEIGHTS},
        fit_params={name: each for name, each in data.fit_params.items() if name in about_X},
    ).take(rows, columns)
    for step in steps:
        task = replace(task, X=step.transform(task.X))
    for step in own_steps:
        task = fit_transformer(step, task, learner)
    fit_classifier(last, task.take(np.flatnonzero(group.rows[rows])) if own_steps else task)
    model = chained(*steps, *predicting_steps(learner))
    return scored(model, Output.of_fitted(model, gives_scores(model), columns), data, test)
