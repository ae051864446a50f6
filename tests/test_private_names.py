"""The package uses no private name of another library, which a release could take away."""

import ast
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "python" / "fairmargin"
#: The methods of a named tuple, and the form of a Dask collection's blocks. Both are documented.
PUBLIC = {"_asdict", "_fields", "_make", "_replace", "_meta"}
HOOKS = ("__sklearn_clone__", "__sklearn_tags__")


def is_private(name):
    """Our own hidden fitted attributes end in an underscore, and some are set by name."""
    return isinstance(name, str) and re.fullmatch(r"_(?!_)\w*(?<!_)", name) is not None


def defined(tree):
    """The names that it defines. An attribute that it sets on another object is not one."""
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(value=ast.Name(id="self" | "draft"), attr=name, ctx=ast.Store()):
                yield name


def foreign(tree, ours):
    for node in ast.walk(tree):
        names = []
        match node:
            case ast.Import(names=aliases):
                paths = [each.name for each in aliases]
            case ast.ImportFrom(module=module, names=aliases, level=0):
                paths = [f"{module}.{each.name}" for each in aliases]
            case _:
                paths = []
        for path in paths:
            if not path.startswith("fairmargin") and any(map(is_private, path.split("."))):
                yield path
        match node:
            case ast.Attribute(attr=name, ctx=ast.Store()) if name in HOOKS:
                yield name
            case ast.Attribute(attr=name):
                names = [name]
            case ast.Call(func=ast.Name(id="getattr" | "hasattr" | "setattr"), args=[_, key, *_]):
                names = [getattr(key, "value", None)]
            case ast.Subscript(slice=ast.Constant(value=name)):
                names = [name]
        yield from (name for name in names if is_private(name) and name not in ours | PUBLIC)


def test_the_package_uses_none():
    trees = {path: ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}
    assert trees
    ours = {name for tree in trees.values() for name in defined(tree)}
    found = {(path.name, name) for path, tree in trees.items() for name in foreign(tree, ours)}
    assert not found


@pytest.mark.parametrize(
    "code",
    [
        "from sklearn.utils import _safe_indexing",
        "from scipy._lib import util",
        "import sklearn.metrics._scorer",
        "scorer._kwargs",
        "step._metadata_request = request",
        "getattr(scorer, '_score_func', None)",
        "vars(scorer)['_sign']",
        "member.__sklearn_clone__ = clone_member",
    ],
)
def test_the_scan_finds(code):
    tree = ast.parse(code)
    assert list(foreign(tree, set(defined(tree))))
