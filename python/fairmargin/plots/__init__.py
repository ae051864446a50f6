"""Plots in the style of scikit-learn's Displays. They need matplotlib, which is imported on use."""

from fairmargin.plots._group_scores import GroupScoresDisplay
from fairmargin.plots._trade_off import TradeOffDisplay

__all__ = ["GroupScoresDisplay", "TradeOffDisplay"]
