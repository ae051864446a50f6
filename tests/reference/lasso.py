"""The problem of `primal.py` with an elastic-net penalty and prescribed signs, solved by Clarabel.

minimise    l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2 + sum_i C_i loss_i,   with sign_j w_j >= 0
"""

from itertools import combinations, product

import clarabel
import numpy as np
from scipy import sparse

from reference.definitions import LOSSES, averaging_vectors, row_costs, signs_of
from reference.primal import RELATIVE_ACCURACY, _exponential_at_most, _independent_on


def sparse_objective(coef, scores, y, costs, loss, l1_ratio):
    losses = (scores - y) ** 2 if loss == "squared" else LOSSES[loss](signs_of(y) * scores)
    return l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) * coef @ coef / 2 + costs @ losses


def solve_sparse(
    X,
    y,
    groups,
    *,
    loss,
    C,
    l1_ratio,
    signs=None,
    constraint=None,
    epsilon=0.0,
    sample_weight=None,
    pos_label=None,
    intersect=True,
    fit_intercept=True,
):
    """Return the least objective and its weights, or raise RuntimeError if it is not confirmed."""
    (n, d), costs = X.shape, row_costs(len(X), C, sample_weight)
    labels = np.arange(n) % 2 if loss == "squared" else y
    matrices = averaging_vectors(labels, groups, constraint, sample_weight, pos_label, intersect)
    differences = np.array([a - b for m in matrices for a, b in combinations(m, 2)]).reshape(-1, n)
    if epsilon == 0:
        differences = _independent_on(X, differences)
    # The variables are w times its column's scale, the intercept, bounds on |w|, and the rows' own.
    X = X - np.median(X, axis=0) * fit_intercept
    units = 1 / np.maximum(np.abs(X).max(axis=0), 1e-2)
    variables = sparse.eye_array(2 * d + 1 + 3 * n, format="csr")
    w, bounds = variables[:d], variables[d + 1 : 2 * d + 1]
    t, u, v = (variables[2 * d + 1 + k * n :][:n] for k in range(3))
    design = np.column_stack([X * units, np.full(n, float(fit_intercept))])
    scores = sparse.csr_array(design) @ variables[: d + 1]
    margins = scores if loss == "squared" else sparse.diags_array(signs_of(y)) @ scores
    linear = l1_ratio * units @ bounds
    quadratic = (1 - l1_ratio) * units**2 @ w
    if loss in ("hinge", "logistic"):
        linear = linear + costs @ t
    else:
        quadratic = quadratic + 2 * costs @ t

    def at_least_zero(matrix, offset=0.0):
        return matrix, offset, [clarabel.NonnegativeConeT(matrix.shape[0])]

    def zero(matrix, offset=0.0):
        return matrix, offset, [clarabel.ZeroConeT(matrix.shape[0])]

    conditions = [at_least_zero(bounds - w), at_least_zero(bounds + w)]
    if signs is not None and np.any(signs):
        conditions.append(at_least_zero((sparse.diags_array(1.0 * signs) @ w)[signs != 0]))
    if loss == "logistic":
        conditions += [at_least_zero(-u - v, 1.0), _exponential_at_most(-t, u)]
        conditions.append(_exponential_at_most(-margins - t, v))
    elif loss == "squared":
        conditions += [zero(t - scores, y), zero(u), zero(v)]
    else:
        conditions += [at_least_zero(margins + t, -1.0), at_least_zero(t), zero(u), zero(v)]
    limits = differences @ (X * units)
    if len(limits):
        gaps = sparse.csr_array(limits) @ w
        within = [at_least_zero(side * gaps, epsilon) for side in (-1, 1)]
        conditions += within if epsilon else [zero(gaps)]

    for step, size in product((0.99, 0.8), (1e2, 1.0)):
        settings, scale = clarabel.DefaultSettings(), size / costs.sum()
        settings.verbose, settings.max_threads, settings.max_step_fraction = False, 1, step
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-12
        result = clarabel.DefaultSolver(
            sparse.csc_matrix(sparse.diags_array(scale * quadratic)),
            scale * linear,
            sparse.csc_matrix(-sparse.vstack([matrix for matrix, _, _ in conditions])),
            np.concatenate([offset + np.zeros(own.shape[0]) for own, offset, _ in conditions]),
            [cone for _, _, cones in conditions for cone in cones],
            settings,
        ).solve()
        x = np.array(result.x)
        objective = sparse_objective(units * x[:d], design @ x[: d + 1], y, costs, loss, l1_ratio)
        is_closed = abs(objective - result.obj_val_dual / scale) < RELATIVE_ACCURACY * objective
        if is_closed and max(result.r_dual, result.r_prim) < 1e-9:
            return objective, units * x[:d]
    raise RuntimeError("Clarabel did not converge.")
