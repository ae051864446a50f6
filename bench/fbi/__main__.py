"""Compare the FBI-loss with its paper's baselines, and write the results into the manual."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch

from checkpoint import Checkpoint
from fbi.experiments import EXPERIMENTS
from fbi.protocol import FULL, QUICK
from fbi.trials import Runner
from page import replace_table

ROOT = Path(__file__).resolve().parents[2]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m fbi", description=__doc__)
    parser.add_argument("experiments", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--quick", action="store_true", help="tiny sizes; leaves docs/ alone")
    parser.add_argument(
        "--work", type=Path, default=ROOT / "build" / "fbi", help="the folder for checkpoints"
    )
    options = parser.parse_args(arguments)
    runner = Runner(QUICK if options.quick else FULL, Checkpoint(options.work / "trials.jsonl"))
    images = options.work if options.quick else ROOT / "docs" / "images"
    for experiment in options.experiments:
        for name, table in EXPERIMENTS[experiment](runner, images).items():
            print(f"\n### {name}\n\n{table}", flush=True)
            if not options.quick:
                replace_table(ROOT / "docs" / "evidence" / "fbi.md", name, table)


if __name__ == "__main__":
    # These tensors are too small to share among threads, and saturated losses leave denormals.
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    main()
