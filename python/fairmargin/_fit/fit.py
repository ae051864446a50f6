"""The one fit, of classifiers, regressors and the wrapper.

1. An estimator's `fit` reads X, y and the groups into rows and a `Sample`, and its parameters into
   a `Requirement`. It then calls `fit`, below, with what makes its `Solver`.
2. `Solver.solve` calls the core, and returns a `Solution` with an immutable `Model`, and with its
   predictions on rows that it has not bent to. The solvers are in `_solvers/linear.py`,
   `_solvers/kernel.py`, `_wrapper/combination.py` and `_boosters/spans.py`.
3. `measure` counts that model's rates and judges each rule, and `diagnosis` finds what to say.
4. `FitResult.publish` gives the warnings, and returns the estimator's fitted attributes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from fairmargin._base.arrays import FloatArray
from fairmargin._base.rule import Rule
from fairmargin._data.sample import Sample
from fairmargin._fit import diagnosis
from fairmargin._fit.holdout_split import holdout_split
from fairmargin._fit.holdout_test import solve_and_test
from fairmargin._fit.outcome import Outcome, RegressionOutcome
from fairmargin._fit.real_gap import close_real_gap
from fairmargin._fit.requirement import Requirement
from fairmargin._fit.small_groups import solve_sparing
from fairmargin._solvers.progress import print_convergence
from fairmargin._solvers.solver import HELD_OUT, Solution, Solver
from fairmargin._stats.calibration import calibration_knots
from fairmargin._stats.constraints import Constraints, build_constraints
from fairmargin._stats.rule_tests import SHOWN_TO_HOLD
from fairmargin._warnings import Notice, collect_warnings, warn_caller
from fairmargin.rules import RuleResult

#: From the rows, the sample to fit on, and its constraints.
SolverMaker = Callable[[Any, Sample, Constraints], Solver]


class FitResult(NamedTuple):
    solver: Solver
    solution: Solution
    status: str
    gap: float
    #: None without rules. Under `confidence`, whether they were shown to hold.
    meets_rules: bool | None = None
    rule_results: tuple[tuple[Rule, RuleResult], ...] = ()
    findings: tuple[Notice, ...] = ()
    calibration: FloatArray | None = None

    def publish(self) -> dict[str, Any]:
        """Give the findings as warnings, and return the fitted attributes."""
        sample, convergence = self.solver.sample, self.solution.convergence
        if title := self.solver.progress_title:
            print_convergence(title, convergence)
        for category, text in self.findings:
            warn_caller(text, category)
        attributes = self.solution.model.attributes() | {"status_": self.status, "gap_": self.gap}
        attributes["measured_on_"] = self.solution.measured_on
        if sample.targets is not None:
            attributes["bin_edges_"] = sample.bin_edges
        else:
            attributes |= {"classes_": sample.classes, "class_weight_": self.solver.class_weight}
            attributes["meets_rules_"] = self.meets_rules
        if self.rule_results:
            attributes["_rule_results_"] = self.rule_results
        if self.calibration is not None:
            attributes["calibration_"] = self.calibration
        if self.solution.frontier is not None:
            return dict(attributes | self.solution.frontier.attributes())
        figures = ("objective", "duality_gap", "constraint_residual")
        attributes |= {f"{name}_": value for name, value in convergence.items() if name in figures}
        return dict(attributes, n_iter_=np.array([convergence["iterations"]]))


def fit(
    name: str, rows: Any, sample: Sample, requirement: Requirement, make_solver: SolverMaker
) -> FitResult:
    """`name` is the estimator's. `rows` are for its solver alone to read."""
    if requirement.confidence is None:
        constraints = requirement.constraints(sample)
        solver = make_solver(rows, sample, constraints)
        solution, kept = solve_sparing(solver, requirement, solver.solve_best())
        if requirement.closes_real_gap:
            solution = close_real_gap(solver, solution, requirement)
        outcome = measure(solution, solver, sample, constraints)
        result = _judged(name, solver, solution, outcome, requirement, kept)
        unconstrained = cache(partial(_unconstrained_outcome, solver))
    else:
        # Half of the rows are kept from the solver, to test the rules on.
        split = holdout_split(rows, sample, requirement)
        constraints = requirement.constraints(split.whole)
        solver = make_solver(split.rows, split.fitted, constraints.within(split.fitted))
        unconstrained = cache(partial(_unconstrained_outcome, solver))
        tested = solve_and_test(solver, split, requirement, lambda: unconstrained().confusion)
        solution = solver.with_frontier(tested.solution)._replace(measured_on=HELD_OUT)
        held_out = Outcome(
            solution, split.held_out, constraints.within(split.held_out), solver.class_weight
        )
        results = tested.results(held_out)
        result = FitResult(
            solver,
            solution,
            solution.convergence["status"],
            held_out.gap,
            all(each.verdict == SHOWN_TO_HOLD for _, each in results),
            results,
            (
                *diagnosis.of_solver(name, solution),
                *diagnosis.of_unshown_rules(results, tested, requirement),
                *diagnosis.of_proxy(split.whole, solution, requirement.rules),
            ),
            _calibration(
                solver, solution, split.held_out if split.held_out.is_present.any() else split.whole
            ),
        )
        outcome = measure(solution, solver, split.whole, constraints)

    # A constant model keeps nearly every rule. Only if this is one is the problem solved again.
    doubts = diagnosis.of_usefulness(outcome, result.status, solver, requirement, unconstrained)
    return result._replace(findings=(*result.findings, *doubts))


