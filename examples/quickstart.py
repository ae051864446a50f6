"""Keep a lender's quota and the four-fifths rule, and measure them on new, generated rows."""

from fairmargin import FairLogisticRegression
from fairmargin.datasets import make_fair_classification
from fairmargin.rules import MinRatio, Overall

X, repaid, groups = make_fair_classification(size=10, random_state=0)
X_new, repaid_new, groups_new = make_fair_classification(size=10, random_state=1)

# A lender approves about 40%, and each group at least four fifths as often as any other.
quota = Overall("selection_rate", at_least=0.38, at_most=0.42)
four_fifths = MinRatio("selection_rate", 0.8)

for name, rules in (("quota", [quota]), ("both", [quota, four_fifths])):
    model = FairLogisticRegression(rules=rules, confidence=0.95)
    model.fit(X, repaid, sensitive_features=groups)
    rates = [f"{model.predict(X_new[groups_new == g]).mean():.0%}" for g in (0, 1)]
    print(f"{name:5} approves {rates}, accuracy {model.score(X_new, repaid_new):.3f}")
print("shown to hold:", model.meets_rules_)
