"""Choosing among models by their score and their fairness gap."""

from fairmargin.selection._rules import BestWithinGap, FairestNearBest
from fairmargin.selection._search import FairSearchCV

__all__ = ["BestWithinGap", "FairSearchCV", "FairestNearBest"]
