"""Fast, provably optimal fair classifiers."""

from fairmargin._fbi_classifier import FBIClassifier
from fairmargin._linear import FairLinearSVC, FairLogisticRegression
from fairmargin._svc import FairSVC
from fairmargin._warnings import FairnessWarning

__all__ = ["FBIClassifier", "FairLinearSVC", "FairLogisticRegression", "FairSVC", "FairnessWarning"]
