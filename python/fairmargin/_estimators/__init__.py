"""The estimators: their parameters, their docstrings and a short `fit`."""
