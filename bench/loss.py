"""Times forward and backward of the PyTorch adapter beside the same formula in PyTorch.

All contenders get the same tensors and threads, take turns, and are checked to agree.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

from fairmargin.torch import fbi_loss

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


def formula(logits: Tensor, target: Tensor, ratios: Tensor, xi: float = 1.0) -> Tensor:
    entropy = torch.nn.functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    return (ratios ** (xi * (target - logits.sigmoid()).abs()) * entropy).mean()


def compare(contenders: dict[str, Loss], size: int, rounds: int) -> None:
    generator = torch.Generator().manual_seed(0)
    logits = (3 * torch.randn(size, generator=generator)).requires_grad_()
    target = (torch.rand(size, generator=generator) < 0.1).float()
    ratios = 1 + 8 * target

    def step(loss: Loss) -> tuple[Tensor, Tensor]:
        logits.grad = None
        value = loss(logits, target, ratios)
        value.backward()
        return value.detach(), logits.grad

    expected = step(formula)
    for loss in contenders.values():
        torch.testing.assert_close(step(loss), expected, rtol=1e-4, atol=1e-5 / size)

    steps = max(1, 50_000 // size)
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, loss in contenders.items():
            step(loss)  # Lets the last contender's threads stop spinning.
            start = time.perf_counter()
            for _ in range(steps):
                step(loss)
            seconds[name].append((time.perf_counter() - start) / steps)

    print(f"\n{size:,} float32 logits, {torch.get_num_threads()} threads, median of {rounds}")
    print(f"{'':14}{'us a step':>12}{'ns an element':>15}{'time / ours':>13}")
    ours = statistics.median(seconds["fairmargin"])
    for name, times in seconds.items():
        median = statistics.median(times)
        print(f"{name:14}{median * 1e6:12.1f}{median * 1e9 / size:15.2f}{median / ours:13.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[8_000_000, 256])
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    contenders: dict[str, Loss] = {"fairmargin": fbi_loss, "eager": formula}
    if not arguments.no_compile:
        contenders["torch.compile"] = torch.compile(formula, dynamic=False)
    for size in arguments.sizes:
        compare(contenders, size, arguments.rounds)


if __name__ == "__main__":
    main()
