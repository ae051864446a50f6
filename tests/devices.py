"""Where the tests marked `cuda` run.

FAIRMARGIN_CUDA_MODULE may name a build of the CUDA module to use in place of the installed one.
With `emulated_cuda.so` the kernels run on the CPU, and host arrays stand in for a GPU's.
"""

import importlib.util
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from fairmargin._backend.gpu import NoGpuError, open_gpu

_MODULE = os.environ.get("FAIRMARGIN_CUDA_MODULE", "")
IS_EMULATED = Path(_MODULE).name.startswith("emulated")

if _MODULE:
    _spec = importlib.util.spec_from_file_location("fairmargin._cuda", _MODULE)
    sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)


class _Device(nullcontext):
    id = 0


class _CupyArray(np.ndarray):
    device = _Device()

    def __dlpack__(self, stream):
        return np.asarray(self).__dlpack__()


#: The part of CuPy that the losses use.
CUPY_STAND_IN = SimpleNamespace(
    ndarray=_CupyArray,
    array=lambda values: np.array(values).view(_CupyArray),
    empty=_CupyArray,
    empty_like=np.empty_like,
    int64=np.int64,
    float32=np.float32,
    float64=np.float64,
    cuda=SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=0)),
)


def why_no_gpu():
    """None if there is one."""
    try:
        open_gpu()
    except NoGpuError as error:
        return str(error)
    return None
