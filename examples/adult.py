"""Fit an SVM to the Adult census data, with and without equal opportunity between the sexes.

Needs pandas. FAIRMARGIN_DATA names the folder that holds adult_train.csv.gz and
adult_test.csv.gz: the official split, with a header row and `income` as ">50K" or "<=50K".
docs/evidence/data.md says how to make them.
"""

import os
from pathlib import Path

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fairmargin import FairSVC
from fairmargin.metrics import fairness_gap

if not (folder := os.environ.get("FAIRMARGIN_DATA")):
    raise SystemExit(__doc__)
train, test = (pd.read_csv(Path(folder) / f"adult_{part}.csv.gz") for part in ("train", "test"))
y, y_test = train.pop("income") == ">50K", test.pop("income") == ">50K"

encoder = make_column_transformer(
    (StandardScaler(), make_column_selector(dtype_include="number")),
    remainder=OneHotEncoder(handle_unknown="ignore"),
)
X, X_test = encoder.fit_transform(train), encoder.transform(test)

for constraint in (None, "equal_opportunity"):
    model = FairSVC(gamma=0.1, constraint=constraint).fit(X, y, sensitive_features=train["sex"])
    predictions = model.predict(X_test)
    accuracy = (predictions == y_test).mean()
    gap = fairness_gap(y_test, predictions, sensitive_features=test["sex"])
    print(f"constraint={constraint!s:18} accuracy {accuracy:.3f}, TPR gap {gap:.3f}")
