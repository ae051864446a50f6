"""Everything public that an object holds, as JSON, to compare with what a later release opens."""

import dataclasses
from numbers import Real

import numpy as np
import pytest
from scipy import sparse


def public_attributes(item):
    """An estimator's parameters and fitted attributes, or any other object's public data."""
    names = [name for name in dir(item) if not name.startswith("_")]
    if hasattr(item, "get_params"):
        names = [*item.get_params(deep=False), *(name for name in names if name.endswith("_"))]
    found = {name: getattr(item, name) for name in names if hasattr(item, name)}
    return {name: plain(value) for name, value in found.items() if not _is_method(value)}


def plain(value):
    if sparse.issparse(value):
        value = value.toarray()
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, Real | str | None):
        return value
    is_ours = type(value).__module__.startswith("fairmargin")
    if is_ours and (hasattr(value, "get_params") or dataclasses.is_dataclass(value)):
        return {"class": type(value).__name__} | public_attributes(value)
    return type(value).__name__  # Another library's object follows that library's rules.


def assert_holds(found, recorded, where="", tolerance=1e-9):
    """All that was recorded is still there. A later release may have added to a dict."""
    if isinstance(recorded, dict):
        assert not recorded.keys() - found.keys(), where
        for key, each in recorded.items():
            assert_holds(found[key], each, f"{where}.{key}", tolerance)
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), where
        for index, each in enumerate(recorded):
            assert_holds(found[index], each, f"{where}[{index}]", tolerance)
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, rel=tolerance, abs=tolerance, nan_ok=True), where
    else:
        assert found == recorded, where


def _is_method(value):
    return hasattr(value, "__self__") or type(value).__name__ == "function"
