"""FERM under the first author's splits and coding, beside ours, where Table 1 has misses."""

from ferm import paper
from ferm.methods import run_method
from ferm.outcomes import mean_and_error, mean_pair, pair
from ferm.output import Output
from ferm.protocol import KERNELS
from ferm.table1 import shortfalls
from ferm.trials import Study

# Our data set, the author's way with it, whether the sensitive feature is an input, and the kernel.
_CELLS = (
    ("Arrhythmia", "90/10", True, "linear"),
    ("Arrhythmia", "90/10", True, "rbf"),
    ("COMPAS", "90/10", True, "linear"),
    ("COMPAS", "90/10", False, "linear"),
    ("COMPAS", "90/10", False, "rbf"),
    ("Adult", "integers", True, "linear"),
    ("Adult", "integers", True, "rbf"),
)


def run(study: Study, output: Output) -> None:
    rows = []
    for name, way, with_sensitive, kernel in _CELLS:
        if name not in study.names:
            continue
        ours, theirs = (
            list(study.trials(each, with_sensitive=with_sensitive))
            for each in (name, f"{name}, {way}")
        )
        outcomes = [run_method(trial, kernel, "FERM") for trial in theirs]
        published = paper.table_1(name, with_sensitive, kernel, "FERM")
        rows.append(
            {
                "Cell": f"{name}, {KERNELS[kernel]}, {'with' if with_sensitive else 'without'}",
                "Paper": pair(*published),
                "Our way": mean_pair([run_method(trial, kernel, "FERM") for trial in ours]),
                "Author's way": way,
                "Accuracy": mean_and_error(outcomes, "accuracy"),
                "DEO": mean_and_error(outcomes, "deo"),
                "Misses": shortfalls(outcomes, published) or "nothing",
            }
        )
    output.table("author", rows)
