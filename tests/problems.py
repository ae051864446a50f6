"""Small problems that several test files share."""

from dataclasses import dataclass

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st
from scipy import sparse

from reference import constraint_spread

CRITERIA = ["equal_opportunity", "predictive_equality", "equalized_odds", "demographic_parity"]


def base(rows=200, columns=4, groups=2, seed=0):
    """Gaussian columns, noisy labels, and groups that differ in both."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    group = rng.integers(groups, size=rows)
    signal = X[:, 0] + 0.5 * X[:, -1] + 0.8 * (group % 2) - 0.4
    y = (signal + 0.6 * rng.normal(size=rows) > 0).astype(int)
    X[:, 1 % columns] += group % 2
    # Every group has both labels.
    group[: 2 * groups] = np.arange(2 * groups) // 2
    y[: 2 * groups] = np.arange(2 * groups) % 2
    return X, y, group


def csr_64(X):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


LAYOUTS = {
    "c": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "float32": lambda X: X.astype(np.float32),
    "csr": sparse.csr_matrix,
    "csr_64": csr_64,
    "csc_float32": lambda X: sparse.csc_array(X.astype(np.float32)),
}


@dataclass
class Case:
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray
    sample_weight: np.ndarray | None
    layout: str
    C: float
    class_weight: dict | None
    fairness: dict

    def fit(self, estimator):
        estimator.set_params(C=self.C, class_weight=self.class_weight, **self.fairness)
        X = self.X if getattr(estimator, "kernel", "") != "precomputed" else self.X @ self.X.T
        return estimator.fit(
            X if X is not self.X else LAYOUTS[self.layout](X),
            self.y,
            sample_weight=self.sample_weight,
            sensitive_features=self.groups,
        )

    @property
    def costs(self):
        """C times the class weight, for each row."""
        by_class = self.class_weight or {0: 1, 1: 1}
        return self.C * np.where(self.y == 1, by_class[1], by_class[0])

    def optimum(self, solve, features, **options):
        """The reference's solution. The rare case that Clarabel cannot certify is passed over."""
        options.update(C=self.costs, sample_weight=self.sample_weight, **self.fairness)
        try:
            return solve(features, self.y, self.groups, **options)
        except RuntimeError:
            reject()

    def spread(self, scores):
        arguments = {key: self.fairness[key] for key in ("pos_label", "intersect")}
        constraint = self.fairness["constraint"]
        if constraint is None:
            return 0.0
        return constraint_spread(
            scores, self.y, self.groups, constraint, sample_weight=self.sample_weight, **arguments
        )


@st.composite
def cases(draw, log_c=(-2, 2), unscaled=False, sizes=(20, 70), most_columns=12, distinct=False):
    seed = draw(st.integers(0, 2**32 - 1))
    rng = np.random.default_rng(seed)
    n_groups = draw(st.sampled_from([2, 2, 3, 4, 6]))
    rows = draw(st.integers(*sizes))
    X, y, groups = base(rows, draw(st.integers(1, most_columns)), n_groups, seed)
    style = draw(st.sampled_from(["dense", "sparse", "categorical"]))
    if style == "sparse":
        X *= rng.random(X.shape) < 0.4
    elif style == "categorical":
        X = (X > 0.4).astype(float)
    if distinct:  # The solvers merge equal rows.
        X[:, -1] = rng.normal(size=rows)
    if unscaled and draw(st.booleans()):
        X = (X + rng.normal(size=X.shape[1])) * 10 ** rng.uniform(-2, 4, X.shape[1])
    weights = None
    if draw(st.booleans()):
        weights = rng.choice([0, 0.3, 1, 2.5], size=rows)
        weights[: 2 * n_groups] += 1
    if n_groups > 3 and draw(st.booleans()):
        groups = np.column_stack([groups % 2, groups // 2])
    return Case(
        X=X.astype(np.float32).astype(float),  # So that every layout holds the same numbers.
        y=y,
        groups=groups,
        sample_weight=weights,
        layout=draw(st.sampled_from(list(LAYOUTS))),
        C=10 ** rng.uniform(*log_c),
        class_weight=draw(st.sampled_from([None, {0: 0.5, 1: 3.0}])),
        fairness={
            "constraint": draw(st.sampled_from([*CRITERIA, None])),
            "epsilon": draw(st.sampled_from([0.0, 0.0, 1e-4, 0.05, 0.3, 5.0])),
            "pos_label": draw(st.sampled_from([None, 0])),
            "intersect": draw(st.booleans()),
        },
    )
