"""What the plots share."""

from typing import Any

#: Text properties that keep a name such as $x$ from being typeset.
AS_TEXT = {"parse_math": False, "usetex": False}


def pyplot() -> Any:
    try:
        from matplotlib import pyplot as module
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install 'fairmargin[plot]'.") from error
    return module
