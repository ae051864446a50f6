"""The losses from their definitions, in high precision, differentiated numerically."""

from typing import NamedTuple

import mpmath


class Exact(NamedTuple):
    loss: float
    gradient: float
    hessian: float
    safe_hessian: float


def exact_terms(kind, logit, label, ratio=1.0, exponent=0.0):
    """`kind` is "fbi", "cost_corrected", "focal" or "cross_entropy"."""

    def error(x):
        """|y - p|"""
        return 1 / (1 + mpmath.exp(x if label else -x))

    def loss(x):
        entropy = mpmath.log1p(mpmath.exp(-x if label else x))
        if kind == "fbi":
            return ratio ** (exponent * error(x)) * entropy
        if kind == "focal":
            return ratio * error(x) ** exponent * entropy
        return ratio * entropy if kind == "cost_corrected" else entropy

    # The Hessian can be e^-|logit| times the loss, so differences lose that many digits.
    with mpmath.workdps(40 + int(min(abs(logit), 800) / 2)):
        logit, ratio, exponent = (mpmath.mpf(float(x)) for x in (logit, ratio, exponent))
        value, gradient, hessian = mpmath.diffs(loss, logit, 2)
        return Exact(*map(float, (value, gradient, hessian, abs(gradient) * error(-logit))))


def exact_soft_terms(logit, label, ratio, xi):
    """The binary FBI-loss of a label from 0 to 1, and its first two derivatives."""

    def loss(x):
        entropy = label * mpmath.log1p(mpmath.exp(-x)) + (1 - label) * mpmath.log1p(mpmath.exp(x))
        return ratio ** (xi * abs(label - 1 / (1 + mpmath.exp(-x)))) * entropy

    with mpmath.workdps(60):
        logit, label, ratio, xi = (mpmath.mpf(float(x)) for x in (logit, label, ratio, xi))
        return [float(value) for value in mpmath.diffs(loss, logit, 2)]


def exact_softmax(logits, shares, ratio, xi):
    """The FBI-loss of one row, and its gradient."""

    def loss(*z):
        log_total = mpmath.log(sum(map(mpmath.exp, z)))
        logs = [each - log_total for each in z]
        distance = sum(abs(mpmath.exp(log) - y) for log, y in zip(logs, shares, strict=True)) / 2
        return -(ratio ** (xi * distance)) * mpmath.fdot(logs, shares)

    with mpmath.workdps(80):
        logits, shares = ([mpmath.mpf(float(x)) for x in each] for each in (logits, shares))
        ratio, xi = mpmath.mpf(float(ratio)), mpmath.mpf(float(xi))
        orders = [[int(j == k) for j in range(len(logits))] for k in range(len(logits))]
        return float(loss(*logits)), [float(mpmath.diff(loss, logits, each)) for each in orders]
