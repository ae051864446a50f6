"""Whether rules hold on the population: under `confidence`, and with estimated groups.

python bench/confidence.py certificates   how often they are given or untrue, and their cost
    [--populations adult compas census] [--models linear kernel] [--groups 2 5] [--rules gap]
python bench/confidence.py proxies        the true gap, where the fit saw only probabilities
python bench/confidence.py evidence       untrue verdicts with real BISG probabilities
python bench/confidence.py units          untrue verdicts where rows belong together
All take [--samples 200] [--jobs -1].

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
from fairmargin.metrics import fairness_gap, fairness_report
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


#: From a random generator: the population's rows in a sample, and the keywords that go with them.
Sampler = Callable[[np.random.Generator], tuple[Array, dict[str, Any]]]


def verdict_row(
    population: Population, rules: list[Any], draw: Sampler, samples: int, fits: bool = True
) -> dict[str, str]:
    """Reports are of one fixed model, on five times the samples. They judge limits at its
    true ratio, where a verdict is untrue most often."""
    free = FairLogisticRegression(constraint=None, rules=rules[1:], n_jobs=1)
    selected = free.fit(population.X, population.y).predict(population.X)
    rates = population.rates(rules[0], selected)
    true = rates.min() / rates.max()
    rule = MinRatio("selection_rate", true)
    verdicts, fitted, refused = [], [], 0
    for seed in range(5 * samples):
        rows, given = draw(np.random.default_rng(seed))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FairnessWarning)
                report = fairness_report(None, selected[rows], rules=rule, **given)
            verdict, bound = report.rules[rule].verdict, report.rules[rule].bound
            verdicts.append([bound > true, verdict == "shown to fail", bound >= true - 0.1])
            if fits and seed < samples:
                model = FairLogisticRegression(rules=rules, confidence=0.95, n_jobs=1)
                fitted.append(fit_and_judge(population, model, rows, **given))
        except ValueError as error:
            if not any(cause in str(error) for cause in ("too few rows", "holds most rows")):
                raise
            refused += 1
    found = np.array(verdicts).reshape(-1, 3)
    titles = ("falsely holds", "falsely fails", "holds, 0.1 inside")
    row = {"true ratio": f"{true:.3f}", "refused": f"{refused / 5 / samples:.0%}"}
    row |= {
        title: f"{n / 5 / samples:.1%}" for title, n in zip(titles, found.sum(axis=0), strict=True)
    }
    if not fitted:
        return row | {"certified": "", "falsely": ""}
    table = pd.DataFrame(fitted)
    untrue = table.claimed & table.broken
    return row | {
        "certified": f"{table.claimed.sum() / samples:.1%}",
        "falsely": f"{untrue.sum() / samples:.1%}",
    }


#: The races, and the power that the probabilities are raised to. Of two races, the first column is
#: all that is not the second's, as users often have it.
BISG_CASES = {
    "white, black": (["white", "black"], 1.0),
    "four races": (["white", "black", "hisp", "asian"], 1.0),
    "white, black, too sure": (["white", "black"], 1.5),
    "white, black, too unsure": (["white", "black"], 1 / 1.5),
}
#: Each gives keywords from a sample's true groups, the population's shares and a generator.
EVIDENCE: dict[str, Callable[..., dict[str, Any]]] = {
    "exact shares": lambda groups, shares, rng: {"group_shares": shares},
    "shares of 1,000": lambda groups, shares, rng: {"group_shares": rng.multinomial(1000, shares)},
    "2,000 known rows": lambda groups, shares, rng: {
        "known_groups": np.where(np.arange(len(groups)) < 2000, groups, np.nan)
    },
    "200 known of each": lambda groups, shares, rng: {
        "known_groups": pd.Series(groups).where(pd.Series(groups).groupby(groups).cumcount() < 200)
    },
}


def evidence_cases() -> list[tuple[str, str]]:
    """Distorted probabilities get one kind of shares, and one of known rows."""
    kinds = list(EVIDENCE)
    return [
        (case, kind)
        for case, (_, power) in BISG_CASES.items()
        for kind in (kinds if power == 1 else kinds[::2])
    ]


def evidence_row(case: str, evidence: str, samples: int) -> dict[str, str]:
    """Each of 40,000 mortgages gets the probabilities of a random voter of its race."""
    (races, power), (loans, voters) = BISG_CASES[case], tasks.mortgages_and_voters()
    loans, voters = (each[each.race.isin(races)] for each in (loans, voters))
    codes, of_voters = (each.race.map(races.index).to_numpy(int) for each in (loans, voters))
    X = loans.drop(columns=["race", "high_priced"]).to_numpy(float).clip(-5, 5)
    population = Population(X, 1 - loans.high_priced.to_numpy(), codes)
    P = voters[[f"p_{race}" for race in races]].to_numpy(copy=True)[np.argsort(of_voters)]
    if len(races) == 2:
        P[:, 0] = 1 - P[:, 1]
    P = P**power / np.maximum((P**power).sum(axis=1, keepdims=True), 1e-300)
    counts, shares = np.bincount(of_voters), np.bincount(codes) / len(codes)

    def draw(rng: np.random.Generator) -> tuple[Array, dict[str, Any]]:
        groups = codes[rows := rng.integers(len(codes), size=40_000)]
        voter = (np.cumsum(counts) - counts)[groups] + rng.integers(counts[groups])
        return rows, {"group_probabilities": P[voter]} | EVIDENCE[evidence](groups, shares, rng)

    rules = [
        MinRatio("selection_rate", 0.8),
        Overall("selection_rate", at_least=0.78, at_most=0.82),
    ]
    row = verdict_row(population, rules, draw, samples, fits=power == 1)
    return {"groups": case, "evidence": evidence} | row


#: The units in a sample, the spread of their sizes' logarithms, and whether each is one person.
UNIT_CASES = {
    "2,000 people, even": (2000, 0.0, True),
    "2,000 people, uneven": (2000, 0.8, True),
    "2,000 people, lopsided": (2000, 1.5, True),
    "100 people, uneven": (100, 0.8, True),
    "100 people, lopsided": (100, 1.5, True),
    "300 mixed cases, uneven": (300, 0.8, False),
}


def unit_row(case: str, is_named: bool, samples: int) -> dict[str, str]:
    """A person of COMPAS has about 8 copies of a row or, if sizes vary, twice as many if positive.

    A mixed case has people of any group and label, whose scores are alike.
    """
    (count, spread, is_person), people = UNIT_CASES[case], Population.of("compas")
    noise = np.random.default_rng(0).normal(size=len(people.y))
    sizes = np.ceil(8 * np.exp(spread * noise) * (1 + people.y * (spread > 0))).astype(int)
    members = np.repeat(np.arange(len(sizes)), sizes)
    if not is_person:
        model = FairLogisticRegression(constraint=None).fit(people.X, people.y)
        members = members[np.argsort(model.decision_function(people.X)[members], kind="stable")]
        sizes = np.diff(np.unique([*np.cumsum(sizes)[::4], 0, len(members)]))
    population = Population(people.X[members], people.y[members], people.groups[members])
    starts = np.cumsum(sizes) - sizes

    def draw(rng: np.random.Generator) -> tuple[Array, dict[str, Any]]:
        drawn = rng.integers(len(sizes), size=count)
        rows = np.concatenate([starts[unit] + np.arange(sizes[unit]) for unit in drawn])
        units = np.repeat(np.arange(count), sizes[drawn]) if is_named else None
        return rows, {"sensitive_features": population.groups[rows], "groups": units}

    row = verdict_row(population, [MinRatio("selection_rate", 0.7)], draw, samples)
    return {"units": case, "groups=": "given" if is_named else "left out"} | row


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["certificates", "proxies", "evidence", "units"])
    parser.add_argument("--jobs", type=int, default=-1)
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
        rows = Parallel(asked.jobs)(delayed(proxy_row)(*case, asked.samples) for case in cases)
        print_table("Adult, by sex", rows)
        return
    if asked.part in ("evidence", "units"):
        row, grid = {
            "evidence": (evidence_row, evidence_cases()),
            "units": (unit_row, product(UNIT_CASES, [True, False])),
        }[asked.part]
        rows = Parallel(asked.jobs)(delayed(row)(*case, asked.samples) for case in grid)
        print_table(f"{5 * asked.samples} reports and {asked.samples} fits each, at 0.95", rows)
        return
    cases = list(product(asked.populations, asked.models, asked.groups, asked.rules))
    rows = Parallel(asked.jobs)(delayed(certificate_row)(*case, asked.samples) for case in cases)
    print_table(f"confidence=0.95, {asked.samples} samples each", rows)
    print(
        "\nFalsely: meets_rules_ is True, and the population breaks a rule. Plain: the same fit "
        "without confidence.\nCost: the plain fit's accuracy less this one's."
    )


if __name__ == "__main__":
    main()
