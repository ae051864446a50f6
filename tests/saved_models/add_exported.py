"""Save a `torch.export` program that uses FBILoss, if the current format version lacks one.

The program names the operator `fairmargin::fbi_loss`, so it holds later releases to that name and
schema. Run `python tests/saved_models/add_exported.py` after raising FORMAT_VERSION.
"""

from pathlib import Path

import torch

from fairmargin._base.state import FORMAT_VERSION
from fairmargin.torch import FBILoss


class Losses(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.by_element = FBILoss(1.5, "none")
        self.by_class = FBILoss(0.5, class_ratios=(1, 4))

    def forward(self, logits, target, ratios, weight):
        return self.by_element(logits, target, ratios, weight=weight), self.by_class(logits, target)


if __name__ == "__main__":
    folder = Path(__file__).parent / f"v{FORMAT_VERSION}" / "exported"
    if not folder.exists():
        inputs = tuple(torch.ones(5, dtype=torch.float64) for _ in range(4))
        program = torch.export.export(Losses(), inputs)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # It holds absolute paths.
        folder.mkdir(parents=True)
        release = ".".join(torch.__version__.split(".")[:2])
        torch.export.save(program, folder / f"torch-{release}.pt2")
        print("added", folder)
