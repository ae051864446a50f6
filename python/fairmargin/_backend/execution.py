"""How many threads, and which vector instructions, a call into the core may use."""

import os
from functools import cache
from numbers import Integral
from typing import NamedTuple

from joblib import cpu_count

from fairmargin import _core

# In the order of the core's InstructionSet.
INSTRUCTION_SETS = ("baseline", "avx2", "avx512")


class Execution(NamedTuple):
    threads: int
    instruction_set: int
    #: From `open_gpu`.
    accelerator: object = None


def execution(n_jobs: int | None = None) -> Execution:
    """Resolve `n_jobs` and the environment, which is read anew at every call."""
    return Execution(_thread_count(n_jobs), _instruction_set())


def supported_instruction_sets() -> tuple[str, ...]:
    return INSTRUCTION_SETS[: _core.best_instruction_set() + 1]


def _instruction_set() -> int:
    supported = supported_instruction_sets()
    name = os.environ.get("FAIRMARGIN_INSTRUCTION_SET") or supported[-1]
    if name not in supported:
        raise ValueError(
            f"FAIRMARGIN_INSTRUCTION_SET is {name!r}, but this CPU runs {', '.join(supported)}."
        )
    return supported.index(name)


def _thread_count(n_jobs: int | None) -> int:
    if n_jobs is None:
        # The variable may list one count for each level of nesting.
        limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        cores = _usable_cores()
        return min(cores, int(limit)) if limit.isdecimal() and int(limit) > 0 else cores
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
    return min(int(n_jobs), 1024) if n_jobs > 0 else max(1, _usable_cores() + 1 + int(n_jobs))


def _usable_cores() -> int:
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return _cores_within_quota(affinity)


@cache
def _cores_within_quota(affinity: int) -> int:
    """joblib reads the container's quota from files: do that again only if the affinity changes."""
    return int(cpu_count())
