"""The data sets, and their splits into training and test rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd

import tasks
from checkpoint import Checkpoint
from fairmargin.datasets import make_fair_classification
from ferm.protocol import Protocol

T = TypeVar("T")

_SOURCES: dict[str, Callable[[], tasks.Source]] = {
    "Arrhythmia": tasks.arrhythmia_source,
    "COMPAS": tasks.compas_rating_source,
    "Adult": tasks.adult_source,
    "German": partial(tasks.german_source, positive_is_good=False),
    "Drug": tasks.drug_source,
}
#: Those of the first author's experiment repository, where they differ from ours.
_AS_THE_AUTHOR: dict[str, Callable[[], tasks.Source]] = {
    "Arrhythmia, 90/10": lambda: replace(tasks.arrhythmia_source(), train_share=0.9),
    "COMPAS, 90/10": lambda: replace(tasks.compas_rating_source(), train_share=0.9),
    "Adult, integers": tasks.integer_coded_adult_source,
}


@dataclass(frozen=True)
class Trial:
    """One split of one data set, with the store of the work done on it."""

    protocol: Protocol
    checkpoint: Checkpoint
    name: str
    with_sensitive: bool
    seed: int
    task: tasks.Task

    def stored(self, compute: Callable[[], T], **settings: object) -> T:
        """`compute()`, or its result from an earlier run with this split and these settings."""
        split = {"data": self.name, "with_sensitive": self.with_sensitive, "seed": self.seed}
        shared = split | {"rows": len(self.task.y), "protocol": self.protocol.key()}
        return self.checkpoint.get(shared | settings, compute)


@dataclass(frozen=True)
class Study:
    """A protocol, and the checkpoint in which the experiments share their searches."""

    protocol: Protocol
    checkpoint: Checkpoint

    @property
    def names(self) -> list[str]:
        # One stand-in is split repeatedly, and one has an official split.
        return ["Arrhythmia", "Adult"] if self.protocol.generated_data else list(_SOURCES)

    def trials(self, name: str, *, with_sensitive: bool = True) -> Iterator[Trial]:
        load = (_SOURCES | _AS_THE_AUTHOR)[name]
        source = _stand_in(name) if self.protocol.generated_data else load()
        for seed in range(1 if source.official_split else self.protocol.repeats):
            task = source.task(seed, with_sensitive=with_sensitive)
            yield Trial(self.protocol, self.checkpoint, name, with_sensitive, seed, task)

    def synthetic_trial(self, seed: int) -> Trial:
        """The smaller group has few positives, so its rate needs a far larger test set."""
        size, test_size = (0.3, 0.3) if self.protocol.generated_data else (1.0, 100.0)
        train = make_fair_classification(size=size, random_state=seed)
        test = make_fair_classification(size=test_size, random_state=1000 + seed)
        task = tasks.Task("synthetic", *train, *test)
        return Trial(self.protocol, self.checkpoint, "Synthetic", False, seed, task)


def _stand_in(name: str) -> tasks.Source:
    """The paper's synthetic task, with the group and three columns of noise as more features."""
    rng = np.random.default_rng(list(name.encode()))
    X, y, groups = make_fair_classification(size=0.4, random_state=rng)
    features = pd.DataFrame(np.hstack([X, rng.standard_normal((len(y), 3))])).add_prefix("x")
    halves = tuple(np.array_split(np.arange(len(y)), 2)) if name.startswith("Adult") else None
    return tasks.Source(name, features.assign(group=groups), y, groups, "group", halves)
