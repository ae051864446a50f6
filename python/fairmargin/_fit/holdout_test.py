"""Fits on some of the rows, and shows on the others that the rules hold on the population.

Two models are fitted: one within the rules, and one well inside them. Their blends are tested in a
fixed order, from the safest on, until one fails. To pass a model that breaks a rule, the first
such model in that order must pass its test, so the number of models costs nothing.

By chance the held-out rows may be off to either side of the safest model. So a little of the error
rate is set aside for one start beyond it, and for another halfway along. A model that passes hands
its error rate on to the next, and one that fails loses it. This is Wiens's fallback procedure.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from fairmargin._base.arrays import FloatArray
from fairmargin._base.limits import Limits
from fairmargin._base.rule import Rule
from fairmargin._fit.holdout_split import HoldoutSplit
from fairmargin._fit.outcome import Outcome
from fairmargin._fit.requirement import Requirement
from fairmargin._solvers.solver import Solution, Solver, without_objective
from fairmargin._stats.bands import Band, group_sizes
from fairmargin._stats.confusion import ConfusionSummary
from fairmargin._stats.constraints import Constraints
from fairmargin._stats.planning import HoldoutPlan
from fairmargin._stats.rates import count_table
from fairmargin._stats.rule_tests import RuleTest
from fairmargin._warnings import collect_warnings
from fairmargin.rules import RuleResult

#: The tightened model is some five standard errors inside, so a step is a sixth of one.
_BLENDS = 32
#: Each of the other two starts has this share of the error rate, and lies this far from the safest,
#: in units of the distance between the two fitted models.
_SIDE_SHARE, _SIDE_DISTANCE = 0.1, 0.5


class HoldoutChoice(NamedTuple):
    #: Its predictions are of all rows, the held-out ones too.
    solution: Solution
    #: At the confidence that was asked.
    test: RuleTest
    #: At the one at which the model was tested, which may be a little higher.
    applied: RuleTest
    #: For those of the test's bands that the fit could bound.
    plans: dict[Band, HoldoutPlan]

    def results(self, held_out: Outcome) -> tuple[tuple[Rule, RuleResult], ...]:
        """Add each rule's test to its result on the held-out rows."""
        selected = self.test.sample.selected_by(self.solution.predictions)
        tests = self.applied.results(selected, held_out.verdicts)
        return tuple(
            (rule, own._replace(verdict=test.verdict, bound=test.bound))
            for (rule, own), test in zip(held_out.rule_results({}), tests, strict=True)
        )


def solve_and_test(
    solver: Solver,
    split: HoldoutSplit,
    requirement: Requirement,
    unconstrained: Callable[[], ConfusionSummary],
) -> HoldoutChoice:
    """Return the most lenient model that passes, or else the safest."""
    assert requirement.confidence is not None
    bands, counts = requirement.rule_bands(split.whole), split.held_out.row_counts
    test = RuleTest(requirement.rules, bands, split.whole, counts, requirement.confidence)
    careful = plain = solver.solve(solver.problem.constraints)
    schedule, shares = _Schedule(solver, test, plain, unconstrained), np.zeros(1)
    if tightened := schedule.tightened():
        with collect_warnings():  # They would repeat the first fit's.
            careful = solver.solve(tightened)
        shares = np.linspace(0, 1, _BLENDS)
    predict = solver.blend_predictor(plain, careful, np.flatnonzero(counts))

    sequence = schedule.sequence(shares, predict)
    safest, allotted = sequence[0], dict.fromkeys(sequence, 0.0)
    if len(shares) > 1:
        if not schedule.is_near_constant(predict(beyond := safest + _SIDE_DISTANCE)):
            allotted = {beyond: _SIDE_SHARE, **allotted}
        if later := [share for share in sequence if share <= safest - _SIDE_DISTANCE]:
            allotted[later[0]] = _SIDE_SHARE
    allotted[safest] = 1 - sum(allotted.values())

    def with_share_of_errors(part: float) -> RuleTest:
        return replace(test, confidence=1 - part * (1 - test.confidence))

    chosen, spent, carried = safest, allotted[safest], 0.0
    for share, own in allotted.items():
        carried += own
        if carried and with_share_of_errors(carried).passes(schedule.selected(predict(share))):
            chosen, spent = share, carried
        else:
            carried = 0.0
    solution = Solution(plain.model, plain.convergence, predict(chosen))
    if chosen:
        ends = plain.convergence, careful.convergence
        failures = {each["status"] for each in ends} - {"optimal", "searched"}
        status, iterations = min(failures, default="searched"), sum(e["iterations"] for e in ends)
        solution = solution._replace(
            model=plain.model.blend(careful.model, chosen),
            convergence=without_objective(status, iterations),
        )
    return HoldoutChoice(solution, test, with_share_of_errors(spent), schedule.plans)


class _Schedule:
    """All that is settled before the held-out rows' predictions are looked at."""

    def __init__(
        self,
        solver: Solver,
        test: RuleTest,
        plain: Solution,
        unconstrained: Callable[[], ConfusionSummary],
    ) -> None:
        self._unconstrained = unconstrained
        sample, constraints = solver.sample, solver.problem.constraints
        self._sample, self._constraints, self._test = sample, constraints, test
        assert solver.class_weight is not None
        self._class_weight = solver.class_weight
        self._plain = plain.predictions if plain.out_of_fold is None else plain.out_of_fold
        self.plans = self._plans_on(constraints.bands, constraints.band_limits())

    def selected(self, predictions: NDArray[Any]) -> NDArray[Any]:
        return self._sample.selected_by(predictions)

    def is_near_constant(self, predictions: NDArray[Any]) -> bool:
        confusion = ConfusionSummary.of(self._sample, predictions, self._class_weight)
        return confusion.is_near_constant_beside(self._unconstrained)

    def tightened(self) -> Constraints | None:
        """Return constraints within which a model should pass, unless the plain one is within them.

        A large group's range needs a smaller margin than a small group's.
        """
        apart = self._constraints.with_ranges_apart(self._sample)
        plans = self._plans_on(apart.bands, apart.band_limits()).values()
        limits = [plan.tightened() for plan in plans]
        is_within = all(
            own == plan.limits or replace(plan, limits=own).safety(plan.rates) >= 0
            for plan, own in zip(plans, limits, strict=True)
        )
        return None if is_within else apart.with_limits(limits)

    def sequence(self, shares: FloatArray, predict: Callable[[float], NDArray[Any]]) -> list[float]:
        """Return the blends that are safer than all more lenient ones, the safest first.

        A nearly constant one passes most tests, and is left out.
        """
        sequence: list[float] = []
        safest = -np.inf
        for share in shares.tolist():
            predictions = predict(share)
            if sequence and self.is_near_constant(predictions):
                continue
            selected = self.selected(predictions)
            safety = min(
                (o.safety(b.rates_of(self._sample, selected)) for b, o in self.plans.items()),
                default=0.0,
            )
            if safety > safest or not sequence:
                safest = safety
                sequence.append(share)
        return sequence[::-1]

    def _plans_on(self, bands: Sequence[Band], limits: list[Limits]) -> dict[Band, HoldoutPlan]:
        test, selected = self._test, self.selected(self._plain)
        demanded = float(ndtri(test.confidence))
        plans, measured = {}, {}
        for band, own in zip(bands, limits, strict=True):
            if (key := (band.stratum, band.groups)) not in measured:
                table = count_table(self._sample, band.groups, selected)
                measured[key] = table, group_sizes(*key, test.sample, test.counts)
            table, sizes = measured[key]
            plans[band] = HoldoutPlan(own, band.rates(table), sizes[band.codes], demanded)
        return plans
