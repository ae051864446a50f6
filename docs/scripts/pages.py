"""Reads the manual's Markdown: its pages, their fenced blocks, links and headings."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]

_FENCE = re.compile(r"^( *)```([^`\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    marks: tuple[str, ...]  # the words after the language
    line: int  # of the opening fence
    code: str


def manual() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page: Path) -> list[Block]:
    text, found = page.read_text(encoding="utf-8"), []
    for match in _FENCE.finditer(text):
        indent, info, code = match.groups()
        language, *marks = re.findall(r"[\w+]+", info) or [""]
        line = text.count("\n", 0, match.start()) + 1
        found.append(Block(language, tuple(marks), line, re.sub(f"(?m)^{indent}", "", code)))
    return found


def links(page: Path) -> list[str]:
    """Return the targets of the page's relative links and images."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", _prose(page)))
    return [target for target in targets if not re.match(r"[a-z]+:", target)]


def anchors(page: Path) -> set[str]:
    return {anchor(heading) for heading in re.findall(r"(?m)^#+ (.*)$", _prose(page))}


def anchor(heading: str) -> str:
    """Return the fragment that GitHub gives a heading."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def _prose(page: Path) -> str:
    return _FENCE.sub("", page.read_text(encoding="utf-8"))
