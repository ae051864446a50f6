"""What `verbose` prints."""

import time

from fairmargin._backend.records import Certificate

_SECONDS_BETWEEN_LINES = 1.0


class ProgressPrinter:
    """Prints a solver's first report, and then one a second."""

    def __init__(self, estimator: object, quantity: str) -> None:
        self._prefix = f"[{type(estimator).__name__}]"
        self._quantity = quantity
        self._start = self._next_line = time.perf_counter()

    def __call__(self, iterations: int, remaining: float) -> None:
        now = time.perf_counter()
        if now >= self._next_line:
            self._next_line = now + _SECONDS_BETWEEN_LINES
            print(
                f"{self._prefix} {now - self._start:.1f} s, iteration {iterations}: "
                f"{self._quantity} {remaining:.3g}",
                flush=True,
            )


def print_certificate(estimator: object, certificate: Certificate) -> None:
    print(
        f"[{type(estimator).__name__}] {certificate['status']} after {certificate['iterations']} "
        f"iterations: objective {certificate['objective']:.8g}, duality gap "
        f"{certificate['duality_gap']:.3g}, constraint residual "
        f"{certificate['constraint_residual']:.3g}",
        flush=True,
    )
