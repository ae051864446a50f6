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
