"""Timing, peak memory and tables, for all the benchmark scripts."""

import math
import multiprocessing
import platform
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

Key = TypeVar("Key")
Result = TypeVar("Result")


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best_seconds(call: Callable[[], object], repeats: int) -> float:
    """The least time, since other work on the machine can only add to it."""
    return min(seconds_of(call) for _ in range(repeats))


def seconds_and_megabytes(call: Callable[[], object]) -> tuple[float, float]:
    """Time a call, and say how far memory peaked above its level at the start.

    The peak is that of the process, so use this `in_subprocess`. It is NaN outside Linux.
    """
    before = _status_megabytes("VmRSS")
    seconds = seconds_of(call)
    return seconds, _status_megabytes("VmHWM") - before


def in_subprocess(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a module-level function in a new interpreter, with its own heap and thread pools."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def take_turns(
    contenders: Iterable[Key], run: Callable[[Key, int], Result], repeats: int
) -> dict[Key, list[Result]]:
    """Call `run(contender, repeat)` in rotation, so that a slow spell hits all contenders."""
    results: dict[Key, list[Result]] = {contender: [] for contender in contenders}
    for repeat in range(repeats):
        for contender, runs in results.items():
            runs.append(run(contender, repeat))
    return results


def matmul_rate(threads: int, size: int = 2048) -> float:
    """Floating-point operations a second in a dense float32 matrix product."""
    a, b, out = np.random.default_rng(0).random((3, size, size), dtype=np.float32)
    with threadpool_limits(threads):
        return 2 * size**3 / best_seconds(lambda: np.matmul(a, b, out=out), 7)


def describe_machine(threads: int) -> str:
    cpu = _proc_field("cpuinfo", "model name") or platform.machine()
    kernels = {pool["architecture"] for pool in threadpool_info() if "architecture" in pool}
    return f"{cpu}, {threads} threads, BLAS kernels: {', '.join(sorted(kernels)) or 'unknown'}"


def markdown_table(rows: Sequence[Mapping[str, object]]) -> str:
    """Columns are the rows' keys, in order of appearance. Floats get three significant digits."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] + ["---:"] * (len(names) - 1)]
    lines += [[_cell(row.get(name, "")) for name in names] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def print_table(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    print(f"\n### {title}\n\n{markdown_table(rows)}", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        if math.isnan(value):
            return ""
        return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:#.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _proc_field(file: str, name: str) -> str:
    path = Path("/proc") / file
    lines = path.read_text().splitlines() if path.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), "")


def _status_megabytes(name: str) -> float:
    return float(_proc_field("self/status", name).removesuffix("kB") or "nan") / 1024
