"""Fast, provably optimal fair classifiers and regressors."""

from fairmargin._any_learner.classifier import FairClassifierCV
from fairmargin._core import __version__ as __version__
from fairmargin._fbi_classifier import FBIClassifier
from fairmargin._linear import FairLinearSVC, FairLogisticRegression
from fairmargin._projection import FairProjection
from fairmargin._regressors import FairRidge, FairSVR
from fairmargin._svc import FairSVC
from fairmargin._warnings import FairnessWarning
from fairmargin.selection._search import FairSearchCV

__all__ = [
    "FBIClassifier",
    "FairClassifierCV",
    "FairLinearSVC",
    "FairLogisticRegression",
    "FairProjection",
    "FairRidge",
    "FairSVC",
    "FairSVR",
    "FairSearchCV",
    "FairnessWarning",
]
