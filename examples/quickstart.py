"""Fit an SVM with and without the equal-opportunity constraint, on generated data."""

from fairmargin import FairSVC
from fairmargin.datasets import make_fair_classification
from fairmargin.metrics import fairness_gap

X, y, groups = make_fair_classification(random_state=0)
X_test, y_test, groups_test = make_fair_classification(random_state=1)

for constraint in (None, "equal_opportunity"):
    model = FairSVC(C=0.1, gamma=0.1, constraint=constraint).fit(X, y, sensitive_features=groups)
    predictions = model.predict(X_test)
    accuracy = (predictions == y_test).mean()
    gap = fairness_gap(y_test, predictions, sensitive_features=groups_test)
    print(f"constraint={constraint!s:18} accuracy {accuracy:.3f}, TPR gap {gap:.3f}")
