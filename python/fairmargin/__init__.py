"""Fast, provably optimal fair classifiers."""

from fairmargin._warnings import FairnessWarning

__all__ = ["FairnessWarning"]
