"""Keeps a search out of fold to the sums of models on which the folds agree with the final fit.

Where nearly equal models cancel, each fold is left with noise of its own. Together those folds can
keep any rule, as a lottery does, while the one model that is returned keeps none.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from fairmargin._backend.execution import Execution
from fairmargin._backend.records import Problem
from fairmargin._base.arrays import FloatArray
from fairmargin._base.limits import Limits
from fairmargin._data.sample import Sample
from fairmargin._solvers.combine import combined, search_weights
from fairmargin._solvers.models import decisions

#: So many rows of each fold are scored, and one more for each model.
COMPARED_ROWS = 400
#: Noise is measured in the score's variance, and a share e of it dilutes a gap by about e / 2. A
#: search may add as much as hides this gap, and at most the second.
_MOST_HIDDEN_GAP, _MOST_NOISE = 0.015, 0.5
_QUIET_NOISE = 0.15
_ROUNDING = 1e-9


class Agreement(NamedTuple):
    """Some rows' scores, with a column for each model. The fold that scores a row has seen it too,
    so that memorising makes no difference."""

    final: FloatArray
    by_folds: FloatArray

    def search(
        self,
        problem: Problem,
        sample: Sample,
        limits: Sequence[Sequence[Limits]],
        used: slice,
        execution: Execution,
    ) -> FloatArray:
        """As `search_weights`. A sum that is too noisy is sought again among the quiet ones, and
        at last by the threshold alone."""
        found = search_weights(problem, sample, limits, used, execution)
        start = np.eye(self.final.shape[1] + 1)[:, used][:, : problem.classes or 1]
        own = self._noise_of(start.reshape(found[0].shape))
        allowed = [own + _tolerated_noise(each) for each in limits]
        for with_others in (True, False):
            noisy = [k for k, most in enumerate(allowed) if self._noise_of(found[k]) > most]
            if not noisy:
                break
            basis = start[:-1]
            if with_others:
                basis = np.column_stack([basis, self._quiet_sums(used, basis.shape[1])])
            again = search_weights(
                problem._replace(X=problem.X @ basis),
                sample,
                [limits[k] for k in noisy],
                slice(0, basis.shape[1]),
                execution,
            )
            found[noisy] = [np.concatenate([basis @ each[:-1], each[-1:]]) for each in again]
        return found

    def _noise_of(self, weights: FloatArray) -> float:
        final, by_folds = (combined(each, weights) for each in self)
        turned = np.mean(decisions(final) != decisions(by_folds))
        noise, signal = np.square(by_folds - final).mean(), final.var(axis=0).mean()
        # A score may be flat where it decides. Normal noise e turns arctan(√e) / π of the signs.
        by_signs = np.tan(np.pi * min(turned, 0.5)) ** 2 if weights.ndim == 1 else 0.0
        return float(max(noise / signal if turned and signal else 0, by_signs))

    def _quiet_sums(self, used: slice, outputs: int) -> FloatArray:
        """Return the weights of the quiet sums of what the other models add to the outputs."""
        final, noise = self.final - self.final.mean(axis=0), self.by_folds - self.final
        scales = np.sqrt(np.mean(final**2 + noise**2, axis=0))
        units = np.diag(1 / np.where(scales > 0, scales, np.inf))[:, used]
        start, others = units[:, :outputs], units[:, outputs:]
        others = others - start @ np.linalg.lstsq(final @ start, final @ others, _ROUNDING)[0]
        signals, noises = (each.T @ each for each in (final @ others, noise @ others))
        gains, sums = eigh(signals, noises + _ROUNDING * len(final) * np.eye(len(noises)))
        return np.asarray(others @ sums[:, gains * _QUIET_NOISE > 1])


def _tolerated_noise(limits: Sequence[Limits]) -> float:
    widths = (min(each.max_gap, 1 - each.min_ratio) for each in limits if each.compares)
    return min(_MOST_NOISE, 2 * _MOST_HIDDEN_GAP / max(_ROUNDING, *widths, 0))
