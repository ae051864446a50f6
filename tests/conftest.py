import os

import pytest
from hypothesis import HealthCheck, settings

from fairmargin._execution import INSTRUCTION_SETS, supported_instruction_sets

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
settings.load_profile("quick")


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
