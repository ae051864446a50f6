"""A screening team's whole job: miss few cases in any group, and refer as few others as can be.

    python examples/screening.py [output folder]

The rule: at least 85% of the ill are referred, for each sex at each site. The patients are
generated. It needs pandas, onnxruntime, and the `onnx` and `plot` extras.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fairmargin.onnx  # noqa: F401
from fairmargin import FairLogisticRegression
from fairmargin.metrics import fairness_report
from fairmargin.plots import GroupScoresDisplay
from fairmargin.rules import EachGroup

RECALL = 0.85
MEASUREMENTS = ["age", "marker", "pressure"]


def load_patients(size: int = 60_000) -> pd.DataFrame:
    """The illness raises the marker less in women, so one threshold misses more of them."""
    rng = np.random.default_rng(0)
    sex, age = rng.choice(["female", "male"], size), rng.uniform(40, 80, size).round()
    is_ill = rng.random(size) < 0.05 + 0.004 * (age - 40) + 0.04 * (sex == "male")
    marker = rng.normal(5 + is_ill * np.where(sex == "male", 2.8, 1.7))
    pressure = rng.normal(110 + 0.3 * age + 12 * is_ill, 14)
    site = rng.choice(["city", "rural"], size, p=[0.65, 0.35])
    data = pd.DataFrame({"age": age, "marker": marker, "pressure": pressure}, dtype=np.float32)
    return data.assign(sex=sex, site=site, ill=is_ill.astype(int))


def pipeline_of(model: object) -> Pipeline:
    encode = make_column_transformer(
        (StandardScaler(), MEASUREMENTS), (OneHotEncoder(), ["sex", "site"])
    )
    return make_pipeline(encode, model)


output = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp(prefix="screening-"))
output.mkdir(parents=True, exist_ok=True)

patients = load_patients()
ill = patients.pop("ill")
X, X_test, y, y_test = train_test_split(patients, ill, test_size=0.3, random_state=0)
groups, groups_test = X[["sex", "site"]], X_test[["sex", "site"]]

# 1. The incumbent has one threshold, which finds 85% of all cases.
plain = pipeline_of(LogisticRegression()).fit(X, y)
cut_off = np.quantile(plain.decision_function(X[y == 1]), 1 - RECALL)
incumbent = (plain.decision_function(X_test) > cut_off).astype(int)

# 2. The floor in every group, shown to hold for new patients.
rules = [EachGroup("true_positive_rate", at_least=RECALL)]
fair = pipeline_of(FairLogisticRegression(rules=rules, confidence=0.95))
fair.fit(X, y, fairlogisticregression__sensitive_features=groups)
assert fair[-1].meets_rules_

# 3. The report has each column alone, their intersections, and what the floor costs in referrals.
predictions = fair.predict(X_test)
report = fairness_report(
    y_test,
    predictions,
    sensitive_features=groups_test,
    pos_label=1,
    rules=rules,
    incumbent=incumbent,
)
scores = GroupScoresDisplay.from_estimator(fair, X_test, y_test, sensitive_features=groups_test)
report.to_html(output / "report.html", title="Referrals by sex and site", plots=[scores])
for name, row in report.by_column["sex / site"].by_group.items():
    recalls = f"{row['true_positive_rate_before']:.1%}, now {row['true_positive_rate']:.1%}"
    print(f"{' '.join(name):12} recall {recalls}, at a precision of {row['precision']:.1%}")
print(f"By these rows alone, which are fewer than the certificate's, the floor is {report.verdict}")

# 4. The whole pipeline as one ONNX file, with an input for each column.
exported = to_onnx(fair, X.head(1), options={"zipmap": False})
(output / "model.onnx").write_bytes(exported.SerializeToString())
session = onnxruntime.InferenceSession(output / "model.onnx")
labels, probabilities = session.run(None, {name: X_test[[name]].to_numpy() for name in X_test})
assert np.allclose(probabilities, fair.predict_proba(X_test), atol=1e-5)
print(f"ONNX Runtime agrees on {np.mean(labels == predictions):.2%} of the test rows")
print(f"The report and the model are in {output}")
