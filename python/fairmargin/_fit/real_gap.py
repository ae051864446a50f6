"""The default of a classifier: equal mean scores, unless they leave a gap in the rates."""

from dataclasses import replace

import numpy as np

from fairmargin._fit.outcome import Outcome
from fairmargin._fit.requirement import Requirement
from fairmargin._solvers.solver import CONVERGED, Solution, Solver
from fairmargin._stats.rule_sets import check_rules

#: A gap that is left alone, and the confidence with which a wider one must be shown.
_TOLERATED_GAP, _CONFIDENCE = 0.02, 0.8
#: The search is for the groups with the first of these numbers of compared rows that two have.
_LEAST_SIZES = (100, 30)
#: Its limit is a rate's largest standard error in the smallest of them, and at least this.
_TIGHTEST_LIMIT = 0.01
#: Its model must keep this share of the lift.
_LEAST_LIFT = 0.5


def close_real_gap(solver: Solver, equal_means: Solution, requirement: Requirement) -> Solution:
    sample, asked = solver.sample, solver.problem.constraints
    sizes = asked.group_sizes(sample)
    second_largest = max((np.sort(own)[-2] for own in sizes), default=0)
    least = next((size for size in _LEAST_SIZES if size <= second_largest), None)
    if least is None or equal_means.convergence["status"] not in CONVERGED:
        return equal_means
    every = np.concatenate(sizes)
    smallest = every[every >= least].min()
    compared = requirement.among_groups_of(least, sample) if every.min() < least else asked
    before = Outcome(equal_means, sample, compared, solver.class_weight)
    if not before.gap > _TOLERATED_GAP or not before.gap_interval(_CONFIDENCE)[0] > _TOLERATED_GAP:
        return equal_means
    limit = max(_TIGHTEST_LIMIT, 0.5 / float(np.sqrt(smallest)))
    ruled = replace(requirement, rules=check_rules(None, limit, requirement.constraint))
    searched = solver.solve_from(equal_means, ruled.among_groups_of(least, sample))
    after = Outcome(searched, sample, compared, solver.class_weight)
    is_useful = after.confusion.lift >= _LEAST_LIFT * before.confusion.lift
    # In small groups the gain is too uncertain to pay for.
    is_useful &= least == _LEAST_SIZES[0] or after.confusion.errors <= before.confusion.errors
    if not (is_useful and after.gap < before.gap):
        return equal_means
    # The search may end at the unconstrained optimum, which is not that of equal means.
    if searched.convergence["status"] == "optimal":
        return searched._replace(convergence=searched.convergence | {"status": "searched"})
    return searched
