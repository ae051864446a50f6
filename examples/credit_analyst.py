"""A credit analyst's whole job, from a raw table to a saved model that needs no groups.

    python examples/credit_analyst.py [output folder]

The rule: good payers under 30 are approved as often as older ones, to within 3 points. Reads the
UCI German credit data from the folder named by FAIRMARGIN_DATA, if that is set, and otherwise
generates applicants.
"""

import os
import sys
import tempfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fairmargin import FairSearchCV, FairSVC
from fairmargin.metrics import fairness_report
from fairmargin.plots import GroupScoresDisplay, TradeOffDisplay


def load_applicants() -> pd.DataFrame:
    if folder := os.environ.get("FAIRMARGIN_DATA"):
        data = pd.read_csv(Path(folder) / "german.csv.gz")
        return data.assign(outcome=data.pop("credit_risk").map({1: "repaid", 2: "defaulted"}))
    rng, size = np.random.default_rng(0), 1500
    age = 19 + rng.gamma(2, 8, size).round()
    data = pd.DataFrame(
        {
            "age": age,
            "years_employed": ((age - 18) * rng.random(size)).round(),
            "duration_months": rng.choice([6, 12, 24, 36, 48], size),
            "credit_amount": rng.lognormal(7.8, 0.7, size).round(),
            "housing": np.where(rng.random(size) < age / 60, "own", "rent"),
            "savings": rng.choice(["none", "some", "ample"], size),
        }
    )
    merit = 0.1 * data["years_employed"] - 0.06 * data["duration_months"] + 0.5
    merit += (data["housing"] == "own") + data["savings"].map({"none": 0, "some": 1, "ample": 2})
    return data.assign(outcome=np.where(merit > rng.logistic(size=size), "repaid", "defaulted"))


output = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp(prefix="credit-"))
output.mkdir(parents=True, exist_ok=True)

applicants = load_applicants()
outcome = applicants.pop("outcome")
age_group = applicants.pop("age").lt(30).map({True: "under 30", False: "30 or over"})
X, X_test, y, y_test, groups, groups_test = train_test_split(
    applicants, outcome, age_group, stratify=outcome + age_group, test_size=0.3, random_state=0
)

one_hot = OneHotEncoder(handle_unknown="ignore")
encode = ColumnTransformer(
    [
        ("numbers", StandardScaler(), make_column_selector(dtype_include="number")),
        ("categories", one_hot, make_column_selector(dtype_exclude="number")),
    ]
)
model = FairSVC(gamma=0.02, constraint="equal_opportunity", pos_label="repaid")
search = FairSearchCV(
    Pipeline([("encode", encode), ("model", model)]),
    {"model__C": [1, 3, 10], "model__epsilon": [0, 0.05, 0.1, 0.2, 0.5]},
    max_gap=0.03,
)
search.fit(X, y, sensitive_features=groups)
print(f"Chose {search.best_params_}")
print(f"In validation: accuracy {search.best_score_:.3f}, gap {search.best_gap_:.3f}\n")

# The search chose by the validation gap, so only fresh rows give an honest one.
print(
    fairness_report(
        y_test, search.predict(X_test), sensitive_features=groups_test, pos_label="repaid"
    )
)

TradeOffDisplay.from_search(search).figure_.savefig(output / "trade_off.png")
scores = GroupScoresDisplay.from_estimator(search, X_test, y_test, sensitive_features=groups_test)
scores.figure_.savefig(output / "scores.png")

joblib.dump(search.best_estimator_, output / "model.joblib")
deployed = joblib.load(output / "model.joblib")
print("\nNew applicants, of unknown age:", *deployed.predict(X_test.head(5)))
print(f"The plots and the model are in {output}")
