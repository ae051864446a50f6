"""The saved form of the library's objects: plain data, which names no private class.

Pickles and model files both hold this state. A private record in it is a dict of its fields, with
its tag under "__record__".
"""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from fairmargin._base import format_1

#: Raise this when a state changes, and add a module that migrates the older one.
FORMAT_VERSION = 2
#: Every release looks for this key, and refuses a higher version than its own.
FORMAT_KEY = "_fairmargin_format"
_TAG_KEY = "__record__"

Defined = TypeVar("Defined", bound=Callable[..., Any])
_RECORDS: dict[str, Any] = {}
_TAGS: dict[Any, str] = {}


def public(module: str) -> Callable[[Defined], Defined]:
    """Let pickles name a class or a function by the module that users import it from."""

    def rename(defined: Defined) -> Defined:
        defined.__module__ = module
        return defined

    return rename


def record(tag: str) -> Callable[[Defined], Defined]:
    """Let a state hold a private named tuple or dataclass. Its tag and fields are the format."""

    def register(kind: Defined) -> Defined:
        _RECORDS[tag], _TAGS[kind] = kind, tag
        return kind

    return register


class Saved:
    """An object whose state is its attributes, as plain data, and the format's version."""

    def __getstate__(self) -> dict[str, Any]:
        return {FORMAT_KEY: FORMAT_VERSION} | {k: _packed(v) for k, v in vars(self).items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state.get(FORMAT_KEY, format_1.version_without_key(self))
        check_version(version, f"This {type(self).__name__}")
        state = {name: value for name, value in state.items() if name != FORMAT_KEY}
        if version == 1:
            state = format_1.migrate(self, state)
        vars(self).update({name: _unpacked(value) for name, value in state.items()})

    def __copy__(self) -> Any:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other


def check_version(version: object, subject: str) -> None:
    if not isinstance(version, int) or not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f"{subject} was saved in format version {version!r}, but this release of fairmargin "
            f"reads versions up to {FORMAT_VERSION}. A newer release saved it, or the file is "
            "damaged: upgrade fairmargin to open it."
        )


def _packed(value: Any) -> Any:
    if (tag := _TAGS.get(type(value))) is None:
        return _inside(value, _packed)
    is_tuple = isinstance(value, tuple)
    names = value._fields if is_tuple else [field.name for field in dataclasses.fields(value)]
    return {_TAG_KEY: tag} | {name: _packed(getattr(value, name)) for name in names}


def _unpacked(value: Any) -> Any:
    value = _inside(value, _unpacked)
    if type(value) is dict and isinstance(tag := value.get(_TAG_KEY), str):
        return _RECORDS[tag](**{name: each for name, each in value.items() if name != _TAG_KEY})
    return value


def _inside(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Convert the items of a plain container. One that does not change stays the same object."""
    if type(value) not in (dict, list, tuple):
        return value
    items = list(value.values() if isinstance(value, dict) else value)
    converted = list(map(convert, items))
    if all(new is old for new, old in zip(converted, items, strict=True)):
        return value
    return (
        dict(zip(value, converted, strict=True)) if type(value) is dict else type(value)(converted)
    )
