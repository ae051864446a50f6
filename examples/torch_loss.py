"""Train a PyTorch model with the FBI-loss, on data where one group has few positives."""

import torch

from fairmargin.datasets import make_fair_classification
from fairmargin.losses import unbalance_ratios
from fairmargin.metrics import fairness_gap
from fairmargin.torch import FBILoss

X, y, groups = make_fair_classification(random_state=0)
X_test, y_test, groups_test = make_fair_classification(random_state=1)

features, target = torch.tensor(X, dtype=torch.float32), torch.tensor(y)
# Computed once on the training set, then sliced with each batch.
ratios = torch.tensor(unbalance_ratios(y, groups), dtype=torch.float32)

for xi in (0.0, 2.0):
    torch.manual_seed(0)
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    criterion = FBILoss(xi)
    for _ in range(15):
        for rows in torch.randperm(len(target)).split(256):
            optimizer.zero_grad()
            criterion(model(features[rows]).squeeze(1), target[rows], ratios[rows]).backward()
            optimizer.step()

    predictions = (model(torch.tensor(X_test, dtype=torch.float32)).squeeze(1) > 0).long().numpy()
    gap = fairness_gap(y_test, predictions, sensitive_features=groups_test)
    print(f"xi={xi}: accuracy {(predictions == y_test).mean():.3f}, TPR gap {gap:.3f}")
