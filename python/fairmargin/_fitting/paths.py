"""Fits one classifier for many values of C or epsilon, checking the data only once."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from fairmargin._base.parameters import check_number
from fairmargin._fitting.classifier import FairClassifier


def fit_path(
    estimator: FairClassifier,
    parameter: str,
    values: Sequence[float],
    X: Any,
    y: Any,
    sample_weight: Any = None,
    sensitive_features: Any = None,
    group_probabilities: Any = None,
) -> Iterator[FairClassifier]:
    """Yield a fitted copy for each value of "C" or "epsilon".

    Hollow models pass unremarked: a grid is bound to have some, and a search judges its choice.
    """
    for value in values:
        check_number(parameter, value, **{"above" if parameter == "C" else "at_least": 0})
    template = clone(estimator).set_params(**{parameter: 1.0})
    rows, sample = template._read(X, y, sample_weight, sensitive_features, group_probabilities)
    problem = template._problem(rows, sample, template._constraints(sample))
    solve = template._path_solver(sample, problem, parameter, values)
    for value in values:
        model = copy.copy(template)
        setattr(model, parameter, value)
        if parameter == "epsilon":
            step = problem._replace(epsilon=float(value))
        else:
            with np.errstate(over="ignore"):  # The core refuses what overflows.
                step = problem._replace(costs=problem.costs * float(value))
        model._record(solve(model, step), sample, step)
        yield model
