"""A lender's whole job: from a raw table and a booster in use to a reviewed, exported model.

    python examples/lender.py [output folder]

The rule: the approval rate of each age band is at least four fifths of the other's, while about 60%
of all applicants are approved. The applicants are generated. It needs pandas, and the `lightgbm`
and `plot` extras.
"""

import sys
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from fairmargin import FairClassifierCV
from fairmargin.metrics import fairness_report
from fairmargin.plots import TradeOffDisplay
from fairmargin.rules import MinRatio, Overall

APPROVAL_RATE = 0.6


def load_applicants(size: int = 40_000) -> pd.DataFrame:
    """The young have shorter records and own fewer homes, so a free model approves fewer."""
    rng = np.random.default_rng(0)
    age = 19 + rng.gamma(2, 9, size).round()
    data = pd.DataFrame(
        {
            "age": age,
            "years_employed": ((age - 18) * rng.beta(3, 2, size)).round(),
            "income": rng.lognormal(10.3 + 0.004 * age, 0.4).round(-2),
            "loan": rng.lognormal(9, 0.6, size).round(-2),
            "housing": np.where(rng.random(size) < age / 70, "own", "rent"),
            "savings": rng.choice(["none", "some", "ample"], size),
        }
    )
    merit = 0.7 * np.log1p(data["years_employed"]) + 1.5 * np.log(data["income"] / data["loan"])
    merit += 0.6 * (data["housing"] == "own") + data["savings"].map(
        {"none": 0, "some": 1, "ample": 2}
    )
    data["income"] = data["income"].mask(rng.random(size) < 0.05)
    return data.assign(outcome=np.where(merit - 4 > rng.logistic(size=size), "repaid", "defaulted"))


output = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp(prefix="lender-"))
output.mkdir(parents=True, exist_ok=True)

# 1. The raw table. Age makes the groups, and is no input of any model.
applicants = load_applicants().astype({"housing": "category", "savings": "category"})
outcome = applicants.pop("outcome")
band = applicants.pop("age").lt(30).map({True: "under 30", False: "30 or over"})
X, X_test, y, y_test, groups, groups_test = train_test_split(
    applicants, outcome, band, test_size=0.3, random_state=0
)

# 2. The incumbent approves its best 60%.
booster = lightgbm.LGBMClassifier(n_estimators=60, num_leaves=15, verbose=-1).fit(X, y)
cut_off = np.quantile(booster.predict_proba(X)[:, 1], 1 - APPROVAL_RATE)
incumbent = np.where(booster.predict_proba(X_test)[:, 1] > cut_off, "repaid", "defaulted")

# 3. The same learner under the rules. A quota needs some room if it is to be shown to hold.
rules = [
    MinRatio("selection_rate", 0.8),
    Overall("selection_rate", at_least=APPROVAL_RATE - 0.02, at_most=APPROVAL_RATE + 0.02),
]
fair = FairClassifierCV(booster, rules=rules, confidence=0.95, pos_label="repaid")
fair.fit(X, y, sensitive_features=groups)

# 4. The frontier is the search for a less discriminatory alternative.
print(pd.DataFrame(fair.frontier_)[["ratio", "selection_rate", "accuracy", "meets_rules"]].round(3))
frontier = TradeOffDisplay.from_frontier(fair)

# 5. The certificate, from the rows that the fit held out.
for rule, result in fair.rule_results_.items():
    print(f"{rule}: {result.value:.3f}, with the bound {result.bound:.3f}: {result.verdict}")
assert fair.meets_rules_

# 6. The report, on rows that no step has seen.
predictions = fair.predict(X_test)
report = fairness_report(
    y_test,
    predictions,
    sensitive_features=groups_test,
    pos_label="repaid",
    rules=rules,
    incumbent=incumbent,
)
report.to_html(output / "report.html", title="Loan approvals by age", plots=[frontier])
for name, row in report.by_column["age"].by_group.items():
    print(f"{name}: {row['selection_rate_before']:.1%} approved, now {row['selection_rate']:.1%}")
assert report.meets_rules

# 7. One native booster, which any LightGBM runtime serves. A positive raw score approves.
fair.to_booster().save_model(output / "model.txt")
served = lightgbm.Booster(model_file=output / "model.txt")
assert np.array_equal(served.predict(X_test, raw_score=True) > 0, predictions == "repaid")
print(f"The report and the model are in {output}")
