"""Finds the values of a column that were probably meant to be one."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from fairmargin._warnings import warn_caller

_MISSING_VALUES_AS_TEXT = ("", "nan", "NaN", "<NA>", "NaT")
# UTF-8's mark, read as Latin-1.
_MISREAD_BYTE_ORDER_MARK = "\xef\xbb\xbf"
# Variation selectors and fillers, which Unicode files under marks and letters.
_BLANK_LETTERS = re.compile("[\u034f\u115f\u1160\u2800\ufe00-\ufe0f]")
# The dashes and quotes that word processors put in.
_LOOKALIKES = str.maketrans("\u2010\u2013\u2014\u2212\u2018\u2019\u201c\u201d", "----''\"\"")


def is_fractional(name: object) -> bool:
    return isinstance(name, float) and not name.is_integer()


def warn_of_suspect_names(names: Iterable[Any], subject: str, kind: str, kinds: str) -> None:
    """`kind` and `kinds` say what the names become, as "class" and "classes"."""
    spellings: dict[Any, list[Any]] = {}
    for name in names:
        spellings.setdefault(_spelling_key(name), []).append(name)
        if isinstance(name, str) and name.strip() in _MISSING_VALUES_AS_TEXT:
            warn_caller(
                f"{subject} contains the text {name!r}, which looks like a missing value that "
                f"was converted to text. It is treated as a {kind}."
            )
    clashes = [" and ".join(map(repr, alike)) for alike in spellings.values() if len(alike) > 1]
    if clashes:
        warn_caller(
            f"{subject} has values that differ only in case, spacing, stray or invisible marks, or "
            f"rounding: {'; '.join(clashes[:5])}. They are kept as separate {kinds}."
        )


def _spelling_key(name: Any) -> Any:
    """Erase differences of case, spacing, Unicode form, stray marks and rounding."""
    if isinstance(name, bytes):
        name = name.decode(errors="surrogateescape")
    if isinstance(name, str):
        text = unicodedata.normalize("NFKC", name.removeprefix(_MISREAD_BYTE_ORDER_MARK))
        text = _BLANK_LETTERS.sub("", "".join(text.translate(_LOOKALIKES).casefold().split()))
        visible = "".join(c for c in text if unicodedata.category(c) not in ("Cc", "Cf"))
        return visible.lstrip("'\"").rstrip(".,;'\"")
    return float(f"{name:.7g}") if is_fractional(name) else name
