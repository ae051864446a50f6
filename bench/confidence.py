"""Whether rules hold on the population: under `confidence`, and with estimated groups.

python bench/confidence.py certificates   how often they are given or untrue, and their cost
    [--populations adult compas census] [--models linear kernel] [--groups 2 5] [--rules gap]
python bench/confidence.py proxies        the true gap, where the fit saw only probabilities
Both take [--samples 200].

A data set is the population, and each sample is drawn from it with replacement. Rates and
accuracies are the population's, counted here and not by the library.
"""

import argparse
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import NDArray
from scipy import sparse

import tasks
from fairmargin import FairLogisticRegression, FairnessWarning, FairSVC
from fairmargin.metrics import fairness_gap
from fairmargin.rules import EachGroup, MaxGap, MinRatio, Overall
from harness import print_table

Array = NDArray[Any]

LABELS = {"selection_rate": [0, 1], "true_positive_rate": [1], "false_positive_rate": [0]}
SOURCES = {
    "adult": tasks.adult_source,
    "compas": tasks.compas_source,
    "census": partial(tasks.census_source, 50_000),
}
#: Each makes a model, and takes samples of so many rows.
MODELS = {"linear": (FairLogisticRegression, 10_000), "kernel": (FairSVC, 4_000)}
QUOTAS = {"adult": 0.2, "compas": 0.4, "census": 0.1}


def rule_lists(population: str, groups: int) -> dict[str, list[Any]]:
    looseness, quota = 1 if groups == 2 else 2, QUOTAS[population]
    return {
        "gap": [MaxGap("selection_rate", 0.05 * looseness)],
        "tpr_gap": [MaxGap("true_positive_rate", 0.15 * looseness)],
        "ratio_and_quota": [
            MinRatio("selection_rate", 0.8 if groups == 2 else 0.5),
            Overall("selection_rate", at_least=quota - 0.04, at_most=quota + 0.04),
        ],
        "recall_floor": [EachGroup("true_positive_rate", at_least=0.8 if groups == 2 else 0.6)],
    }


@dataclass(frozen=True)
class Population:
    X: Any
    y: Array
    groups: Array

    @classmethod
    def of(cls, name: str, groups: int = 2) -> "Population":
        """Two groups are the data set's usual ones, and five are bands of age."""
        source = SOURCES[name]()
        X = source.encoded()
        codes = np.asarray(source.groups, dtype=np.int64)
        if groups > 2:
            # Children have no income, so the bands hold equal shares of the positives.
            age = source.features["age"]
            codes = np.digitize(age, pd.qcut(age[source.y == 1], groups, retbins=True)[1][1:-1])
        is_sparse = np.count_nonzero(X) < 0.2 * X.size
        return cls(sparse.csr_array(X) if is_sparse else X, np.asarray(source.y, np.int64), codes)

    def draw(self, rows: int, seed: int) -> Array:
        return np.random.default_rng(seed).integers(len(self.y), size=rows)

    def rates(self, rule: Any, selected: Array) -> Array:
        rows = np.isin(self.y, LABELS[rule.rate])
        groups = self.groups[rows] * (not isinstance(rule, Overall))
        return np.bincount(groups, selected[rows]) / np.bincount(groups)

    def keeps(self, rule: Any, selected: Array) -> bool:
        rates = self.rates(rule, selected)
        if isinstance(rule, MaxGap):
            return bool(np.ptp(rates) <= rule.gap)
        if isinstance(rule, MinRatio):
            return bool(rates.min() >= rule.ratio * rates.max() > 0)
        return bool((rule.at_least or 0) <= rates.min() and rates.max() <= (rule.at_most or 1))


def fit_and_judge(
    population: Population, model: Any, rows: Array, **groups: Array
) -> dict[str, float]:
    start = perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FairnessWarning)
        model.fit(population.X[rows], population.y[rows], **groups)
    seconds, selected = perf_counter() - start, model.predict(population.X) == 1
    return {
        "seconds": seconds,
        "claimed": model.meets_rules_,
        "broken": not all(population.keeps(rule, selected) for rule in model.rules),
        "accuracy": np.mean(selected == population.y),
        "gap": np.ptp(population.rates(model.rules[0], selected)),
    }


def simulate(
    population: Population, make: Callable[..., Any], size: int, seeds: Sequence[int]
) -> pd.DataFrame:
    """Fit a model of `make` on a sample for each seed."""
    fits = []
    for seed in seeds:
        rows = population.draw(size, seed)
        groups = population.groups[rows]
        fits.append(fit_and_judge(population, make(), rows, sensitive_features=groups))
    return pd.DataFrame(fits)


