"""A sparse fair model: the paper's Lasso on labels of -1 and 1.

Reads the UCI Arrhythmia data from the folder named by FAIRMARGIN_DATA, if that is set, and
otherwise generates data of the same kind. The task is to tell a normal heartbeat from all others,
with equal true positive rates for men and women.
"""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fairmargin import FairLasso, FairnessWarning
from fairmargin.metrics import fairness_gap


def load() -> tuple[pd.DataFrame, np.ndarray]:
    if folder := os.environ.get("FAIRMARGIN_DATA"):
        data = pd.read_csv(Path(folder) / "arrhythmia.csv.gz")
        return data.drop(columns="class"), np.where(data["class"] == 1, 1, -1)
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(450, 100))).add_prefix("signal_")
    data["sex"] = rng.integers(2, size=len(data))
    health = data.iloc[:, :4].sum(axis=1) + 2 * data["sex"] - 1 + rng.normal(size=len(data))
    return data, np.where(health > 0, 1, -1)


sklearn.set_config(enable_metadata_routing=True)
X, y = load()
sex = X["sex"].to_numpy()
folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(X, 2 * sex + (y > 0)))

# Equal opportunity compares only the positive rows, so the others get no group.
compared = np.where(y > 0, sex, np.nan)
warnings.filterwarnings("ignore", ".*unknown", FairnessWarning)

for name, constraint in [("Lasso", None), ("fair Lasso", "demographic_parity")]:
    model = make_pipeline(SimpleImputer(), StandardScaler(), FairLasso(0.08, constraint=constraint))
    scores = np.empty(len(y))
    for train, test in folds:
        model.fit(X.iloc[train], y[train], sensitive_features=compared[train])
        scores[test] = model.predict(X.iloc[test])
    predictions = np.where(scores > 0, 1, -1)
    gap = fairness_gap(y, predictions, sensitive_features=sex)

    model.fit(X, y, sensitive_features=compared)
    weights = pd.Series(model[-1].coef_, index=model[:-1].get_feature_names_out())
    print(f"{name}: out of fold, accuracy {np.mean(predictions == y):.3f} and gap {gap:.3f}")
    print(f"  keeps {np.count_nonzero(weights)} of {len(weights)} columns, led by", end=" ")
    print(", ".join(weights.abs().nlargest(3).index))
