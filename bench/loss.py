"""Times forward and backward of the PyTorch losses beside the same formulas in PyTorch.

"plain" is PyTorch's own cross-entropy. All contenders get the same tensors and threads, take turns,
and but for that one are checked to agree.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from fairmargin.torch import FBICrossEntropyLoss, FBILoss
from harness import print_table

Loss = Callable[[Tensor, Tensor], Tensor]
CLASSES = 40
CLASS_RATIOS = torch.linspace(1, 9, CLASSES)


def binary_formula(logits: Tensor, target: Tensor, ratios: Tensor) -> Tensor:
    entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    return (ratios ** (target - logits.sigmoid()).abs() * entropy).mean()


def softmax_formula(logits: Tensor, target: Tensor) -> Tensor:
    entropy = functional.cross_entropy(logits, target, reduction="none")
    return (CLASS_RATIOS[target] ** (1 - (-entropy).exp()) * entropy).mean()


def compare(shape: tuple[int, ...], options: argparse.Namespace) -> dict[str, object]:
    torch.manual_seed(0)
    logits = (3 * torch.randn(shape)).requires_grad_()
    contenders: dict[str, Loss]
    if len(shape) == 1:
        target = (torch.rand(shape) < 0.1).float()
        ours, formula = (
            partial(each, ratios=1 + 8 * target) for each in (FBILoss(), binary_formula)
        )
        plain = torch.nn.BCEWithLogitsLoss()
    else:
        target = torch.randint(CLASSES, shape[:1])
        ours, formula, plain = (
            FBICrossEntropyLoss(class_ratios=CLASS_RATIOS),
            softmax_formula,
            torch.nn.CrossEntropyLoss(),
        )
    contenders = {"ours": ours, "eager": formula}
    if not options.no_compile:
        contenders["compiled"] = torch.compile(formula, dynamic=False)

    def step(loss: Loss) -> tuple[Tensor, Tensor]:
        logits.grad = None
        value = loss(logits, target)
        value.backward()
        return value, logits.grad

    expected = step(formula)
    for loss in contenders.values():
        torch.testing.assert_close(step(loss), expected, rtol=1e-4, atol=1e-5 / len(logits))
    contenders["plain"] = plain

    steps = max(1, 50_000 // len(logits))
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(options.rounds):
        for name, loss in contenders.items():
            # PyTorch's idle threads spin for some milliseconds, which slows the next contender's.
            step(loss)
            settled = time.perf_counter() + options.settle
            while time.perf_counter() < settled:
                step(loss)
            start = time.perf_counter()
            for _ in range(steps):
                step(loss)
            seconds[name].append((time.perf_counter() - start) / steps)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    own = medians.pop("ours")
    return {
        "logits": " x ".join(f"{size:,}" for size in shape),
        "ours (ms)": 1e3 * own,
        **{f"{name} / ours": median / own for name, median in medians.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[8_000_000, 256], help="binary")
    parser.add_argument("--rows", type=int, nargs="*", default=[100_000, 256], help="of a softmax")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--settle", type=float, default=0.05, help="seconds of untimed steps")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    shapes = [(size,) for size in options.sizes] + [(rows, CLASSES) for rows in options.rows]
    title = f"float32, {options.threads} threads, median of {options.rounds}"
    print_table(title, [compare(shape, options) for shape in shapes])


if __name__ == "__main__":
    main()
