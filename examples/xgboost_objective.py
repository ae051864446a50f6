"""Train XGBoost with the FBI-loss, through its native and its scikit-learn interface."""

import xgboost

from fairmargin.datasets import make_fair_classification
from fairmargin.metrics import fairness_gap
from fairmargin.xgboost import FBIObjective, FBIXGBClassifier, attach_groups, predict_proba

X, y, groups = make_fair_classification(random_state=0)
X_test, y_test, groups_test = make_fair_classification(random_state=1)


def report(title: str, predictions: object) -> None:
    gap = fairness_gap(y_test, predictions, sensitive_features=groups_test)
    print(f"{title}: accuracy {(y_test == predictions).mean():.3f}, TPR gap {gap:.3f}")


data = xgboost.DMatrix(X, label=y)
attach_groups(data, groups)
settings = {"objective": "binary:logistic", "max_depth": 3}
booster = xgboost.train(settings, data, 50, obj=FBIObjective(xi=2.0))
probabilities = predict_proba(booster, xgboost.DMatrix(X_test))
report("native, xi=2.0", probabilities.argmax(axis=1))

for xi in (0.0, 2.0):
    model = FBIXGBClassifier(xgboost.XGBClassifier(n_estimators=50, max_depth=3), xi=xi)
    model.fit(X, y, sensitive_features=groups)
    report(f"scikit-learn, xi={xi}", model.predict(X_test))
