"""What the package says of itself."""

import tomllib
from pathlib import Path

import fairmargin


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert fairmargin.__version__ == project["version"]
