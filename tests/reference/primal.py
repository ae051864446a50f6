"""The fair primal problem as a cone program, solved by Clarabel.

minimise    |w|^2 / 2 + sum_i C_i loss(y_i f_i),   f = features w + b
subject to  |mean_g f - mean_h f| <= epsilon       for all groups g, h in each stratum
"""

from dataclasses import dataclass, replace
from itertools import combinations, product

import clarabel
import numpy as np
from scipy import sparse

from reference.definitions import LOSSES, averaging_vectors, row_costs, signs_of

RELATIVE_ACCURACY = 1e-8
ROUNDING = np.finfo(float).eps


@dataclass(frozen=True)
class Solution:
    objective: float
    scores: np.ndarray
    intercept: float
    squared_norm: float
    coef: np.ndarray | None


def solve_kernel(gram, y, groups=None, **options):
    """Hinge loss, for a positive semi-definite Gram matrix. Options are `solve_linear`'s."""
    values, vectors = np.linalg.eigh(np.asarray(gram, float))
    if values[0] < -1e-6 * values[-1]:
        raise ValueError("The Gram matrix is not positive semi-definite.")
    kept = values > 16 * ROUNDING * values[-1]
    features = vectors[:, kept] * np.sqrt(values[kept])
    return replace(solve_linear(features, y, groups, loss="hinge", **options), coef=None)


def solve_linear(
    X,
    y,
    groups=None,
    *,
    loss="hinge",
    C=1.0,
    constraint="equal_opportunity",
    epsilon=0.0,
    sample_weight=None,
    pos_label=None,
    intersect=True,
):
    """Row i costs C x sample weight, where C is one number or one for each row.

    Group means are weighted by `sample_weight` alone. Without `groups` there is no constraint.
    Raises RuntimeError unless Clarabel's dual bound confirms the objective.
    """
    X = np.asarray(X.toarray() if sparse.issparse(X) else X, float)
    costs = row_costs(len(X), C, sample_weight)
    matrices = averaging_vectors(y, groups, constraint, sample_weight, pos_label, intersect)
    differences = np.array([a - b for m in matrices for a, b in combinations(m, 2)])
    differences = differences.reshape(-1, len(X))
    if epsilon == 0:
        differences = _independent_on(X, differences)

    # An exact change of variables, to principal axes about the mean, makes up for unscaled and
    # redundant columns: the intercept absorbs the shift, and a rotation keeps the norm.
    centre = X.mean(axis=0)
    directions, lengths, axes = np.linalg.svd(X - centre, full_matrices=False)
    kept = lengths > 16 * ROUNDING * np.linalg.norm(X)
    directions, lengths, axes = directions[:, kept], lengths[kept], axes[kept]
    limits = differences @ directions
    if epsilon == 0:
        limits = _independent_rows(limits)

    has_cost = costs > 0
    problem = _Problem(
        features=(directions * lengths)[has_cost],
        signs=signs_of(y)[has_cost],
        costs=costs[has_cost],
        loss=loss,
        limits=limits * lengths,
        epsilon=epsilon,
    )
    w, b = _solve(problem)
    coef = axes.T @ w
    return Solution(
        objective=problem.objective(w, b),
        scores=directions @ (lengths * w) + b,
        intercept=float(b - centre @ coef),
        squared_norm=float(w @ w),
        coef=coef,
    )


@dataclass(frozen=True)
class _Problem:
    """Minimise the objective subject to |limits w| <= epsilon."""

    features: np.ndarray
    signs: np.ndarray
    costs: np.ndarray
    loss: str
    limits: np.ndarray
    epsilon: float

    def objective(self, w, b):
        margins = self.signs * (self.features @ w + b)
        return float(0.5 * w @ w + self.costs @ LOSSES[self.loss](margins))


def _independent_on(X, differences):
    """Drop the combinations of equations that every column of X meets to within its rounding.

    This has to precede the change of variables, whose errors in the shortest axes would make
    such a combination look like a constraint.
    """
    norms = np.linalg.norm(X, axis=0)
    scaled = X / np.where(norms > 0, norms, 1.0)
    mixtures, sizes, _ = np.linalg.svd(differences @ scaled, full_matrices=False)
    return mixtures[:, sizes > 16 * ROUNDING].T @ differences


def _independent_rows(matrix):
    """The same equations, without those that are redundant or hold only rounding errors."""
    _, sizes, rows = np.linalg.svd(matrix, full_matrices=False)
    return rows[sizes > 1e-11]


