import os
import sys

import numpy as np
import pytest
import sklearn.ensemble  # noqa: F401 (it loads OpenMP, which must precede the limit)
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from devices import CUPY_STAND_IN, IS_EMULATED, why_no_gpu
from fairmargin._backend.array_libraries import TORCH
from fairmargin._backend.execution import INSTRUCTION_SETS, supported_instruction_sets

settings.register_profile(
    "quick",
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=20_000, derandomize=False
)
settings.register_profile("sanitizer", settings.get_profile("quick"), max_examples=15)
settings.register_profile("brief", settings.get_profile("quick"), max_examples=25)
settings.load_profile("quick")
# On tables this small, the boosters' threads only wait for each other and for other test processes.
threadpool_limits(1, user_api="openmp")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, without a GPU")


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs a GPU, or the emulator (see devices.py)")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and (reason := why_no_gpu()):
        (pytest.fail if item.config.getoption("--require-gpu") else pytest.skip)(reason)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture
def torch_device(monkeypatch):
    """The device of tensors that reach the CUDA kernels."""
    torch = pytest.importorskip("torch")
    if IS_EMULATED:
        monkeypatch.setattr(TORCH, "holds", torch.is_tensor)
        monkeypatch.setattr(TORCH, "place", lambda _: (0, 0))
        return "cpu"
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU")
    return "cuda"


@pytest.fixture(params=["torch", "cupy"])
def to_gpu(request, monkeypatch):
    """Copies an array to the GPU, in each library."""
    if IS_EMULATED:
        monkeypatch.setitem(sys.modules, "cupy", CUPY_STAND_IN)
    library = pytest.importorskip(request.param)
    if request.param == "cupy":
        return library.array
    device = request.getfixturevalue("torch_device")
    return lambda values: library.tensor(np.array(values), device=device)


@pytest.fixture(params=INSTRUCTION_SETS)
def instruction_set(request, monkeypatch):
    if request.param not in supported_instruction_sets():
        pytest.skip(f"this CPU has no {request.param}")
    monkeypatch.setenv("FAIRMARGIN_INSTRUCTION_SET", request.param)
    return request.param


@pytest.fixture(scope="session")
def tasks():
    """The loaders of the public data sets."""
    if not os.environ.get("FAIRMARGIN_DATA"):
        pytest.skip("FAIRMARGIN_DATA does not name the folder of the public data sets")
    import tasks

    return tasks
