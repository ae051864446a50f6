"""Rerun an experiment of Donini et al. (NeurIPS 2018). From bench/:

    FAIRMARGIN_DATA=... python -m ferm table1 [--quick]

A full run resumes from its checkpoint, and rewrites its tables and figures in docs/.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

from checkpoint import Checkpoint
from ferm import author, delta_hat, epsilon, lasso, synthetic, table1
from ferm.output import Output
from ferm.protocol import FULL, QUICK
from ferm.trials import Study

ROOT = Path(__file__).resolve().parents[2]
EXPERIMENTS = {
    "synthetic": synthetic.run,
    "table1": table1.run,
    "author": author.run,
    "lasso": lasso.run,
    "delta-hat": delta_hat.run,
    "epsilon": epsilon.run,
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m ferm", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument(
        "--quick", action="store_true", help="small grids on generated data; docs/ is left alone"
    )
    parser.add_argument(
        "--folder", type=Path, default=ROOT / "build/ferm", help="for checkpoints and quick figures"
    )
    options = parser.parse_args(arguments)
    if options.quick:
        study = Study(QUICK, Checkpoint(options.folder / "quick.jsonl"))
        output = Output(options.folder)
    else:
        study = Study(FULL, Checkpoint(options.folder / "full.jsonl"))
        output = Output(ROOT / "docs/images", ROOT / "docs/evidence/ferm.md")
    # Threaded BLAS rounds differently for each thread count, and these matrices are small.
    with threadpool_limits(1):
        EXPERIMENTS[options.experiment](study, output)


if __name__ == "__main__":
    main()
