"""Plain, slow solutions of the primal problems. Nothing here imports the package."""

from reference.definitions import constraint_spread, primal_objective
from reference.primal import Solution, solve_kernel, solve_linear

__all__ = ["Solution", "constraint_spread", "primal_objective", "solve_kernel", "solve_linear"]