def fit_along(
    name: str, solver: Solver, requirement: Requirement, parameter: str, values: Sequence[float]
) -> Iterator[FitResult]:
    """Yield a result for each value of "C" or "epsilon".

    Nearly constant models pass unremarked: a grid is bound to have some, and a search judges its
    choice. It measures the models itself, so they are cross-fitted only where that can change them.
    """
    is_bare = requirement.closes_real_gap
    for own, solution in replace(solver, is_measured=is_bare).solve_path(parameter, values):
        solution, kept = solve_sparing(own, requirement, solution)
        if is_bare:
            solution = close_real_gap(own, solution, requirement)
        outcome = measure(solution, own, own.sample, own.problem.constraints)
        yield _judged(name, own, solution, outcome, requirement, kept)


def measure(
    solution: Solution, solver: Solver, sample: Sample, constraints: Constraints
) -> Outcome | RegressionOutcome:
    if sample.targets is not None:
        return RegressionOutcome.of(solution, sample, constraints)
    return Outcome(solution, sample, constraints, solver.class_weight)


def _judged(
    name: str,
    solver: Solver,
    solution: Solution,
    outcome: Outcome | RegressionOutcome,
    requirement: Requirement,
    kept: Constraints,
) -> FitResult:
    """Judge the rules on every group, though the solver may have had only the `kept` ones."""
    status, findings = solution.convergence["status"], diagnosis.of_solver(name, solution)
    if isinstance(outcome, RegressionOutcome):
        findings += diagnosis.of_mean_gap(outcome, solver, requirement)
        return FitResult(solver, solution, status, outcome.gap, findings=tuple(findings))
    # The core judged scores that may round otherwise than those of `predict`.
    status = "searched" if outcome.missed and status == "optimal" else status
    overruling = diagnosis.unlike_its_folds(outcome) if solver.has_kernel else {}
    results = outcome.rule_results(overruling)
    meets_rules = all(each.holds for _, each in results) if results else None
    findings += diagnosis.of_missed_rules(outcome, requirement, kept)
    findings += diagnosis.of_refit(overruling.values(), requirement)
    findings += diagnosis.of_proxy(solver.sample, solution, requirement.rules)
    result = FitResult(solver, solution, status, outcome.gap, meets_rules, results)
    calibration = _calibration(solver, solution, solver.sample)
    return result._replace(findings=tuple(findings), calibration=calibration)


def _calibration(solver: Solver, solution: Solution, sample: Sample) -> FloatArray | None:
    if solver.problem.constraints.limits is None:
        return None
    return calibration_knots(*solver.scored_rows(solution, sample))


def _unconstrained_outcome(solver: Solver) -> Any:
    """Solve once more with nothing binding, to learn whether the constraint is to blame."""
    constraints = build_constraints(None, solver.sample)
    with collect_warnings():
        solution = replace(solver, progress_title=None).solve(constraints)
    return measure(solution, solver, solver.sample, constraints)
