"""The objective and the constraints, written as they are defined.

Scores are positive for the later of the two sorted labels. `pos_label` only chooses the strata.
"""

import numpy as np

LOSSES = {
    "hinge": lambda margins: np.maximum(0, 1 - margins),
    "squared_hinge": lambda margins: np.maximum(0, 1 - margins) ** 2,
    "logistic": lambda margins: np.logaddexp(0, -margins),
}


def signs_of(y):
    y = np.asarray(y)
    _, later = np.unique(y)
    return np.where(y == later, 1.0, -1.0)


def row_costs(n_rows, C, sample_weight):
    """C is one number, or one for each row (such as C times the class weight)."""
    weights = np.ones(n_rows) if sample_weight is None else np.asarray(sample_weight, float)
    return np.asarray(C, float) * weights


def primal_objective(scores, squared_norm, y, *, C=1.0, sample_weight=None, loss="hinge"):
    """Half of `squared_norm`, plus the sum of C x sample weight x loss."""
    losses = LOSSES[loss](signs_of(y) * np.asarray(scores, float))
    return float(0.5 * squared_norm + row_costs(len(losses), C, sample_weight) @ losses)


def strata_of(constraint, positive):
    """The masks of rows within which a criterion compares the groups."""
    return {
        None: [],
        "equal_opportunity": [positive],
        "predictive_equality": [~positive],
        "equalized_odds": [positive, ~positive],
        "demographic_parity": [np.ones(len(positive), bool)],
    }[constraint]


def averaging_vectors(y, groups, constraint, sample_weight, pos_label, intersect):
    """For each comparison of groups, a matrix whose product with the scores is their means."""
    if constraint is None or groups is None:
        return []
    y = np.asarray(y)
    weights = row_costs(len(y), 1.0, sample_weight)
    positive = signs_of(y) > 0 if pos_label is None else y == pos_label
    table = np.asarray(groups, dtype=object).reshape(len(y), -1)
    partitions = [list(map(tuple, table))] if intersect else [list(column) for column in table.T]
    matrices = []
    for stratum in strata_of(constraint, positive):
        for names in partitions:
            members = [[name == group for name in names] for group in dict.fromkeys(names)]
            cells = [weights * stratum * np.array(member) for member in members]
            vectors = [cell / cell.sum() for cell in cells if cell.sum() > 0]
            if len(vectors) > 1:
                matrices.append(np.array(vectors))
    return matrices


def constraint_spread(
    scores,
    y,
    groups,
    constraint="equal_opportunity",
    *,
    sample_weight=None,
    pos_label=None,
    intersect=True,
):
    """The largest minus the smallest of the groups' mean scores, in the worst stratum."""
    matrices = averaging_vectors(y, groups, constraint, sample_weight, pos_label, intersect)
    return max((float(np.ptp(matrix @ scores)) for matrix in matrices), default=0.0)
