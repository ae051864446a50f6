"""The primal problems of regression and of the softmax, constrained pair by pair."""

from itertools import combinations

import clarabel
import numpy as np
from scipy import optimize, sparse
from scipy.special import log_softmax


def mean_differences(strata, groups, weights):
    """A row for each pair of groups in each mask of `strata`: their difference of means."""
    rows = []
    for stratum in strata:
        members = [weights * stratum * (groups == name) for name in np.unique(groups)]
        means = [each / each.sum() for each in members if each.sum() > 0]
        rows += [a - b for a, b in combinations(means, 2)]
    return np.reshape(rows, (-1, len(groups)))


def kernel_features(gram):
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-14 * values[-1]
    return vectors[:, kept] * np.sqrt(values[kept])


def solve_regression(X, y, costs, differences, max_gap, *, tube=None, has_intercept=True):
    """Minimise |w|^2 / 2 + costs . loss: the squared error, or its size beyond `tube`.

    Return the objective and the predictions. The variables are w, b and a t for each row.
    """
    n, d = X.shape
    design = np.column_stack([X, np.full(n, float(has_intercept))])
    limits = np.column_stack([differences @ design, np.zeros((len(differences), n))])
    quadratic = np.concatenate([np.ones(d), [float(not has_intercept)], np.zeros(n)])
    linear, identity = np.zeros(d + 1 + n), np.eye(n)
    if tube is None:
        quadratic[d + 1 :] = 2 * costs
        blocks = [(np.hstack([design, identity]), y, clarabel.ZeroConeT)]
    else:
        linear[d + 1 :] = costs
        sides = [(design, tube + y), (-design, tube - y), (0 * design, 0 * y)]
        blocks = [(np.hstack([A, -identity]), h, clarabel.NonnegativeConeT) for A, h in sides]
    if len(limits) and max_gap > 0:
        both = np.vstack([limits, -limits])
        blocks.append((both, np.full(len(both), max_gap), clarabel.NonnegativeConeT))
    elif len(limits):
        _, sizes, axes = np.linalg.svd(limits, full_matrices=False)
        blocks.append((axes[sizes > 1e-11], np.zeros((sizes > 1e-11).sum()), clarabel.ZeroConeT))
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
    result = clarabel.DefaultSolver(
        sparse.csc_matrix(np.diag(quadratic)),
        linear,
        sparse.csc_matrix(np.vstack([A for A, _, _ in blocks])),
        np.concatenate([h for _, h, _ in blocks]),
        [cone(len(h)) for _, h, cone in blocks],
        settings,
    ).solve()
    if str(result.status) != "Solved":
        raise RuntimeError(f"Clarabel did not converge: {result.status}")
    return result.obj_val, design @ np.array(result.x)[: d + 1]


def softmax_objective(weights, scores, y, costs, strengths=0.0):
    """With strengths, the FBI-loss."""
    own = log_softmax(scores, axis=1)[np.arange(len(y)), y]
    return 0.5 * np.sum(weights**2) - costs @ (np.exp(strengths * -np.expm1(own)) * own)


def solve_softmax(X, y, costs, differences, epsilon, *, has_intercept=True):
    """`differences[k]` bounds class k's score less the classes' average. Return the objective."""
    (n, d), count = X.shape, len(differences)
    design = np.column_stack([X, np.full(n, float(has_intercept))])
    limits = np.vstack(
        [np.kron(each @ design, np.eye(count)[k] - 1 / count) for k, each in enumerate(differences)]
    )
    unit = costs.sum()

    def objective(flat):
        model = flat.reshape(d + 1, count)
        scores = design @ model
        slope = design.T @ (costs[:, None] * (np.exp(log_softmax(scores, 1)) - np.eye(count)[y]))
        slope[:d] += model[:d]
        return softmax_objective(model[:d], scores, y, costs) / unit, slope.ravel() / unit

    bounds = []
    if len(limits) and epsilon > 0:
        bounds = [optimize.LinearConstraint(limits, -epsilon, epsilon)]
    elif len(limits):
        _, sizes, axes = np.linalg.svd(limits, full_matrices=False)
        bounds = [optimize.LinearConstraint(axes[sizes > 1e-11], 0, 0)] * bool(sizes[0] > 1e-11)
    result = optimize.minimize(
        objective,
        np.zeros((d + 1) * count),
        jac=True,
        method="SLSQP",
        constraints=bounds,
        options={"ftol": 1e-14, "maxiter": 2000},
    )
    if not result.success:
        raise RuntimeError(result.message)
    return result.fun * unit
