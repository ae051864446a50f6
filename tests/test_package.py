"""What the package says of itself, to users and to threadpoolctl."""

import tomllib
from pathlib import Path
from unittest.mock import Mock

import joblib
from threadpoolctl import threadpool_info, threadpool_limits

import fairmargin
from fairmargin import _core
from problems import base


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert fairmargin.__version__ == project["version"]


def test_threadpoolctl_sets_the_default_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(_core, "fit_linear", solver := Mock(wraps=_core.fit_linear))

    def threads(**options):
        X, y, groups = base()
        fairmargin.FairLogisticRegression(**options).fit(X, y, sensitive_features=groups)
        return solver.call_args.args[2].threads

    with threadpool_limits(1):
        assert (threads(), threads(n_jobs=3)) == (1, 3)
        with threadpool_limits(5, user_api="fairmargin"):
            assert threads() == 5
        (ours,) = [each for each in threadpool_info() if each["user_api"] == "fairmargin"]
        assert (ours["num_threads"], ours["filepath"]) == (1, str(Path(_core.__file__).resolve()))
    assert threads() == joblib.cpu_count()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads() == 1
