"""The optional CUDA module, and the errors for a GPU that is not there."""

from functools import cache
from importlib import import_module
from types import ModuleType

#: cudaStreamPerThread: fits in different threads do not wait for each other.
_OWN_STREAM = 2


class NoGpuError(RuntimeError):
    """There is no CUDA build, no driver or no device."""


@cache
def cuda_module() -> ModuleType | None:
    try:
        return import_module("fairmargin._cuda")
    except ModuleNotFoundError:
        return None


def open_gpu(device: int = 0, stream: int = _OWN_STREAM) -> object:
    """Return the accelerator that an `Execution` takes."""
    module = cuda_module()
    if module is None:
        raise NoGpuError(
            "This fairmargin was built without CUDA. Install it from source with "
            "`pip install . -C cmake.define.FAIRMARGIN_CUDA=ON`."
        )
    opened: object = module.open(device, stream)
    if isinstance(opened, str):
        raise NoGpuError(opened)
    return opened
