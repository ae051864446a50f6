"""Draws the rows that a fit holds out for a test."""

import numpy as np

from fairmargin._base.arrays import Codes, Mask

#: On `bench/confidence.py`, 0.3 and 0.4 cost as much accuracy, and certify less often.
HELD_OUT_SHARE = 0.5
# Unlike 0 or 42, this is no seed that the rows themselves were drawn with.
_SEED = 0x5EED_FA12


def draw_held_out(strata: Codes, is_present: Mask, block: int = 0) -> Mask:
    """Draw the share from each stratum. How the strata are numbered makes no difference."""
    rows = np.random.default_rng([_SEED, block]).permutation(np.flatnonzero(is_present))
    # NumPy's stable sort of 16-bit integers is a radix sort, which takes linear time.
    rows = rows[np.argsort(strata[rows].astype(np.uint16), kind="stable")]
    sizes = np.bincount(strata[rows])
    ends = np.cumsum(sizes) - sizes + np.rint(HELD_OUT_SHARE * sizes)
    is_held = np.zeros(len(strata), dtype=bool)
    is_held[rows] = np.arange(len(rows)) < np.repeat(ends, sizes)
    return is_held
