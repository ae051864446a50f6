"""The paper's Table 1, and each of FERM's cells that falls short of the paper's."""

from collections import defaultdict
from itertools import product

from ferm import paper
from ferm.methods import methods_for, run_method
from ferm.outcomes import Outcome, mean, mean_and_error, mean_pair, pair, short
from ferm.output import Output, Rows
from ferm.protocol import KERNELS
from ferm.trials import Study

ACCURACY_ALLOWANCE = 0.03
DEO_ALLOWANCE = 0.05

# The repeats' outcomes, by (data set, sensitive feature among the inputs, kernel, method).
Cells = dict[tuple[str, bool, str, str], list[Outcome]]


def run(study: Study, output: Output) -> None:
    cells: Cells = defaultdict(list)
    for with_sensitive, name in product((True, False), study.names):
        for trial in study.trials(name, with_sensitive=with_sensitive):
            for kernel in KERNELS:
                for method in methods_for(kernel):
                    outcome = run_method(trial, kernel, method)
                    cells[name, with_sensitive, kernel, method].append(outcome)
    output.table("with the sensitive feature", _comparison(cells, with_sensitive=True))
    output.table("without the sensitive feature", _comparison(cells, with_sensitive=False))
    output.table("misses", misses(cells))


def shortfalls(outcomes: list[Outcome], published: tuple[float, float]) -> str:
    """Name the measures that are outside their allowances."""
    missed = {
        "accuracy": mean(outcomes, "accuracy") < published[0] - ACCURACY_ALLOWANCE,
        "DEO": mean(outcomes, "deo") > published[1] + DEO_ALLOWANCE,
    }
    return ", ".join(what for what, is_missed in missed.items() if is_missed)


def misses(cells: Cells) -> Rows:
    """FERM's cells outside the allowances, beside what FERM gets without the NVP rule."""
    rows = []
    for key, outcomes in cells.items():
        name, with_sensitive, kernel, method = key
        published = paper.table_1(*key)
        if method != "FERM" or published is None:
            continue
        if missed := shortfalls(outcomes, published):
            most_accurate = cells[name, with_sensitive, kernel, "FERM, most accurate"]
            rows.append(
                {
                    "Cell": f"{name}, {KERNELS[kernel]}, {'with' if with_sensitive else 'without'}",
                    "Misses": missed,
                    "Paper": pair(*published),
                    "Accuracy": mean_and_error(outcomes, "accuracy"),
                    "DEO": mean_and_error(outcomes, "deo"),
                    "Most accurate: accuracy": mean_and_error(most_accurate, "accuracy"),
                    "Most accurate: DEO": mean_and_error(most_accurate, "deo"),
                }
            )
    return rows


def _comparison(cells: Cells, *, with_sensitive: bool) -> Rows:
    rows: dict[str, dict[str, str]] = {}
    for key, outcomes in cells.items():
        name, has_sensitive, kernel, method = key
        if has_sensitive != with_sensitive:
            continue
        label = f"{KERNELS[kernel]}: {method}"
        published = paper.table_1(*key)
        beside = f" ({pair(*published)})" if published else ""
        rows.setdefault(label, {"Method": label})[name] = mean_pair(outcomes) + beside
    chance = {
        name: short(mean(outcomes, "chance_deo"))
        for (name, *rest), outcomes in cells.items()
        if rest == [with_sensitive, "linear", "FERM, most accurate"]
    }
    return [*rows.values(), {"Method": "DEO by chance"} | chance]
