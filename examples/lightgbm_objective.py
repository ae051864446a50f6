"""Train LightGBM with the FBI-loss, through its native and its scikit-learn interface."""

import lightgbm

from fairmargin.datasets import make_fair_classification
from fairmargin.lightgbm import FBILGBMClassifier, FBIObjective, attach_groups, predict_proba
from fairmargin.metrics import fairness_gap

X, y, groups = make_fair_classification(random_state=0)
X_test, y_test, groups_test = make_fair_classification(random_state=1)


def report(title: str, predictions: object) -> None:
    gap = fairness_gap(y_test, predictions, sensitive_features=groups_test)
    print(f"{title}: accuracy {(y_test == predictions).mean():.3f}, TPR gap {gap:.3f}")


data = lightgbm.Dataset(X, label=y)
attach_groups(data, groups)
settings = {"objective": FBIObjective(xi=2.0), "num_leaves": 8, "verbose": -1}
booster = lightgbm.train(settings, data, 50)
probabilities = predict_proba(booster, X_test)
report("native, xi=2.0", probabilities.argmax(axis=1))

for xi in (0.0, 2.0):
    model = FBILGBMClassifier(
        lightgbm.LGBMClassifier(n_estimators=50, num_leaves=8, verbose=-1), xi=xi
    )
    model.fit(X, y, sensitive_features=groups)
    report(f"scikit-learn, xi={xi}", model.predict(X_test))
