"""Fit logistic regression without and with a rule, and measure both on new, generated rows."""

from fairmargin import FairLogisticRegression
from fairmargin.datasets import make_fair_classification
from fairmargin.metrics import fairness_gap
from fairmargin.rules import MaxGap

X, y, groups = make_fair_classification(size=10, random_state=0)
X_new, y_new, groups_new = make_fair_classification(size=10, random_state=1)

# Those who deserve a yes get one equally often in both groups, to within 5 points.
rule = MaxGap("true_positive_rate", 0.05)
before = FairLogisticRegression(constraint=None).fit(X, y)
after = FairLogisticRegression(rules=[rule], confidence=0.95).fit(X, y, sensitive_features=groups)

for name, model in (("before", before), ("after", after)):
    gap = fairness_gap(y_new, model.predict(X_new), sensitive_features=groups_new)
    print(f"{name:6} accuracy {model.score(X_new, y_new):.3f}, gap {gap:.3f}")
print("shown to hold:", after.meets_rules_)
