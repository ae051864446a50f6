"""Fairness metrics for any binary classifier's predictions."""

from fairmargin.metrics._gap import fairness_gap

__all__ = ["fairness_gap"]
