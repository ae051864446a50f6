"""Fairness metrics for any binary classifier's predictions."""

from fairmargin.metrics._gap import fairness_gap
from fairmargin.metrics._report import fairness_report
from fairmargin.metrics._result import FairnessReport
from fairmargin.metrics._scorer import fairness_scorer

__all__ = ["FairnessReport", "fairness_gap", "fairness_report", "fairness_scorer"]
