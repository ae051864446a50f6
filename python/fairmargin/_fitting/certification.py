"""Fits on some of the rows, and shows on the others that the rules hold on the population.

Two models are fitted: one within the rules, and one well inside them. Their blends are tested in a
fixed order, from the safest on, until one fails. To certify a model that breaks a rule, the first
such model in that order must pass its test, so the number of models costs nothing.

By chance the held-out rows may be off to either side of the safest model. So a little of the error
rate is set aside for one start beyond it, and for another halfway along. A model that passes hands
its error rate on to the next, and one that fails loses it. This is Wiens's fallback procedure.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from fairmargin._backend.records import Certificate, Problem
from fairmargin._base.arrays import FloatArray
from fairmargin._criteria.bands import Band, group_sizes
from fairmargin._criteria.constraints import Constraints
from fairmargin._criteria.margins import Outlook
from fairmargin._criteria.merit import Merit
from fairmargin._criteria.rates import count_table
from fairmargin._criteria.rule_sets import Limits
from fairmargin._criteria.significance import Trial
from fairmargin._data.sample import Sample
from fairmargin._fitting.outcome import Solution
from fairmargin._warnings import collect_warnings

#: The tightened model is some five standard errors inside, so a step is a sixth of one.
_BLENDS = 32
#: Each of the other two starts has this share of the error rate, and lies this far from the safest,
#: in units of the distance between the two fitted models.
_SIDE_SHARE, _SIDE_DISTANCE = 0.1, 0.5


class Blendable(Protocol):
    class_weight_: FloatArray

    def _solved(self, sample: Sample, problem: Problem) -> tuple[Self, Solution]: ...
    def _blend(self, other: Self, share: float, problem: Problem) -> Self: ...
    def _blend_predictor(
        self, other: Self, solutions: tuple[Solution, Solution], problem: Problem, trial: Trial
    ) -> Callable[[float], NDArray[Any]]: ...


class Certified(NamedTuple):
    model: Any
    #: Its predictions are of all rows, the held-out ones too.
    solution: Solution
    #: Those of the trial's bands that the fit could bound.
    outlooks: dict[Band, Outlook]
    #: At the confidence at which the model was tested, which may be a little above the one asked.
    trial: Trial


def fit_and_test(model: Blendable, sample: Sample, problem: Problem, trial: Trial) -> Certified:
    """Return the most lenient model that passes, or else the safest. The trial's rows weigh 0."""
    plain, solution = model._solved(sample, problem)
    plan = _Plan(sample, problem.constraints, trial, solution, model.class_weight_)
    careful, careful_solution, shares = plain, solution, np.zeros(1)
    if tightened := plan.tightened():
        with collect_warnings():  # They would repeat the first fit's.
            careful, careful_solution = model._solved(
                sample, problem._replace(constraints=tightened)
            )
        shares = np.linspace(0, 1, _BLENDS)
    solutions = (solution, careful_solution)
    predict = plain._blend_predictor(careful, solutions, problem, trial)

    sequence = plan.sequence(shares, predict)
    safest, allotted = sequence[0], dict.fromkeys(sequence, 0.0)
    if len(shares) > 1:
        if not plan.is_hollow(predict(beyond := safest + _SIDE_DISTANCE)):
            allotted = {beyond: _SIDE_SHARE, **allotted}
        if later := [share for share in sequence if share <= safest - _SIDE_DISTANCE]:
            allotted[later[0]] = _SIDE_SHARE
    allotted[safest] = 1 - sum(allotted.values())

    def with_share_of_errors(part: float) -> Trial:
        return replace(trial, confidence=1 - part * (1 - trial.confidence))

    chosen, spent, carried = safest, allotted[safest], 0.0
    for share, own in allotted.items():
        carried += own
        if carried and with_share_of_errors(carried).passes(plan.selected(predict(share))):
            chosen, spent = share, carried
        else:
            carried = 0.0
    blend, certificate = plain, solution.certificate
    if chosen:
        blend = plain._blend(careful, chosen, problem)
        certificate = _certificate_of_blend(certificate, careful_solution.certificate)
    return Certified(
        blend, Solution(certificate, predict(chosen)), plan.outlooks, with_share_of_errors(spent)
    )


class _Plan:
    """All that is settled before the held-out rows' predictions are looked at."""

    def __init__(
        self,
        sample: Sample,
        constraints: Constraints,
        trial: Trial,
        plain: Solution,
        class_weight: FloatArray,
    ) -> None:
        self._sample, self._constraints, self._trial = sample, constraints, trial
        self._class_weight = class_weight[[1 - sample.positive, sample.positive]]
        self._plain = plain.predictions if plain.held_out is None else plain.held_out
        self.outlooks = self._outlooks_on(constraints.bands, constraints.band_limits())

    def selected(self, predictions: NDArray[Any]) -> NDArray[Any]:
        return self._sample.selected_by(predictions)

    def is_hollow(self, predictions: NDArray[Any]) -> bool:
        table = count_table(self._sample, None, self.selected(predictions))
        return Merit(table, self._class_weight).is_hollow

    def tightened(self) -> Constraints | None:
        """Return constraints within which a model should pass, unless the plain one is within them.

        A large group's range needs a smaller margin than a small group's.
        """
        apart = self._constraints.with_ranges_apart(self._sample)
        outlooks = self._outlooks_on(apart.bands, apart.band_limits()).values()
        limits = [outlook.tightened() for outlook in outlooks]
        is_within = all(
            own == outlook.limits or replace(outlook, limits=own).safety(outlook.rates) >= 0
            for outlook, own in zip(outlooks, limits, strict=True)
        )
        return None if is_within else apart.with_limits(limits)

    def sequence(self, shares: FloatArray, predict: Callable[[float], NDArray[Any]]) -> list[float]:
        """Return the blends that are safer than all more lenient ones, the safest first.

        A hollow one passes most tests, and is left out.
        """
        sequence: list[float] = []
        safest = -np.inf
        for share in shares.tolist():
            predictions = predict(share)
            if sequence and self.is_hollow(predictions):
                continue
            selected = self.selected(predictions)
            safety = min(
                (o.safety(b.rates_of(self._sample, selected)) for b, o in self.outlooks.items()),
                default=0.0,
            )
            if safety > safest or not sequence:
                safest = safety
                sequence.append(share)
        return sequence[::-1]

    def _outlooks_on(self, bands: Sequence[Band], limits: list[Limits]) -> dict[Band, Outlook]:
        trial, selected = self._trial, self.selected(self._plain)
        demanded = float(ndtri(trial.confidence))
        outlooks, measured = {}, {}
        for band, own in zip(bands, limits, strict=True):
            if (key := (band.stratum, band.groups)) not in measured:
                table = count_table(self._sample, band.groups, selected)
                measured[key] = table, group_sizes(*key, trial.sample, trial.counts)
            table, sizes = measured[key]
            outlooks[band] = Outlook(own, band.rates(table), sizes[band.codes], demanded)
        return outlooks


def _certificate_of_blend(plain: Certificate, careful: Certificate) -> Certificate:
    """No solver has seen the blend, so it has no objective."""
    failures = {plain["status"], careful["status"]} - {"optimal", "searched"}
    return Certificate(
        status=min(failures, default="searched"),
        iterations=plain["iterations"] + careful["iterations"],
        objective=np.nan,
        duality_gap=np.nan,
        constraint_residual=np.nan,
    )
