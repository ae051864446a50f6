"""The kinds of array that the package passes around."""

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
Mask = NDArray[np.bool_]
#: Positions in a list of classes, groups or rows.
Codes = NDArray[np.intp]
