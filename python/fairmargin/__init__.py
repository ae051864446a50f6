"""Fast, fair classifiers and regressors."""

from fairmargin._core import __version__ as __version__
from fairmargin._estimators.fbi import FBIClassifier
from fairmargin._estimators.least_squares import FairLasso, FairRidge
from fairmargin._estimators.linear import FairLinearSVC, FairLogisticRegression
from fairmargin._estimators.projection import FairProjection
from fairmargin._estimators.svc import FairSVC
from fairmargin._estimators.svr import FairSVR
from fairmargin._io.model_file import load, save
from fairmargin._warnings import FairnessWarning
from fairmargin._wrapper.classifier import FairClassifierCV
from fairmargin.selection._search import FairSearchCV

__all__ = [
    "FBIClassifier",
    "FairClassifierCV",
    "FairLasso",
    "FairLinearSVC",
    "FairLogisticRegression",
    "FairProjection",
    "FairRidge",
    "FairSVC",
    "FairSVR",
    "FairSearchCV",
    "FairnessWarning",
    "load",
    "save",
]