def _solve(problem):
    """Try equivalent scalings and step lengths, until one gives a confirmed optimum."""
    size = problem.objective(np.zeros(problem.features.shape[1]), 0.0)
    failures = []
    for step, target, equilibrate in product((0.99, 0.8, 0.5), (1e2, 1e4, 1.0), (False, True)):
        scale = target / size
        spread = np.sum(problem.features**2, axis=0) / len(problem.features)
        units = 1 / np.sqrt(1 / size + spread)
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        settings.max_threads = 1
        settings.max_iter = 400
        settings.max_step_fraction = step
        settings.equilibrate_enable = equilibrate
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-12
        settings.static_regularization_constant = 1e-11
        settings.iterative_refinement_abstol = settings.iterative_refinement_reltol = 1e-15
        settings.min_switch_step_length = 1e-3
        result = clarabel.DefaultSolver(*_cone_program(problem, units, scale), settings).solve()

        x = np.array(result.x)
        w, b = units * x[: len(units)], x[len(units)]
        objective = problem.objective(w, b)
        gap = abs(objective - result.obj_val_dual / scale) / objective
        excess = np.max(np.abs(problem.limits @ w), initial=0.0) - problem.epsilon
        converged = str(result.status) in ("Solved", "AlmostSolved") and result.r_dual < 1e-9
        if converged and gap < RELATIVE_ACCURACY and excess < 1e-9:
            return w, b
        failures.append(f"{result.status} (gap {gap:.0e}, excess {excess:.0e})")
        size = min(size, objective)
    raise RuntimeError(f"Clarabel did not converge: {', '.join(failures)}")


def _cone_program(problem, units, scale):
    """Return P, q, A, h and the cones of: minimise x'Px / 2 + q'x with h - Ax in the cones.

    x is (w / units, b, t), where t bounds each row's hinge or logistic loss, followed for the
    logistic loss by two helper variables for each row.
    """
    n, d = problem.features.shape
    width = d + 1 + (3 * n if problem.loss == "logistic" else n)
    variables = sparse.eye_array(width, format="csr")
    t = variables[d + 1 : d + 1 + n]
    signed = problem.signs[:, None] * np.column_stack([problem.features * units, np.ones(n)])
    margins = sparse.csr_array(signed) @ variables[: d + 1]
    quadratic, linear = np.zeros(width), np.zeros(width)
    quadratic[:d] = units**2

    # Each entry says that matrix @ x + offset lies in the cones.
    nonnegative = [clarabel.NonnegativeConeT(n)]
    if problem.loss == "hinge":
        linear[d + 1 :] = problem.costs
        conditions = [(margins + t, -1.0, nonnegative), (t, 0.0, nonnegative)]
    elif problem.loss == "squared_hinge":
        quadratic[d + 1 :] = 2 * problem.costs
        conditions = [(margins + t, -1.0, nonnegative)]
    else:
        # log(1 + exp(-m)) <= t  if and only if  exp(-t) <= u, exp(-m - t) <= v and u + v <= 1.
        linear[d + 1 : d + 1 + n] = problem.costs
        u, v = variables[d + 1 + n : d + 1 + 2 * n], variables[d + 1 + 2 * n :]
        conditions = [
            (-u - v, 1.0, nonnegative),
            _exponential_at_most(-t, u),
            _exponential_at_most(-margins - t, v),
        ]

    limits, m = problem.limits * units, len(problem.limits)
    if m and problem.epsilon == 0:
        orthonormal = sparse.csr_array(np.linalg.qr(limits.T).Q.T) @ variables[:d]
        conditions.append((orthonormal, 0.0, [clarabel.ZeroConeT(m)]))
    elif m and d:
        both_ways = sparse.csr_array(np.vstack([limits, -limits])) @ variables[:d]
        conditions.append((both_ways, problem.epsilon, [clarabel.NonnegativeConeT(2 * m)]))

    return (
        sparse.csc_matrix(sparse.diags_array(scale * quadratic)),
        scale * linear,
        sparse.csc_matrix(-sparse.vstack([matrix for matrix, _, _ in conditions])),
        np.concatenate([offset + np.zeros(matrix.shape[0]) for matrix, offset, _ in conditions]),
        [cone for _, _, cones in conditions for cone in cones],
    )


def _exponential_at_most(exponents, bounds):
    """exp(a) <= c is (a, 1, c) in the exponential cone."""
    n = exponents.shape[0]
    stacked = sparse.vstack([exponents, sparse.csr_array(exponents.shape), bounds], format="csr")
    by_cone = np.arange(3 * n).reshape(3, n).T.ravel()
    return stacked[by_cone], np.tile([0.0, 1.0, 0.0], n), [clarabel.ExponentialConeT()] * n