def certificate_row(name: str, kind: str, groups: int, title: str, samples: int) -> dict[str, Any]:
    population, (estimator, size) = Population.of(name, groups), MODELS[kind]
    make = partial(estimator, rules=rule_lists(name, groups)[title], n_jobs=1)
    tested = simulate(population, partial(make, confidence=0.95), size, range(samples))
    # Kernel fits are costly, and what they are compared with needs fewer samples.
    plain = simulate(population, make, size, range(samples if kind == "linear" else samples // 10))
    costs = (plain.accuracy - tested.accuracy).dropna()
    return {
        "population": name,
        "model": kind,
        "groups": str(groups),
        "rules": title,
        "certified": f"{tested.claimed.mean():.1%}",
        "falsely": f"{(tested.claimed & tested.broken).mean():.1%}",
        "falsely, plain": f"{(plain.claimed & plain.broken).mean():.0%}",
        "accuracy": f"{tested.accuracy.mean():.4f}",
        "cost": f"{costs.mean():.4f}",
        "worst cost": f"{costs.max():.3f}",
        "time / plain": tested.seconds.mean() / plain.seconds.mean(),
    }


def noisy_proxy(groups: Array, right: float, rng: np.random.Generator) -> Array:
    """The posterior of two groups, given a guess that is right this often."""
    guess = np.where(rng.random(len(groups)) < right, groups, 1 - groups)
    joint = np.where(guess[:, np.newaxis] == [0, 1], right, 1 - right) * np.bincount(groups)
    return joint / joint.sum(axis=1, keepdims=True)


def partly_unknown(groups: Array, share: float, rng: np.random.Generator) -> Array:
    return np.eye(2)[groups] * (rng.random((len(groups), 1)) >= share)


PROXIES = {
    "known": lambda groups, rng: np.eye(2)[groups],
    "30% unknown": lambda groups, rng: partly_unknown(groups, 0.3, rng),
    "right 80% of the time": lambda groups, rng: noisy_proxy(groups, 0.8, rng),
}


def proxy_row(title: str, constraint: str, rule: MaxGap, samples: int) -> dict[str, Any]:
    """Each fit sees all of Adult, and a proxy that is drawn anew."""
    population = Population.of("adult")
    everyone = np.arange(len(population.y))
    free = FairLogisticRegression(constraint=None).fit(population.X, population.y)
    selected = free.predict(population.X)
    fits, readings = [], []
    for seed in range(1 if title == "known" else samples):
        P = PROXIES[title](population.groups, np.random.default_rng(seed))
        model = FairLogisticRegression(rules=[rule], n_jobs=1)
        fits.append(fit_and_judge(population, model, everyone, group_probabilities=P))
        options = {"group_probabilities": P, "constraint": constraint}
        readings.append(fairness_gap(population.y, selected, **options))
    found = pd.DataFrame(fits)
    return {
        "groups": title,
        "rule": f"{rule.rate} at {rule.gap:g}",
        "free model's gap": f"{np.ptp(population.rates(rule, selected)):.3f}",
        "read as": f"{np.mean(readings):.3f} ± {np.std(readings):.3f}",
        "true gap": f"{found.gap.mean():.3f}",
        "worst": f"{found.gap.max():.3f}",
        "within 0.015": f"{((found.gap - rule.gap).abs() <= 0.015).mean():.0%}",
        "accuracy": f"{found.accuracy.mean():.4f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["certificates", "proxies"])
    parser.add_argument("--samples", type=int, default=200)
    titles = list(rule_lists("adult", 2))
    for name, choices in (("populations", SOURCES), ("models", MODELS), ("rules", titles)):
        parser.add_argument(f"--{name}", nargs="+", choices=list(choices), default=list(choices))
    parser.add_argument("--groups", nargs="+", type=int, choices=[2, 5], default=[2, 5])
    asked = parser.parse_args()
    if asked.part == "proxies":
        rules = {
            "demographic_parity": MaxGap("selection_rate", 0.05),
            "equal_opportunity": MaxGap("true_positive_rate", 0.02),
        }
        cases = [(title, *rule) for rule in rules.items() for title in PROXIES]
        rows = Parallel(-1)(delayed(proxy_row)(*case, asked.samples) for case in cases)
        print_table("Adult, by sex", rows)
        return
    cases = list(product(asked.populations, asked.models, asked.groups, asked.rules))
    rows = Parallel(-1)(delayed(certificate_row)(*case, asked.samples) for case in cases)
    print_table(f"confidence=0.95, {asked.samples} samples each", rows)
    print(
        "\nFalsely: meets_rules_ is True, and the population breaks a rule. Plain: the same fit "
        "without confidence.\nCost: the plain fit's accuracy less this one's."
    )


if __name__ == "__main__":
    main()
