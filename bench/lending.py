"""A lender's problem on real mortgages: references, gaps in the groups, costs and calibration."""

import argparse
import tempfile
import warnings
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import tasks
from fairmargin import FairClassifierCV, FairLogisticRegression
from fairmargin.lightgbm import FairLGBMClassifier
from fairmargin.metrics import fairness_report
from fairmargin.rules import MinRatio, Overall
from harness import describe_machine, print_table, seconds_of

REFERENCES = {"race": "white", "ethnicity": "non_hispanic", "sex": "male", "age": "<62"}
RATIO = MinRatio("selection_rate", 0.85, reference=REFERENCES)
QUOTA = Overall("selection_rate", at_least=0.795, at_most=0.805)
ASKED = {"intersect": False, "pos_label": 0, "min_group_size": 500}
#: A high-priced loan that is approved costs so many times a good one that is refused.
LOSS_OVER_GAIN = 5
MOST_FEATURES = 6
KINDS = ("logistic", "booster", "wrapper")


def splits(count: int, gain_is_fixed: bool = False) -> list[list[pd.DataFrame]]:
    loans = tasks.mortgages()
    # The amounts are standardised, so the smallest is taken for a tenth of a standard deviation.
    amounts = loans.loan_amount_std - loans.loan_amount_std.min() + 0.1
    gains = amounts.mean() if gain_is_fixed else amounts
    loans["cost"] = np.where(loans.high_priced, LOSS_OVER_GAIN * amounts, gains)
    return [train_test_split(loans, test_size=0.3, random_state=seed) for seed in range(count)]


def features(loans: pd.DataFrame) -> pd.DataFrame:
    return loans.drop(columns=[*REFERENCES, "high_priced", "cost"])


def expected_signs(X: pd.DataFrame) -> pd.Series:
    is_risk = (np.arange(X.shape[1]) < 3) | X.columns.str.contains("loan_to_v|debt_to_i")
    return pd.Series(np.where(is_risk, 1, -1), X.columns)


def fitted(
    kind: str, rules: list[Any], loans: pd.DataFrame, weight: Any = None, **more: Any
) -> Any:
    model = FairLogisticRegression(rules=rules, class_weight=weight, **ASKED)
    if kind != "logistic":
        make = FairLGBMClassifier if kind == "booster" else FairClassifierCV
        model = make(LGBMClassifier(class_weight=weight, verbose=-1), rules=rules, **ASKED)
    return model.fit(
        features(loans), loans.high_priced, sensitive_features=loans[[*REFERENCES]], **more
    )


def report_on(model: Any, loans: pd.DataFrame) -> Any:
    return fairness_report(
        loans.high_priced,
        model.predict(features(loans)),
        scores=model.predict_calibrated_proba(features(loans))[:, 1],
        sensitive_features=loans[[*REFERENCES]],
        rules=RATIO,
        **ASKED,
    )


def calibration_error(probabilities: Any, labels: Any) -> float:
    bins = np.array_split(np.argsort(probabilities), 10)
    return float(np.mean([abs(np.mean(probabilities[b] - labels.to_numpy()[b])) for b in bins]))


def references(count: int) -> None:
    asked = {"quota": [QUOTA], "references": [RATIO, QUOTA]}
    asked["all pairs"] = [MinRatio("selection_rate", 0.85), QUOTA]
    rows = []
    for kind in KINDS:
        for name, rules in asked.items():
            found = []
            for past, new in splits(count):
                report, X = report_on(model := fitted(kind, rules, past), new), features(new)
                races = report.by_column["race"].by_group
                found.append(
                    {
                        "met": model.meets_rules_,
                        "lowest ratio": report.rules[RATIO].value,
                        "its upper end": report.rules[RATIO].interval[1],
                        "Asian over white": races["asian"]["selection_rate_ratio"],
                        "approved": np.mean(model.predict(X) == 0),
                        "accuracy": model.score(X, new.high_priced),
                        "error of predict_proba": calibration_error(
                            model.predict_proba(X)[:, 1], new.high_priced
                        ),
                        "calibrated": calibration_error(
                            model.predict_calibrated_proba(X)[:, 1], new.high_priced
                        ),
                    }
                )
            rows.append({"Model": kind, "Rules": name} | ranges(found))
    print_table("On new rows: least to most", rows)


