"""Warnings that point at the user's line, however deep in the package they arise."""

import inspect
import os
import warnings

from fairmargin._warnings import FairnessWarning

_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep


def warn_caller(message: str, category: type[Warning] = FairnessWarning) -> None:
    """Warn from the first stack frame outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
