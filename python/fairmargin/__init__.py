"""Fast, provably optimal fair classifiers."""

from fairmargin._svc import FairSVC
from fairmargin._warnings import FairnessWarning

__all__ = ["FairSVC", "FairnessWarning"]