def costs(count: int) -> None:
    def measure(model: Any, new: pd.DataFrame) -> dict[str, float]:
        is_wrong = model.predict(features(new)) != new.high_priced
        return {
            "cost": np.mean(new.cost * is_wrong),
            "ratio": report_on(model, new).rules[RATIO].value,
        }

    rows = []
    for is_fixed, kind in product((False, True), KINDS):
        for rules in ([RATIO], [RATIO, QUOTA]):
            found = []
            for past, new in splits(count, is_fixed):
                own = measure(fitted(kind, rules, past, error_cost=past.cost), new)
                weighted = (fitted(kind, rules, past, {0: 1, 1: each}) for each in (2, 3, 4, 6))
                best = min(measure(each, new)["cost"] for each in weighted)
                found.append(own | {"best class_weight": best, "over it": own["cost"] / best})
            case = {"Fixed gain": is_fixed, "Model": kind, "Quota": len(rules) > 1}
            rows.append(case | ranges(found))
    print_table("With error_cost, on new rows: least to most", rows)


def scorecard(count: int) -> None:
    """The weakest L1 penalty that keeps at most six features and the four-fifths rule."""
    from onnxruntime import InferenceSession
    from skl2onnx import to_onnx

    import fairmargin.onnx  # noqa: F401

    rules, rows = [MinRatio("selection_rate", 0.8, reference=REFERENCES), QUOTA], []
    for past, new in splits(count):
        X, X_new = features(past), features(new)
        signs = expected_signs(X)
        for title, own in (("quota", [QUOTA]), ("four-fifths", rules)):
            model = FairLogisticRegression(l1_ratio=1, monotonic_cst=signs, rules=own, **ASKED)
            for C in np.geomspace(0.01, 0.0001, 21):
                model.set_params(C=C).fit(
                    X, past.high_priced, sensitive_features=past[[*REFERENCES]]
                )
                if model.meets_rules_ and np.count_nonzero(model.coef_) <= MOST_FEATURES:
                    break
            given = X_new.to_numpy(np.float64)
            graph = to_onnx(model, given[:1], options={"zipmap": False}).SerializeToString()
            exported = InferenceSession(graph).run(None, {"X": given})[0]
            lowest = report_on(model, new).rules[RATIO]
            rows.append(
                {
                    "Rules": title,
                    "C": f"{C:.2g}",
                    "met": model.meets_rules_,
                    "features": np.count_nonzero(model.coef_),
                    "wrong signs": np.sum(model.coef_[0] * signs < 0),
                    "lowest ratio": lowest.value,
                    "its upper end": lowest.interval[1],
                    "approved": np.mean(model.predict(X_new) == 0),
                    "AUC": roc_auc_score(new.high_priced, model.decision_function(X_new)),
                    "ONNX agrees": np.mean(exported == model.predict(X_new)),
                }
            )
    print_table("On new rows, for each split", rows)


def report_growth(_: int) -> None:
    rng, rows = np.random.default_rng(0), []
    for count in (10, 100, 1000):
        groups, parts = np.arange(200 * count) % count, rng.normal(size=(200 * count, 10))
        scores = parts.sum(axis=1)
        labels, before = (scores > rng.logistic(size=len(scores)) for _ in range(2))
        options = {"scores": scores, "contributions": parts, "incumbent": before}
        rules = [MinRatio("selection_rate", 0.8, reference=0)]
        make = partial(fairness_report, labels, scores > 0, sensitive_features=groups, rules=rules)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "report.html")
            seconds = seconds_of(lambda m=make, o=options, p=path: m(**o).to_html(p))
            rows.append({"Groups": count, "s": seconds, "kB": path.stat().st_size // 1000})
    print_table("The report and its page, at 200 rows a group", rows)


def ranges(found: list[dict[str, float]]) -> dict[str, str]:
    table = pd.DataFrame(found).astype(float)
    return {key: f"{table[key].min():.3f} to {table[key].max():.3f}" for key in table}


def main() -> None:
    parts = {
        "references": references,
        "costs": costs,
        "scorecard": scorecard,
        "report": report_growth,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--splits", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(describe_machine(2))
    parts[arguments.part](arguments.splits)


if __name__ == "__main__":
    main()
