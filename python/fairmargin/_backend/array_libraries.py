"""What the losses need of an array's library: NumPy on the host, and CuPy or PyTorch on a GPU.

DLPack hands a GPU's arrays to the core. It cannot allocate, or name the caller's stream, so those
are asked of the library. Neither is imported here: whoever has its arrays has done so.
"""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from fairmargin._backend.execution import Execution, execution
from fairmargin._backend.gpu import open_gpu

# The core converts these as it reads, with no copy.
_READABLE_NAMES = ("float32", "float64", "bool", "uint8", "int8", "int32", "int64")
_READABLE_TYPES = frozenset(map(np.dtype, _READABLE_NAMES))


class NumpyArrays:
    name = "numpy"

    @property
    def module(self) -> Any:
        return sys.modules[self.name]

    def kind(self, array: Any) -> str:
        """As NumPy's `dtype.kind`, with "i" for all whole numbers."""
        return "i" if array.dtype.kind in "biu" else str(array.dtype.kind)

    def strides(self, array: Any) -> Sequence[int]:
        return tuple(array.strides)

    def permute(self, array: Any, axes: Sequence[int]) -> Any:
        return array.transpose(axes)

    def cast(self, array: Any, dtype: Any) -> Any:
        return array.astype(dtype, copy=False)

    def readable(self, flat: Any) -> Any:
        if flat.dtype not in _READABLE_TYPES:
            return flat.astype(np.float64)
        return flat if flat.flags.aligned else flat.copy()

    def flat(self, array: Any) -> Any:
        """Contiguous, and aligned."""
        return self.readable(array.ravel())

    def empty(self, like: Any, size: int) -> Any:
        return self.module.empty(size, like.dtype)

    def export(self, flat: Any) -> Any:
        return flat

    def execution(self, array: Any, n_jobs: int | None) -> Execution:
        return execution(n_jobs)


class GpuArrays(NumpyArrays):
    """CuPy, which copies NumPy's interface."""

    name = "cupy"

    def holds(self, array: Any) -> bool:
        return isinstance(array, self.module.ndarray)

    def place(self, array: Any) -> tuple[int, int]:
        """The array's device, and the caller's stream there."""
        with array.device:
            return array.device.id, self.module.cuda.get_current_stream().ptr

    def on_device_of(self, array: Any) -> AbstractContextManager[Any]:
        return array.device  # type: ignore[no-any-return]

    def readable(self, flat: Any) -> Any:
        return flat if flat.dtype in _READABLE_TYPES else flat.astype(np.float64)

    def export(self, flat: Any) -> Any:
        # The kernel is queued on the array's own stream, so nothing has to wait.
        return flat.__dlpack__(stream=-1)

    def execution(self, array: Any, n_jobs: int | None) -> Execution:
        return Execution(threads=1, instruction_set=0, accelerator=open_gpu(*self.place(array)))


class TorchArrays(GpuArrays):
    name = "torch"

    def holds(self, array: Any) -> bool:
        torch = self.module
        return isinstance(array, torch.Tensor) and array.is_cuda and torch.version.hip is None

    def place(self, array: Any) -> tuple[int, int]:
        return array.device.index, self.module.cuda.current_stream(array.device).cuda_stream

    def on_device_of(self, array: Any) -> AbstractContextManager[Any]:
        return nullcontext()

    def kind(self, array: Any) -> str:
        return "c" if array.is_complex() else "f" if array.is_floating_point() else "i"

    def strides(self, array: Any) -> Sequence[int]:
        return tuple(array.stride())

    def permute(self, array: Any, axes: Sequence[int]) -> Any:
        return array.permute(axes)

    def cast(self, array: Any, dtype: Any) -> Any:
        return array.detach().to(dtype)

    def readable(self, flat: Any) -> Any:
        flat = flat.detach().resolve_neg()
        if str(flat.dtype).removeprefix("torch.") in _READABLE_NAMES:
            return flat
        return flat.float() if flat.element_size() <= 2 else flat.double()

    def empty(self, like: Any, size: int) -> Any:
        return like.new_empty(size)

    def export(self, flat: Any) -> Any:
        return self.module.utils.dlpack.to_dlpack(flat)


NUMPY = NumpyArrays()
TORCH = TorchArrays()
_GPU_LIBRARIES = (TORCH, GpuArrays())


def gpu_library(array: Any) -> GpuArrays | None:
    """The library of an array on a GPU; None for anything on the host."""
    if array is None or type(array) is np.ndarray:
        return None
    for library in _GPU_LIBRARIES:
        if sys.modules.get(library.name) is not None and library.holds(array):
            return library
    if hasattr(array, "__cuda_array_interface__"):
        raise ValueError(
            "On a GPU, the losses take the arrays of PyTorch and CuPy, and got a "
            f"{type(array).__name__}. torch.from_dlpack or cupy.from_dlpack converts it in place."
        )
    return None
